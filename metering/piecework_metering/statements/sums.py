"""Adding new entries to the sums, beside live traffic and with no work for those who post."""
# ruff: noqa: S608 - only this package's own SQL is spliced, and values are always bound

from msgspec import Struct
from sqlalchemy import select, text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.statements import clauses
from piecework_metering.statements.tables import summed

_ENTRIES_AT_ONCE = 20_000

_NEWEST = text("SELECT max(id) FROM entries WHERE id > (SELECT through FROM summed)")
_WRITERS = text("""
    SELECT virtualtransaction FROM pg_locks
    WHERE relation = CAST('entries' AS regclass) AND mode = 'RowExclusiveLock' AND granted
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
""")
_ADD = text(f"""
    WITH {clauses.fresh()}, entries_added AS (
        INSERT INTO entry_sums AS stored (owner_id, starts_at, book, kind, entries, amount)
        {clauses.entry_sums_of("fresh_sides")}
        ON CONFLICT (owner_id, starts_at, book, kind) DO UPDATE
        SET entries = stored.entries + excluded.entries, amount = stored.amount + excluded.amount
    ), uses_added AS (
        INSERT INTO usage_sums AS stored
            (owner_id, book, facet, starts_at, subject, steps, base, overage, cut)
        SELECT owner_id, book, facet, {clauses.quarter("charged_at")}, subject,
               count(*), sum(base), sum(overage), sum(cut)
        FROM ({clauses.uses_of("fresh_charges")}) AS uses GROUP BY 1, 2, 3, 4, 5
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


class Horizon(Struct, frozen=True):
    """The newest entry, and the transactions that might yet commit one with a lower id.

    A transaction locks the table before it draws an id, and keeps the lock until it has ended.
    """

    entry_id: int
    writers: frozenset[str]


async def horizon(connection: AsyncConnection) -> Horizon | None:
    """None where every entry is in the sums."""
    if (entry_id := await connection.scalar(_NEWEST)) is None:
        return None
    return Horizon(entry_id, frozenset(await connection.scalars(_WRITERS)))


async def is_settled(connection: AsyncConnection, horizon: Horizon) -> bool:
    """Whether all the entries up to it that there will ever be have been committed."""
    return horizon.writers.isdisjoint(await connection.scalars(_WRITERS))


async def lock(connection: AsyncConnection) -> int:
    """Until the transaction ends, nothing else is summed or closed. Gives the last id summed."""
    await clauses.plan_afresh(connection)
    return int((await connection.execute(select(summed.c.through).with_for_update())).scalar_one())


async def advance(connection: AsyncConnection, settled: Horizon) -> bool:
    """Sum a batch of entries, and say whether more are left before the horizon."""
    done = await lock(connection)
    through = min(done + _ENTRIES_AT_ONCE, settled.entry_id)
    if through > done:
        await connection.execute(_ADD, {"through": through})
        await connection.execute(update(summed).values(through=through))
    return through < settled.entry_id
