"""When a task is erased: once it is old, or when its customer asks.

Ids sort by time, so old tasks are found along the primary key, from a mark that only advances.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from sqlalchemy import Column, delete, insert, or_, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.background import Background
from piecework.server.market.callers import Caller
from piecework.server.store.arrays import among
from piecework.server.store.database import PLAN_BY_INDEX
from piecework.server.store.tables.files import files
from piecework.server.store.tables.memory import conversations
from piecework.server.store.tables.retention import spared_tasks, tasks_erased
from piecework.server.store.tables.tasks import tasks
from piecework.server.tasks import erasure, records
from piecework_schemas.errors import Conflict
from piecework_schemas.names import new_id
from piecework_schemas.tasks import Task

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace

_ROUND_SECONDS = 60
_TASKS_AT_ONCE = 200


class Retention:
    def __init__(self, market: "Marketplace") -> None:
        self._market = market

    def start(self, background: Background) -> None:
        background.every(_ROUND_SECONDS, self.erase_old)

    async def erase(self, caller: Caller, task_id: str) -> Task:
        """The tasks that its agents hired go with it, where they may."""
        caller.require("buy", "manage")
        market = self._market
        async with market.database.transaction() as connection:
            if not (await records.state_of(connection, caller, task_id)).finished_at:
                raise Conflict("This task is still running. Wait for it, or cancel it.")
            erased = await erasure.erase(connection, records.in_trace(task_id), market.clock.now())
            if not (state := await records.state_of(connection, caller, task_id)).erased_at:
                raise Conflict(
                    "This task is kept for an open contest or a failed undo. "
                    "Erase it once the operator has seen to that."
                )
            task = await records.view_of(connection, task_id, state)
        await market.locker.contents.clear(among(files.c.task_id, (row.id for row in erased)))
        return task

    async def erase_old(self) -> None:
        now, shared = self._market.clock.now(), self._market.shared
        days = shared.current.retention_days
        sweep, more = _Sweep(now, now - timedelta(days=days)), bool(days)
        # An operator who has mistyped the period can stop the sweep by correcting it.
        while more and days == shared.current.retention_days:
            async with self._market.database.transaction() as connection:
                more = await sweep.take_batch(connection)


class _Sweep:
    """One pass: over the tasks that were spared before, and then over those past the mark."""

    def __init__(self, now: datetime, cutoff: datetime) -> None:
        self._now = now
        self._cutoff = cutoff
        self._last_spared = ""

    async def take_batch(self, connection: AsyncConnection) -> bool:
        """Says whether to go on. A process that finds another at work leaves it to that one."""
        await connection.execute(PLAN_BY_INDEX)
        mark = select(tasks_erased.c.through).with_for_update(skip_locked=True)
        if (through := await connection.scalar(mark)) is None:
            return False
        return await self._revisit(connection) or await self._advance(connection, through)

    async def _revisit(self, connection: AsyncConnection) -> bool:
        if ids := await self._old_ids(connection, spared_tasks.c.task_id, self._last_spared):
            gone = set(ids).difference(await self._erase(connection, ids))
            await connection.execute(
                delete(spared_tasks).where(among(spared_tasks.c.task_id, gone))
            )
            self._last_spared = ids[-1]
        return bool(ids)

    async def _advance(self, connection: AsyncConnection, through: str) -> bool:
        if ids := await self._old_ids(connection, tasks.c.id, through):
            if spared := await self._erase(connection, ids):
                await connection.execute(insert(spared_tasks), [{"task_id": id} for id in spared])
            await connection.execute(update(tasks_erased).values(through=ids[-1]))
            self._last_spared = ids[-1]
        return len(ids) == _TASKS_AT_ONCE

    async def _old_ids(
        self, connection: AsyncConnection, id: Column[str], after: str
    ) -> Sequence[str]:
        old = select(id).where(id > after, id < new_id("task", self._cutoff))
        return (await connection.scalars(old.order_by(id).limit(_TASKS_AT_ONCE))).all()

    async def _erase(self, connection: AsyncConnection, ids: Sequence[str]) -> Sequence[str]:
        """Returns those that must wait: even one that is erased, until its conversation is old."""
        these, is_old = among(tasks.c.id, ids), tasks.c.finished_at <= self._cutoff
        await erasure.erase(connection, these & is_old, self._now)
        await self._erase_conversations(connection, ids)
        waiting = or_(tasks.c.order.is_not(None), ~is_old)
        return (await connection.scalars(select(tasks.c.id).where(these, waiting))).all()

    async def _erase_conversations(self, connection: AsyncConnection, ids: Sequence[str]) -> None:
        """Those of these tasks' customers that have been idle as long. A locked one is in use."""
        customers = select(tasks.c.account_id).where(among(tasks.c.id, ids))
        idle = select(conversations.c.id).where(
            conversations.c.customer_id.in_(customers), conversations.c.used_at <= self._cutoff
        )
        unlocked = idle.with_for_update(skip_locked=True)
        await connection.execute(delete(conversations).where(conversations.c.id.in_(unlocked)))
