"""When a task is erased: once it is old, or when its customer asks.

Ids sort by time, so old tasks are found along the primary key, from a mark that only advances.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from sqlalchemy import Column, ColumnElement, delete, insert, or_, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.background import Background
from piecework.server.billing.contests import CONTEST_PERIOD, contestable_until
from piecework.server.market.callers import Caller
from piecework.server.store import recovery_log
from piecework.server.store.arrays import among
from piecework.server.store.database import PLAN_BY_INDEX
from piecework.server.store.tables.files import files
from piecework.server.store.tables.memory import conversations
from piecework.server.store.tables.retention import spared_tasks, tasks_erased
from piecework.server.store.tables.tasks import tasks
from piecework.server.tasks import erasure, records
from piecework.server.tasks.memory import holdings, turns
from piecework_schemas.errors import Conflict, NotFound, quoted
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
        background.every(_ROUND_SECONDS, self.erase_old, name="Retention.erase_old")

    async def erase(self, caller: Caller, task_id: str) -> Task:
        """The tasks that its agents hired go with it, where they may."""
        caller.require("buy", "manage")
        market, which = self._market, records.in_trace(task_id)
        async with market.database.transaction() as connection:
            if not (await records.state_of(connection, caller, task_id)).finished_at:
                raise Conflict("This task is still running. Wait for it, or cancel it.")
            if caller.operator:
                await self._require_uncontestable(connection, caller, task_id)
            erased = await self._erase_for(connection, caller, which)
            if not (state := await records.state_of(connection, caller, task_id)).erased_at:
                raise _kept_as_evidence("This task")
            task = await records.view_of(connection, task_id, state)
        await market.locker.contents.clear(among(files.c.task_id, erased))
        return task

    async def erase_conversation(self, caller: Caller, name: str) -> None:
        """Every turn with what it hired, and the states and notes that came of them."""
        caller.require("buy", "manage")
        database, own = self._market.database, turns.named(caller.account_id, name)
        async with database.connection() as connection:
            await _require_erasable(connection, own)
            ids = (await connection.scalars(select(tasks.c.id).where(own))).all()
        for start in range(0, len(ids), _TASKS_AT_ONCE):
            await self._erase_turns(caller, ids[start : start + _TASKS_AT_ONCE])
        async with database.transaction() as connection:
            was_remembered = await holdings.erase_conversation(connection, caller, name)
        async with database.connection() as connection:
            # After that commit, so that any turn which has read the old state is seen here.
            if await turns.latest(connection, own):
                raise Conflict("A turn was added or contested during the erasure. Erase it again.")
        if not (ids or was_remembered):
            raise NotFound(f"Nothing is remembered of a conversation {quoted(name)}.")

    async def _erase_turns(self, caller: Caller, ids: Sequence[str]) -> None:
        these = among(tasks.c.id, ids)
        hired = among(tasks.c.trace_id, ids) & (tasks.c.trace_id != tasks.c.id)
        async with self._market.database.transaction() as connection:
            erased = await self._erase_for(connection, caller, these | hired)
            gone = update(tasks).where(these, tasks.c.order.is_(None))
            await connection.execute(gone.values(conversation=None, turn=None))
        await self._market.locker.contents.clear(among(files.c.task_id, erased))

    async def _erase_for(
        self, connection: AsyncConnection, caller: Caller, which: ColumnElement[bool]
    ) -> list[str]:
        """The caller gives up contesting their own tasks. Nobody can do that for another."""
        rows = await erasure.erase(connection, which, self._market.clock.now())
        own = among(tasks.c.id, (row.id for row in rows if row.account_id == caller.account_id))
        await connection.execute(update(tasks).where(own).values(contest_waived=True))
        await recovery_log.note(connection, "task_erased", ids := [row.id for row in rows])
        return ids

    async def _require_uncontestable(
        self, connection: AsyncConnection, operator: Caller, task_id: str
    ) -> None:
        """The operator decides contests, and so may not destroy the evidence for one."""
        if (
            await connection.scalar(select(tasks.c.account_id).filter_by(id=task_id))
            == operator.account_id
        ):
            return
        now = self._market.clock.now()
        if until := await contestable_until(connection, records.in_trace(task_id), now):
            raise Conflict(
                f"This task, or one that it hired, can be contested until {until:%FT%TZ}. "
                "Erase it after that, refund it first, or ask its customer to erase it."
            )

    async def erase_old(self) -> None:
        now, shared = self._market.clock.now(), self._market.shared
        days = shared.current.retention_days
        # A shorter period would destroy the evidence for contests that may still come.
        sweep, more = _Sweep(now, now - max(timedelta(days=days), CONTEST_PERIOD)), bool(days)
        # An operator who has mistyped the period can stop the sweep by correcting it.
        while more and days == shared.current.retention_days:
            async with self._market.database.transaction() as connection:
                more = await sweep.take_batch(connection)


async def _require_erasable(connection: AsyncConnection, its_turns: ColumnElement[bool]) -> None:
    if running := await turns.latest(connection, its_turns & tasks.c.finished_at.is_(None)):
        raise Conflict(f"The turn {running} is still running. Wait for it, or cancel it.")
    whole = its_turns & tasks.c.order.is_not(None)
    if kept := await turns.latest(connection, whole & erasure.IS_EVIDENCE):
        raise _kept_as_evidence(f"The turn {kept}")


def _kept_as_evidence(subject: str) -> Conflict:
    return Conflict(
        f"{subject} is kept for an open contest or a failed undo. "
        "Erase it once the operator has seen to that."
    )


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
