"""Snapshots: a stored task as of one moment, read for many callers at once.

Nothing is cached, so a refund or an erasure shows at once, whichever process made it.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from msgspec import Struct
from sqlalchemy import ARRAY, Row, Text, bindparam, func, select, true
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.db.database import Database, if_small
from piecework.server.db.group_read import GroupRead
from piecework.server.db.tables.tasks import full_attempts, tasks
from piecework.server.pacing import LARGE_BYTES, pace
from piecework.server.tasks import packing, queries
from piecework.server.tasks.state import PAID, Fields, TaskState
from piecework_schemas import limits, wire
from piecework_schemas.names import is_id

#: A larger state or result is read by a statement of its own.
_SMALL_BYTES = 128 * limits.KIB
#: Thousands of waiters can wake together. This limit leaves the rest of the pool for other work.
_OWN_CONNECTIONS = 3

_asked = func.unnest(bindparam("ids", type_=ARRAY(Text))).table_valued("id").render_derived()
_result = (
    select(full_attempts.c.step_id, if_small(full_attempts.c.output, _SMALL_BYTES))
    .where(
        full_attempts.c.task_id == tasks.c.id, tasks.c.finished_at.is_not(None), queries.IS_RESULT
    )
    .correlate(tasks)
    .limit(1)
    .lateral()
)
# The limit keeps this a look-up for each id. A join could be planned as a scan of every task.
_task = (
    select(*queries.HEADER, *tasks.c["account_id", "key_id", "revision", "expired_at"])
    .add_columns(if_small(tasks.c.state, packing.LARGE_PACKED_BYTES), _result)
    .outerjoin_from(tasks, _result, true())
    .where(tasks.c.id == _asked.c.id)
    .correlate(_asked)
    .limit(1)
    .lateral()
)
_SNAPSHOTS = select(_task).join_from(_asked, _task, true())


class Snapshot(Struct, frozen=True):
    #: It has the columns of a `TaskHeader`, and one of a finished task's results.
    row: Row[*tuple[Any, ...]]
    state: TaskState
    revision: int

    def outputs(self) -> dict[str, Fields] | None:
        """The paid results by step id, or None if some of them are still to be read."""
        paid = [step.shown.id for step in self.state.steps if step.shown.status in PAID]
        if not paid:
            return {}
        if paid == [self.row.step_id] and (output := self.row.output):
            return {paid[0]: wire.load(output, Fields)}
        return None


class Snapshots:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._rows = GroupRead(database, _SNAPSHOTS)
        self._turns = asyncio.Semaphore(_OWN_CONNECTIONS)
        self.run = self._rows.run

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[AsyncConnection]:
        """For reading what a snapshot lacks."""
        async with self._turns, self._database.connection() as connection:
            yield connection

    async def of(self, caller: Caller, task_id: str) -> Snapshot:
        # PostgreSQL refuses some texts, and that would fail the whole batch.
        row = await self._rows.row_of(task_id) if is_id(task_id) else None
        if not (row and queries.is_visible(caller, row)):
            raise queries.no_such_task(task_id)
        if (stored := row.state) is None:
            async with self.connection() as connection:
                state = await queries.state_of(connection, caller, task_id)
            return Snapshot(row, state, row.revision)
        if len(row.output or b"") > LARGE_BYTES:
            await pace()
        return Snapshot(row, packing.unpack(stored, row.expired_at), row.revision)
