"""Rollups: the ledger summed by the quarter of an hour, with no extra work for paid calls.

A periodic job adds entries to the sums in the order of their ids. A reader takes the sums and the
entries that are not yet summed ("fresh") in one SQL statement, so it sees each entry exactly once.
The job, the readers and the audit share the SQL fragments here, so that they all count alike.
"""
# ruff: noqa: S608 - only this package's own SQL is spliced, and values are always bound

from msgspec import Struct
from sqlalchemy import select, text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.statements.tables import summed

#: The owner under which each kind of book is summed again, as if all its owners were one.
EVERYONE = "*"
#: The value of `through` that includes every committed entry.
ALL = 2**63 - 1

IN_SPAN = "owner_id = :owner_id AND book = :book AND {at} >= :starts_at AND {at} < :ends_at"

LAST_STATEMENT = """
    last AS (
        SELECT number, ends_at FROM statements WHERE owner_id = :owner_id AND book = :book
        ORDER BY number DESC LIMIT 1
    )
"""

#: One book's entries that missed their month. It follows `LAST_STATEMENT` and `fresh`.
LATE = """
    late AS (
        SELECT kind, reference, amount, posted_at, number FROM late_entries
        WHERE owner_id = :owner_id AND book = :book
        UNION ALL
        SELECT kind, reference, amount, posted_at, number + 1 FROM fresh_sides, last
        WHERE owner_id = :owner_id AND book = :book AND posted_at < ends_at
    )
"""


_ENTRIES_AT_ONCE = 20_000

# Through the view `charges`, PostgreSQL would read every row to find the largest id.
_NEWEST = text("""
    SELECT id
    FROM greatest((SELECT max(id) FROM entries), (SELECT max(entry_id) FROM charge_rows)) AS id
    WHERE id > (SELECT through FROM summed)
""")
_WRITERS = text("""
    SELECT virtualtransaction FROM pg_locks
    WHERE relation IN (CAST('entries' AS regclass), CAST('charge_rows' AS regclass))
      AND mode = 'RowExclusiveLock' AND granted
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
""")


async def force_custom_plans(connection: AsyncConnection) -> None:
    """Turns off cached query plans for this transaction.

    A plan that was made while a table was small would scan it for each row.
    """
    await connection.exec_driver_sql("SET LOCAL plan_cache_mode = force_custom_plan")


def quarter(moment: str) -> str:
    return f"date_bin('15 minutes', {moment}, TIMESTAMPTZ '2000-01-01 00:00Z')"


def fresh(through: str = ":through", before: str = "'infinity'") -> str:
    """Defines `fresh_charges` and `fresh_sides`: what has yet to be summed.

    Ids are bounded on both sides, so that the planner expects few rows.
    """
    unsummed = f"BETWEEN (SELECT through + 1 FROM summed) AND (SELECT CAST({through} AS bigint))"
    return f"""
        fresh_charges AS (
            SELECT * FROM charges
            WHERE entry_id {unsummed} AND charged_at < {before} AND base + overage > 0
        ), fresh_sides AS (
            {sides_of_charges("fresh_charges")}
            UNION ALL
            SELECT side.owner_id, side.book, kind, reference, side.amount, posted_at
            FROM entries, LATERAL (VALUES
                (from_owner, from_book, -amount), (to_owner, to_book, amount)
            ) AS side (owner_id, book, amount)
            WHERE id {unsummed} AND posted_at < {before}
        )
    """


def sides_of_charges(charges: str, *columns: str) -> str:
    """The charges' entries, one row for each book."""
    return f"""
        SELECT owner_id, book, kind, id AS reference, amount, charged_at AS posted_at
               {"".join(f", {column}" for column in columns)}
        FROM {charges}, LATERAL (VALUES
            (payer_id, 'wallet', 'fee', cut - base - overage),
            (payer_id, 'wallet', 'cut', -cut),
            (payee_id, 'earnings', 'fee', base + overage - cut),
            ('platform', 'revenue', 'cut', cut)
        ) AS side (owner_id, book, kind, amount)
        WHERE amount <> 0
    """


def entry_sums_of(sides: str) -> str:
    """Rows like those of `entry_sums`."""
    return f"""
        SELECT owner AS owner_id, starts_at, book, kind, sum(entries) AS entries,
               sum(amount) AS amount
        FROM (
            SELECT owner_id, {quarter("posted_at")} AS starts_at, book, kind, count(*) AS entries,
                   sum(amount) AS amount
            FROM {sides} GROUP BY 1, 2, 3, 4
        ) AS own, LATERAL (VALUES (owner_id), ('{EVERYONE}')) AS summed_for (owner)
        GROUP BY 1, 2, 3, 4
    """


def uses_of(charges: str) -> str:
    """A row like those of `usage_sums` for each charge and facet."""
    return f"""
        SELECT use.*, charged_at, base, overage, cut FROM {charges}, LATERAL (VALUES
            (payer_id, 'wallet', 'day', ''),
            (payer_id, 'wallet', 'key', key_id),
            (payer_id, 'wallet', 'capability', capability_id),
            (payer_id, 'wallet', 'agent', listing_id),
            (payee_id, 'earnings', 'day', ''),
            (payee_id, 'earnings', 'capability', capability_id),
            (payee_id, 'earnings', 'agent', listing_id)
        ) AS use (owner_id, book, facet, subject)
    """


_ADD = text(f"""
    WITH {fresh()}, entries_added AS (
        INSERT INTO entry_sums AS stored (owner_id, starts_at, book, kind, entries, amount)
        {entry_sums_of("fresh_sides")}
        ON CONFLICT (owner_id, starts_at, book, kind) DO UPDATE
        SET entries = stored.entries + excluded.entries, amount = stored.amount + excluded.amount
    ), uses_added AS (
        INSERT INTO usage_sums AS stored
            (owner_id, book, facet, starts_at, subject, steps, base, overage, cut)
        SELECT owner_id, book, facet, {quarter("charged_at")}, subject,
               count(*), sum(base), sum(overage), sum(cut)
        FROM ({uses_of("fresh_charges")}) AS uses GROUP BY 1, 2, 3, 4, 5
        ON CONFLICT (owner_id, book, facet, starts_at, subject) DO UPDATE
        SET steps = stored.steps + excluded.steps, base = stored.base + excluded.base,
            overage = stored.overage + excluded.overage, cut = stored.cut + excluded.cut
    )
    INSERT INTO late_entries (owner_id, book, kind, reference, amount, posted_at, number)
    SELECT owner_id, book, kind, reference, amount, posted_at, last.number + 1
    FROM fresh_sides AS side, LATERAL (
        SELECT number, ends_at FROM statements WHERE owner_id = side.owner_id AND book = side.book
        ORDER BY number DESC LIMIT 1
    ) AS last
    WHERE posted_at < (SELECT max(ends_at) FROM statements) AND posted_at < last.ends_at
""")


class Watermark(Struct, frozen=True):
    """The newest entry, and the transactions that might yet commit one with a lower id.

    A transaction locks its table before it draws an id, and keeps the lock until it has ended.
    """

    entry_id: int
    writers: frozenset[str]


async def read_watermark(connection: AsyncConnection) -> Watermark | None:
    """Returns None if every entry is already summed."""
    if (entry_id := await connection.scalar(_NEWEST)) is None:
        return None
    return Watermark(entry_id, frozenset(await connection.scalars(_WRITERS)))


async def is_settled(connection: AsyncConnection, watermark: Watermark) -> bool:
    """Whether no transaction can still commit an entry below the watermark."""
    return watermark.writers.isdisjoint(await connection.scalars(_WRITERS))


async def lock(connection: AsyncConnection) -> int:
    """Blocks other summing and closing until the commit. Returns the last id summed."""
    await force_custom_plans(connection)
    return int((await connection.execute(select(summed.c.through).with_for_update())).scalar_one())


async def advance(connection: AsyncConnection, settled: Watermark) -> bool:
    """Sums a batch of entries, and returns whether more remain below the watermark."""
    done = await lock(connection)
    through = min(done + _ENTRIES_AT_ONCE, settled.entry_id)
    if through > done:
        await connection.execute(_ADD, {"through": through})
        await connection.execute(update(summed).values(through=through))
    return through < settled.entry_id
