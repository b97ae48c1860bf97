"""The monthly partitions of `payloads`: made ahead, and dropped once all in them has expired.

A task's partition is chosen as it is opened, among those that exist. If its month has none, it gets
`KEPT`, so a late job or a wrong clock refuses no call. That one is never dropped. It also takes the
payloads that must outlast their month, and its rows are deleted one by one.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import datetime, timedelta

from asyncpg import LockNotAvailableError
from sqlalchemy import Select, delete, exc, exists, func, select, text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.database import PLAN_BY_INDEX, Database, among
from piecework.server.db.tables.tasks import KEPT, payload_months, payloads, tasks, tasks_erased
from piecework_metering.statements.periods import Month
from piecework_schemas.names import first_id_at

#: Unlike a lock on the table, a backup of an older release's database can take it too.
_DROP_LOCK = 0x64726F70  # "drop"
#: Paid calls queue behind a statement that waits for a lock on `payloads`.
_WAIT_BRIEFLY = text("SET LOCAL lock_timeout = '100ms'")
_TRY_DROP_LOCK = select(func.pg_try_advisory_xact_lock(_DROP_LOCK))
#: A month is normally dropped within 31 days of its first task's expiry.
_OVERDUE_AFTER = timedelta(days=32)
_DELETE_OVERDUE = text("""
    DELETE FROM payloads WHERE task_id = ANY(ARRAY(
        SELECT task_id FROM payloads
        WHERE month <> :kept
          AND task_id <= (SELECT max(through) FROM expiries WHERE expired_at <= :expired_by)
          AND (SELECT finished_at FROM tasks WHERE id = task_id) IS NOT NULL
        ORDER BY task_id LIMIT 500
    ))
""")


async def make_ahead(database: Database, now: datetime) -> None:
    """For this month and the next. Each takes two calls, and neither blocks a reader or writer."""
    this = Month.at(now, "UTC")
    for month in (this, this, this.following, this.following):
        async with database.transaction() as connection:
            await connection.execute(select(func.add_payload_month(month.first_day)))


@asynccontextmanager
async def holding_all(database: Database) -> AsyncIterator[None]:
    """No partition is dropped meanwhile. pg_dump fails if its snapshot has one that is gone."""
    connection = await database.connect()
    try:
        await connection.execute("SELECT pg_advisory_lock_shared($1)", _DROP_LOCK)
        yield
    finally:
        await connection.close()


async def keep(connection: AsyncConnection, task_ids: Sequence[str]) -> None:
    """Move these tasks' payloads to `KEPT`. A task's row lock holds back its next commit."""
    movable = update(tasks).where(among(tasks.c.id, task_ids), tasks.c.payload_month != KEPT)
    moved = await connection.scalars(movable.values(payload_month=KEPT).returning(tasks.c.id))
    if ids := moved.all():
        await connection.execute(
            update(payloads).where(among(payloads.c.task_id, ids)).values(month=KEPT)
        )


async def drop_expired(database: Database, cutoff: datetime) -> None:
    """If a backup or a long read holds the table, the next run tries again."""
    try:
        async with database.transaction() as connection:
            await connection.execute(PLAN_BY_INDEX)
            expired = _expired(cutoff)
            if await connection.scalar(expired) and await connection.scalar(_TRY_DROP_LOCK):
                await connection.execute(_WAIT_BRIEFLY)
                await connection.exec_driver_sql("LOCK ONLY payloads")
                # Read again, now that no task can be added.
                for month in (await connection.scalars(expired)).all():
                    await connection.execute(delete(payload_months).filter_by(month=month))
                    await connection.exec_driver_sql(f"DROP TABLE payloads_{month:d}")
    except exc.DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) != LockNotAvailableError.sqlstate:
            raise


async def delete_overdue(database: Database, now: datetime) -> None:
    """Expired payloads whose month has stayed, as when retention was lengthened or switched off."""
    bounds = {"kept": KEPT, "expired_by": now - _OVERDUE_AFTER}
    while True:
        async with database.transaction() as connection:
            await connection.execute(PLAN_BY_INDEX)
            if not await connection.scalar(_TRY_DROP_LOCK):
                return
            if not (await connection.execute(_DELETE_OVERDUE, bounds)).rowcount:
                return


def _expired(cutoff: datetime) -> Select[int]:
    """The months that were over by `cutoff`, and whose tasks have all expired or been moved."""
    month, through = payload_months.c, select(tasks_erased.c.through).scalar_subquery()
    its_own = tasks.c.payload_month == month.month
    is_unswept = tasks.c.id > func.greatest(through, month.first_id), tasks.c.id < month.end_id
    return select(month.month).where(
        month.end_id <= first_id_at("task", cutoff),
        ~select(1).where(its_own, *is_unswept).offset(0).exists(),
        ~exists().where(its_own, tasks.c.finished_at.is_(None)),
    )
