"""The scheduler. Every process runs it, and the database decides which one acts.

A run is stored in the transaction that moves its schedule on to the next time, and is ordered
afterwards under an idempotency key. If its process dies in between, its lease runs out and another
orders it, or finds that it was ordered. So each due time leads to exactly one task or batch.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import delete, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.delegation import Delegates
from piecework.server.clock import Clock
from piecework.server.db.database import Database, IgnoringOutage
from piecework.server.db.tables.market import api_keys
from piecework.server.db.tables.schedules import schedule_runs, schedules
from piecework.server.jobs import BackgroundJobs, BatchRun
from piecework.server.schedules import orders, state
from piecework.server.schedules.cron import Cron
from piecework.server.schedules.orders import Progress, ScheduledOrders
from piecework.server.schedules.state import Stored
from piecework.server.settings import Settings
from piecework.server.webhooks.events import Webhooks
from piecework_schemas import limits, wire
from piecework_schemas.errors import (
    BudgetExceeded,
    Conflict,
    InsufficientFunds,
    PieceworkError,
    TryLater,
    Unauthenticated,
    error_class,
)
from piecework_schemas.names import new_id
from piecework_schemas.schedules import ScheduleNotice
from piecework_schemas.tasks import Problem

_POLL_SECONDS = 1
_KEYS_SECONDS = 5
_AT_ONCE = 100
_RETRY = timedelta(seconds=15)
_PATIENCE = timedelta(minutes=limits.SCHEDULE_RETRY_MINUTES)
#: A run is looked at again after a tenth of its age, within these bounds.
_SOONEST, _LATEST = timedelta(seconds=1), timedelta(seconds=30)

_PAUSING_CODES = {InsufficientFunds.code, BudgetExceeded.code, Unauthenticated.code}
_KEY_ENDED = Problem(
    Unauthenticated.code,
    "The key that it runs with was revoked or has expired, its member has left, or its account is "
    "suspended. Resume it with another key.",
)
_SKIPPED = Progress(status="skipped", error=Problem(Conflict.code, "The last run was unfinished."))
_PAUSED_MEANWHILE = Problem(Conflict.code, "The schedule was paused before it could be ordered.")
_GONE = Problem("erased", "Its batch was erased.")


class _Locked(Struct):
    """A transaction that holds one schedule's lock."""

    connection: AsyncConnection
    schedule: Stored
    #: Set if the schedule has been paused in it, so that a mail follows the commit.
    paused_for: Problem | None = None


@dataclass(kw_only=True)
class Scheduler:
    settings: Settings
    database: Database
    clock: Clock
    delegates: Delegates
    orders: ScheduledOrders
    webhooks: Webhooks

    def start(self, background: BackgroundJobs) -> None:
        self._background = background
        self._advancing: set[str] = set()
        self._wake = background.every(_POLL_SECONDS, self.run_due, name="Scheduler.run_due")
        background.every(_KEYS_SECONDS, self.pause_revoked, name="Scheduler.pause_revoked")

    async def run_due(self) -> None:
        due = select(schedules.c.id).where(schedules.c.next_at <= self.clock.now())
        async with self.database.connection() as connection:
            ids = (
                await connection.scalars(due.order_by(schedules.c.next_at).limit(_AT_ONCE))
            ).all()
        try:
            with BatchRun() as batch:
                for id in ids:
                    with batch.item(id):
                        await self._store_due_run(id)
        finally:
            await self._take_open_runs()
        if len(ids) == _AT_ONCE:
            self._wake()

    async def pause_revoked(self) -> None:
        """Its next run would find this out too, but that may be months away."""
        revoked = select(*schedules.c["id", "source_key_id"]).where(
            schedules.c.next_at.is_not(None),
            api_keys.c.id == schedules.c.source_key_id,
            api_keys.c.revoked_at.is_not(None),
        )
        async with self.database.connection() as connection:
            rows = (await connection.execute(revoked.limit(_AT_ONCE))).all()
        for row in rows:
            async with self._lock(row.id) as locked:
                if locked and locked.schedule.source_key_id == row.source_key_id:
                    await self._pause(locked, _KEY_ENDED)

    async def run_now(self, schedule_id: str, idempotency_key: str) -> Stored:
        """Returns the run once it has been ordered or refused, or waits for an agent."""
        this = select(schedule_runs).filter_by(idempotency_key=idempotency_key)
        async with self._lock(schedule_id) as locked:
            if not locked:
                raise state.no_such_schedule(schedule_id)
            if run := (await locked.connection.execute(this)).first():
                return run
            if await self._has_open_run(locked):
                raise Conflict("This schedule's last run has not finished. Wait, or cancel that.")
            await self._add_run(locked, idempotency_key, by_hand=True, check_at=self._lease_end())
            run = (await locked.connection.execute(this)).one()
        await asyncio.shield(self._background.spawn(self._advance(run)))
        async with self.database.connection() as connection:
            return (await connection.execute(this)).first() or run

    @asynccontextmanager
    async def _lock(self, schedule_id: str) -> AsyncIterator[_Locked | None]:
        """Gives None if the schedule has been deleted."""
        async with self.database.transaction() as connection:
            row = await state.locked(connection, schedule_id)
            yield (locked := _Locked(connection, row) if row else None)
        if locked and locked.paused_for:
            self.webhooks.sender.wake()

    async def _store_due_run(self, schedule_id: str) -> None:
        """The next time is counted from now, so the times missed in an outage lead to one run."""
        async with self._lock(schedule_id) as locked:
            now = self.clock.now()
            if not (locked and (due_at := locked.schedule.next_at) and due_at <= now):
                return
            is_busy, row = await self._has_open_run(locked), locked.schedule
            if locked.paused_for:
                return
            next_at = Cron(row.cron).next_after(now, row.time_zone)
            await state.change(locked.connection, row.id, next_at=next_at)
            values = _values(_SKIPPED) if is_busy else {"check_at": now}
            await self._add_run(locked, f"{row.id}:{due_at.isoformat()}", due_at=due_at, **values)

    async def _add_run(self, locked: _Locked, idempotency_key: str, **values: object) -> None:
        now, schedule_id = self.clock.now(), locked.schedule.id
        row = {"id": new_id("run", now), "status": "starting", "due_at": now, "created_at": now}
        row |= {"schedule_id": schedule_id, "idempotency_key": idempotency_key}
        await locked.connection.execute(
            insert(schedule_runs).values(row | values).on_conflict_do_nothing()
        )
        runs = schedule_runs.c
        ended = select(runs.id).where(runs.schedule_id == schedule_id, runs.check_at.is_(None))
        old = ended.order_by(runs.id.desc()).offset(limits.SCHEDULE_RUNS_KEPT)
        await locked.connection.execute(delete(schedule_runs).where(runs.id.in_(old)))

    async def _has_open_run(self, locked: _Locked) -> bool:
        runs = schedule_runs.c
        query = select(schedule_runs).where(
            runs.schedule_id == locked.schedule.id, runs.check_at.is_not(None)
        )
        if not (run := (await locked.connection.execute(query)).first()):
            return False
        progress = await self._look(locked, run)
        return progress is None or progress.status == "running"

    async def _take_open_runs(self) -> None:
        due = select(schedule_runs.c.id).where(schedule_runs.c.check_at <= self.clock.now())
        due = due.order_by(schedule_runs.c.check_at).limit(_AT_ONCE)
        taken = update(schedule_runs).where(
            schedule_runs.c.id.in_(due.with_for_update(skip_locked=True))
        )
        async with self.database.connection() as connection:
            runs = await connection.execute(
                taken.values(check_at=self._lease_end()).returning(schedule_runs)
            )
        for run in runs:
            if run.id not in self._advancing:
                self._background.spawn(self._advance(run))

    def _lease_end(self) -> datetime:
        return self.clock.now() + timedelta(seconds=self.settings.lease_seconds)

    async def _advance(self, run: Stored) -> None:
        """After an outage the lease runs out, and some process carries on."""
        self._advancing.add(run.id)
        try:
            with IgnoringOutage():
                async with self._lock(run.schedule_id) as locked:
                    if not locked or await self._look(locked, run):
                        return
                progress = await self._order(locked.schedule, run)
                async with self._lock(run.schedule_id) as locked:
                    if locked and not await self._look(locked, run):
                        await self._record(locked, run, progress)
        finally:
            self._advancing.discard(run.id)

    async def _look(self, locked: _Locked, run: Stored) -> Progress | None:
        """Records how the run's task or batch stands. None if it has yet to be ordered."""
        account_id = locked.schedule.account_id
        progress = await orders.progress_of(locked.connection, account_id, run.idempotency_key)
        if not progress and run.status != "starting":
            progress = Progress(status="cancelled", charge=run.charge, error=_GONE)
        if progress:
            await self._record(locked, run, progress)
        return progress

    async def _order(self, schedule: Stored, run: Stored) -> Progress:
        if not (schedule.next_at or run.by_hand):
            return Progress(status="skipped", error=_PAUSED_MEANWHILE)
        ids = schedule.account_id, schedule.key_id, schedule.source_key_id
        if not (caller := await self.delegates.caller(*ids)):
            return Progress(status="refused", error=_KEY_ENDED)
        try:
            request = state.request_of(schedule)
            return await self.orders.place(caller, schedule.id, request, run.idempotency_key)
        except PieceworkError as refusal:
            retry_at, last = self.clock.now() + _RETRY, run.created_at + _PATIENCE
            waits = isinstance(refusal, TryLater) and retry_at < min(last, schedule.next_at or last)
            error = Problem(refusal.code, refusal.detail)
            return Progress(status="starting" if waits else "refused", error=error)

    async def _record(self, locked: _Locked, run: Stored, progress: Progress) -> None:
        now = self.clock.now()
        pause = {"starting": _RETRY, "running": _within_bounds((now - run.created_at) / 10)}
        check_at = now + pause[progress.status] if progress.status in pause else None
        still_open = schedule_runs.c.id == run.id, schedule_runs.c.check_at.is_not(None)
        changed = update(schedule_runs).where(*still_open).values(**_values(progress))
        is_stored = (await locked.connection.execute(changed.values(check_at=check_at))).rowcount
        if is_stored and not check_at:
            await self._after_run(locked, progress)

    async def _after_run(self, locked: _Locked, progress: Progress) -> None:
        error, refusals = progress.error, locked.schedule.refusals
        if progress.status == "refused" and error:
            refusals += not issubclass(error_class(error.code), TryLater)
        elif progress.status != "skipped":
            refusals = 0
        await state.change(locked.connection, locked.schedule.id, refusals=refusals)
        was_stopped = progress.status in ("refused", "paused")
        is_hopeless = refusals >= limits.SCHEDULE_REFUSALS
        if error and was_stopped and (is_hopeless or error.code in _PAUSING_CODES):
            await self._pause(locked, error)

    async def _pause(self, locked: _Locked, reason: Problem) -> None:
        row, connection = locked.schedule, locked.connection
        if row.next_at and not locked.paused_for:
            locked.paused_for = reason
            await state.change(connection, row.id, next_at=None, reason=wire.encode(reason))
            notice = ScheduleNotice(row.id, row.name, reason)
            await self.webhooks.emit(connection, row.account_id, "schedule.paused", notice)


def _within_bounds(pause: timedelta) -> timedelta:
    return max(_SOONEST, min(pause, _LATEST))


def _values(progress: Progress) -> dict[str, object]:
    error = progress.error and wire.encode(progress.error)
    return asdict(progress) | {"charge": int(progress.charge), "error": error}
