"""Schedule operations: create, read, edit, pause, resume, run now and delete.

A schedule's runs are ordered with one key, under that key's budget as well as the schedule's own.
Only that key, or one that may manage the account, can change it.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from secrets import token_hex

from msgspec import UNSET
from sqlalchemy import delete, func, insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.accounts.delegation import Delegates
from piecework.server.clock import Clock
from piecework.server.db import recovery_log
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.schedules import schedule_runs, schedules
from piecework.server.schedules import state
from piecework.server.schedules.cron import Cron
from piecework.server.schedules.orders import ScheduledOrders
from piecework.server.schedules.scheduler import Scheduler
from piecework.server.schedules.state import Stored
from piecework_metering import label_budgets, ledger
from piecework_metering.tables import label_budgets as budget_rows
from piecework_schemas import limits, wire
from piecework_schemas.accounts import Budget
from piecework_schemas.batches import BatchRequest
from piecework_schemas.errors import Conflict, Forbidden, NotFound, TooLarge, quoted
from piecework_schemas.labels import SCHEDULE_LABEL
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page
from piecework_schemas.requests import TaskRequest
from piecework_schemas.schedules import Schedule, ScheduleChange, ScheduleRequest, ScheduleRun


@dataclass(frozen=True, kw_only=True)
class Schedules:
    database: Database
    clock: Clock
    delegates: Delegates
    orders: ScheduledOrders
    scheduler: Scheduler
    #: Raises if an account, by id, may not store so many more bytes.
    require_storage: Callable[[str, int], Awaitable[None]]

    async def create(self, caller: Caller, asked: ScheduleRequest) -> Schedule:
        caller.require("buy")
        cron, now = Cron(asked.cron), self.clock.now()
        id = new_id("schedule", now)
        row = {"id": id, "account_id": caller.account_id, "name": asked.name, "cron": asked.cron}
        work = await self._checked(caller, asked.task or asked.batch)
        async with self.database.transaction() as connection:
            await _require_room(connection, caller)
            await _require_free_name(connection, caller, asked.name, id)
            added = insert(schedules).values(**row, **work, **_as_key(caller), created_at=now)
            await connection.execute(added)
            zone = (await state.find(connection, caller, id)).time_zone
            await state.change(connection, id, next_at=cron.next_after(now, zone))
            await self._set_budget(connection, caller, id, asked.budget)
        return await self.get(caller, id)

    async def get(self, caller: Caller, id: str) -> Schedule:
        async with self.database.snapshot() as connection:
            row = await _readable(connection, caller, id)
            return (await state.views(connection, [row], self.clock.now()))[0]

    async def page(
        self, caller: Caller, window: PageRequest, *, stopped: bool = False
    ) -> Page[Schedule]:
        """With `stopped`, only those that the marketplace has paused."""
        caller.require("read")
        own = state.SCHEDULES.where(schedules.c.account_id == caller.account_id)
        own = own.where(schedules.c.reason.is_not(None)) if stopped else own
        async with self.database.snapshot() as connection:
            rows = await newest_first(connection, own, schedules.c.id, window, lambda row: row)
            return Page(await state.views(connection, rows.items, self.clock.now()), rows.next)

    async def runs(self, caller: Caller, id: str, window: PageRequest) -> Page[ScheduleRun]:
        its_runs, order = select(schedule_runs).filter_by(schedule_id=id), schedule_runs.c.id
        async with self.database.connection() as connection:
            await _readable(connection, caller, id)
            return await newest_first(connection, its_runs, order, window, state.run_view)

    async def edit(self, caller: Caller, id: str, asked: ScheduleChange) -> Schedule:
        """The editor takes it over, so that revoking a key undoes what that key has set going.

        A key with a budget keeps its schedule, which would otherwise leave that budget.
        """
        owner = await self._owner(caller, id)
        values = await self._checked(caller, asked.task or asked.batch or None)
        if asked != ScheduleChange(name=asked.name) and not (owner and owner.budget):
            values |= _as_key(caller)
        async with self._locked(caller, id) as (connection, row):
            if asked.name is not UNSET:
                await _require_free_name(connection, caller, asked.name, id)
            if asked.cron is not UNSET and asked.cron != row.cron:
                next_at = Cron(asked.cron).next_after(self.clock.now(), row.time_zone)
                values |= {"cron": asked.cron, "next_at": row.next_at and next_at}
            if asked.budget is not UNSET:
                await self._set_budget(connection, caller, id, asked.budget)
            await state.change(connection, id, name=asked.name or row.name, **values)
        return await self.get(caller, id)

    async def pause(self, caller: Caller, id: str) -> Schedule:
        """A run that has been ordered goes on."""
        async with self._locked(caller, id) as (connection, _):
            await state.change(connection, id, next_at=None, reason=None)
        return await self.get(caller, id)

    async def resume(self, caller: Caller, id: str) -> Schedule:
        """It goes on from its next time. If its key can no longer buy, the caller takes it over."""
        values = {} if await self._owner(caller, id) else _as_key(caller)
        async with self._locked(caller, id) as (connection, row):
            next_at = row.next_at or Cron(row.cron).next_after(self.clock.now(), row.time_zone)
            await state.change(connection, id, next_at=next_at, reason=None, refusals=0, **values)
        return await self.get(caller, id)

    async def run_now(self, caller: Caller, id: str, idempotency_key: str | None) -> ScheduleRun:
        """One more run, even of a paused schedule. Its times stay as they are."""
        async with self.database.connection() as connection:
            _require_may_change(caller, await state.find(connection, caller, id))
        once = sha256(idempotency_key.encode()).hexdigest() if idempotency_key else token_hex(32)
        return state.run_view(await self.scheduler.run_now(id, f"{id}:{once}"))

    async def delete(self, caller: Caller, id: str) -> None:
        """A running batch is cancelled, since its budget goes with the schedule."""
        await self.pause(caller, id)
        running = select(schedule_runs.c.batch_id).filter_by(schedule_id=id, status="running")
        async with self.database.connection() as connection:
            batch_id = await connection.scalar(running)
        if batch_id:
            with suppress(NotFound):
                await self.orders.batches.cancel(caller, batch_id)
        its_budget = label_budgets.named(caller.account_id, SCHEDULE_LABEL, id)
        async with self._locked(caller, id) as (connection, _):
            await recovery_log.delete_for_good(connection, delete(schedules).filter_by(id=id))
            await connection.execute(delete(budget_rows).where(its_budget))

    async def _checked(self, caller: Caller, request: TaskRequest | None) -> dict[str, object]:
        """The columns that hold what is to be ordered."""
        if not request:
            return {}
        stored = wire.encode(request)
        await self.require_storage(caller.account_id, len(stored))
        await self.orders.check(caller, request)
        kind = "batch" if isinstance(request, BatchRequest) else "task"
        return {"task": None, "batch": None, kind: stored}

    async def _set_budget(
        self, connection: AsyncConnection, caller: Caller, id: str, budget: Budget
    ) -> None:
        now = self.clock.now()
        await label_budgets.put(connection, caller.account_id, SCHEDULE_LABEL, id, budget, now)

    async def _owner(self, caller: Caller, id: str) -> Caller | None:
        """Who it runs as, if that key may still buy. Refuses a caller who may not change it."""
        async with self.database.connection() as connection:
            _require_may_change(caller, row := await state.find(connection, caller, id))
        owner = await self.delegates.caller(row.account_id, row.key_id, row.source_key_id)
        return owner if owner and "buy" in owner.scopes else None

    @asynccontextmanager
    async def _locked(
        self, caller: Caller, id: str
    ) -> AsyncIterator[tuple[AsyncConnection, Stored]]:
        async with self.database.transaction() as connection:
            await state.find(connection, caller, id)
            if not (row := await state.locked(connection, id)):
                raise state.no_such_schedule(id)
            _require_may_change(caller, row)
            yield connection, row


def _as_key(caller: Caller) -> dict[str, object]:
    return {"key_id": caller.key_id, "source_key_id": caller.source_key_id}


async def _readable(connection: AsyncConnection, caller: Caller, id: str) -> Stored:
    """A key that may only buy sees the schedules that run with it."""
    row = await state.find(connection, caller, id)
    if row.key_id != caller.key_id:
        caller.require("read", "manage")
    return row


def _require_may_change(caller: Caller, row: Stored) -> None:
    caller.require("buy")
    if row.key_id != caller.key_id and "manage" not in caller.scopes:
        raise Forbidden(
            'This schedule runs with another key. Use that one, or one with the "manage" scope.'
        )


async def _require_room(connection: AsyncConnection, caller: Caller) -> None:
    await ledger.lock_wallet(connection, caller.account_id)
    count = select(func.count()).where(schedules.c.account_id == caller.account_id)
    if (await connection.execute(count)).scalar_one() >= limits.SCHEDULES_PER_ACCOUNT:
        raise TooLarge(
            f"An account may have {limits.SCHEDULES_PER_ACCOUNT} schedules. Delete some first."
        )


async def _require_free_name(
    connection: AsyncConnection, caller: Caller, name: str, id: str
) -> None:
    """So a request that is sent twice cannot make two schedules."""
    await ledger.lock_wallet(connection, caller.account_id)
    named = select(schedules.c.id).filter_by(account_id=caller.account_id, name=name)
    if other := await connection.scalar(named.where(schedules.c.id != id)):
        raise Conflict(f"name: {other} is already called {quoted(name)}. Edit it, or use another.")
