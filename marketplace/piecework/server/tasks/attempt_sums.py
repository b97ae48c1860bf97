"""Hourly rollups of each listing's attempts. A periodic job makes them, to keep commits cheap.

The job goes through tasks in id order. An id shows when a task was opened, and a finished task
makes no more attempts.
"""
# ruff: noqa: S608 - only this module's own SQL is spliced, and values are always bound

from datetime import timedelta
from typing import Any

from sqlalchemy import select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.clock import Clock
from piecework.server.db.database import PLAN_BY_INDEX, Database
from piecework.server.db.tables.market import attempts_summed
from piecework.server.jobs import BackgroundJobs
from piecework_schemas.names import new_id

_SUM_SECONDS = 5
#: A task gets its id before it is committed, so the newest tasks are left for the next run.
_OPENING = timedelta(seconds=15)
_TASKS_AT_ONCE = 10_000

HOUR = "date_trunc('hour', started_at, 'UTC')"
#: The latency histogram's bucket. There are four buckets for each doubling of the time.
BAND = "CASE outcome WHEN 'verified' THEN floor(4 * ln(elapsed_ms + 1.0::float) / ln(2)) ELSE 0 END"
#: The attempts that have not been summed yet. Its parameters come from `mark`.
UNSUMMED = """(
    SELECT * FROM attempts WHERE task_id > :through
    UNION ALL SELECT * FROM attempts WHERE task_id = ANY(:unfinished)
) AS attempts"""

_NEXT_TASKS = text("""
    SELECT max(id), count(*) FROM (
        SELECT id FROM tasks WHERE id > :through AND id < :before ORDER BY id LIMIT :most
    ) AS batch
""")
# One statement, so that it sees tasks and attempts as of the same moment.
_ADD = text(f"""
    WITH running AS (
        SELECT id FROM tasks WHERE id > :through AND id <= :last AND finished_at IS NULL
        UNION ALL SELECT id FROM tasks WHERE id = ANY(:unfinished) AND finished_at IS NULL
    ), added AS (
        INSERT INTO attempt_sums AS stored
            (listing_id, starts_at, outcome, band, attempts, elapsed_ms, first_id, last_id)
        SELECT listing_id, {HOUR}, outcome, {BAND},
               count(*), sum(elapsed_ms), min(attempts.id), max(attempts.id)
        FROM {UNSUMMED} JOIN versions ON versions.id = version_id
        WHERE task_id <= :last AND task_id NOT IN (SELECT id FROM running)
        GROUP BY 1, 2, 3, 4
        ON CONFLICT (listing_id, starts_at, outcome, band) DO UPDATE
        SET attempts = stored.attempts + excluded.attempts,
            elapsed_ms = stored.elapsed_ms + excluded.elapsed_ms,
            first_id = least(stored.first_id, excluded.first_id),
            last_id = greatest(stored.last_id, excluded.last_id)
    )
    UPDATE attempts_summed SET through = :last, unfinished = ARRAY(SELECT id FROM running)
""")


class AttemptSums:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock

    def start(self, background: BackgroundJobs) -> None:
        background.every(_SUM_SECONDS, self.catch_up, name="AttemptSums.catch_up")

    async def catch_up(self) -> None:
        before, more = new_id("task", self._clock.now() - _OPENING), True
        while more:
            async with self._database.transaction() as connection:
                more = await _advance(connection, before)


async def mark(connection: AsyncConnection, *, lock: bool = False) -> dict[str, Any]:
    """The watermark: which tasks have been summed. The connection must be in a transaction."""
    await connection.execute(PLAN_BY_INDEX)
    query = select(attempts_summed.c.through, attempts_summed.c.unfinished)
    found = await connection.execute(query.with_for_update() if lock else query)
    return dict(found.mappings().one())


async def _advance(connection: AsyncConnection, before: str) -> bool:
    """Sum one batch of tasks, and return whether more may be left."""
    given = await mark(connection, lock=True) | {"before": before, "most": _TASKS_AT_ONCE}
    last, count = (await connection.execute(_NEXT_TASKS, given)).one()
    if last or given["unfinished"]:
        await connection.execute(_ADD, given | {"last": last or given["through"]})
    return bool(count == _TASKS_AT_ONCE)
