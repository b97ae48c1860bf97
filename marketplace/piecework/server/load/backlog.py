"""Each account's unfinished tasks, on all processes.

Any process may end a task that this one took in, so only the database knows. Between two counts
every new task is taken to be still running, and a refusal rests on a count alone.
"""

import asyncio

from sqlalchemy import text

from piecework.server.clock import loop_seconds
from piecework.server.load.shares import Shares
from piecework.server.store.database import Database
from piecework_schemas import limits

#: About the memory that a task takes without its input.
_TASK_BYTES = 32 * limits.KIB
#: A count is also made whenever this part of the capacity has been taken in since the last.
_UNCOUNTED_PART = 8
_FRESH_SECONDS = 0.5
_REST_SECONDS = 0.1
_WHAT = "unfinished tasks"
_PROCESSES = text("SELECT greatest(count(*), 1) FROM leases WHERE expires_at >= now()")
_UNFINISHED = text(
    f"""
    SELECT account_id, sum(1 + octet_length("order") / {_TASK_BYTES}) FROM tasks
    WHERE finished_at IS NULL GROUP BY account_id
    """  # noqa: S608
)


class Backlog:
    def __init__(self, database: Database, capacity: int) -> None:
        self._database = database
        self._capacity = capacity
        self._shares = Shares(capacity, _WHAT)
        self._uncounted = 0
        self._counted_at = 0.0
        self._counting: asyncio.Task[None] | None = None

    async def add(self, account_id: str, input_bytes: int) -> None:
        if self._is_count_due(account_id):
            self._counting = self._counting or asyncio.create_task(self._count())
            await asyncio.shield(self._counting)
        if not self._shares.fits(account_id):
            raise self._shares.refusal(account_id)
        weight = 1 + input_bytes // _TASK_BYTES
        self._shares.take(account_id, weight)
        self._uncounted += weight

    def _is_count_due(self, account_id: str) -> bool:
        if self._shares.fits(account_id):
            return self._uncounted * _UNCOUNTED_PART > self._capacity and not self._counting
        return bool(self._uncounted) or loop_seconds() - self._counted_at > _FRESH_SECONDS

    async def _count(self) -> None:
        try:
            await asyncio.sleep(self._counted_at + _REST_SECONDS - loop_seconds())
            async with self._database.connection() as connection:
                shares = Shares(self._capacity * await connection.scalar(_PROCESSES), _WHAT)
                for account_id, weight in await connection.execute(_UNFINISHED):
                    shares.take(account_id, weight)
            self._shares, self._uncounted, self._counted_at = shares, 0, loop_seconds()
        finally:
            self._counting = None
