"""Seals: a month's charges summed once, so that an audit can start from there.

A seal is made in the snapshot of an audit that found nothing. An audit that starts from it checks
the sealed sums against the running ones. A full audit also checks them against their charges.
"""
# ruff: noqa: S608 - only this package's own SQL is spliced, and values are always bound

from datetime import UTC, datetime

from msgspec import Struct
from sqlalchemy import insert, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.tables import seals


class Start(Struct, frozen=True):
    """Where an audit starts. Its fields are those of a row of `seals`."""

    ends_at: datetime
    through: int
    first_hold_id: str


BEGINNING = Start(datetime(1, 1, 2, tzinfo=UTC), 0, "")


def sums_of(which: str) -> str:
    """These charges, as rows like those of `sealed_sums`."""
    return f"""
        SELECT owner_id, book, kind, sum(amount) AS amount FROM (
            SELECT payer_id, payee_id, waiver_id, count(*) AS calls,
                   sum(base + overage - cut) AS fees, sum(cut) AS cuts
            FROM charges WHERE {which} GROUP BY 1, 2, 3
        ) AS pairs, LATERAL (VALUES
            (payer_id, 'wallet', 'fee', -fees),
            (payer_id, 'wallet', 'cut', -cuts),
            (payee_id, 'earnings', 'fee', fees),
            ('platform', 'revenue', 'cut', cuts),
            (waiver_id, 'waiver', 'calls', calls)
        ) AS side (owner_id, book, kind, amount)
        WHERE owner_id IS NOT NULL GROUP BY 1, 2, 3
    """


# No entry can still be committed below the rollups' watermark.
_SEALABLE = text("""
    SELECT least(
        through,
        (SELECT min(id) - 1 FROM entries WHERE id > :after AND posted_at >= :ends_at),
        (SELECT min(entry_id) - 1 FROM charges
         WHERE entry_id > :after AND (charged_at >= :ends_at OR hold_id >= :first_hold_id))
    ) FROM summed
""")
_ADD_SUMS = text(f"""
    INSERT INTO sealed_sums (through, owner_id, book, kind, amount)
    SELECT :through, * FROM ({sums_of("entry_id > :after AND entry_id <= :through")}) AS sums
""")


async def latest(connection: AsyncConnection) -> Start:
    query = select(*seals.c["ends_at", "through", "first_hold_id"]).order_by(seals.c.through.desc())
    row = (await connection.execute(query.limit(1))).first()
    return Start(*row) if row else BEGINNING


async def following(
    connection: AsyncConnection, last: Start, ends_at: datetime, first_hold_id: str
) -> Start | None:
    """The seal of a month, if it adds anything. The holds below `first_hold_id` have ended."""
    first_hold_id = max(first_hold_id, last.first_hold_id)
    bounds = {"after": last.through, "ends_at": ends_at, "first_hold_id": first_hold_id}
    through = await connection.scalar(_SEALABLE, bounds)
    return Start(ends_at, through, first_hold_id) if through > last.through else None


async def add(connection: AsyncConnection, last: Start, new: Start) -> None:
    span = {"after": last.through, "through": new.through}
    row = insert(seals).values(ends_at=new.ends_at, first_hold_id=new.first_hold_id, **span)
    await connection.execute(row)
    await connection.execute(_ADD_SUMS, span)
