"""Runs batches. One process at a time holds a batch's lease, and orders its rows.

Each commit stores the rows that have ended, and reserves part of the cap for the next ones. Rows
run only on a stored reservation, so the cap holds across crashes: the next owner finds their tasks.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple
from uuid import uuid4

from sqlalchemy import Integer, all_, any_, bindparam, func, select, update
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.delegation import Delegates
from piecework.server.batches import scratch, state
from piecework.server.batches.estimator import Estimator, prices_of, with_row
from piecework.server.batches.flow_control import Bills, Window
from piecework.server.batches.row_tasks import Orderer, RowTasks, Try, Withdrawn
from piecework.server.batches.state import Cells, Plan, Progress, Reservation, Stored
from piecework.server.clock import Clock, loop_seconds
from piecework.server.db.database import Database, IgnoringOutage
from piecework.server.db.tables.batches import batch_rows, batches
from piecework.server.jobs import BackgroundJobs
from piecework.server.pacing import LARGE_BYTES, json_start, pace
from piecework.server.webhooks.events import Webhooks
from piecework_schemas import limits, wire
from piecework_schemas.batches import ACTIVE, BatchStatus, RowStatus
from piecework_schemas.errors import (
    IdempotencyConflict,
    InvalidInput,
    InvalidRequest,
    NoPlan,
    PieceworkError,
    PriceAboveCap,
    TryLater,
)
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import Problem, Task
from piecework_schemas.webhooks import EventType

_LEFT = "A batch is left for its next owner"
_POLL_SECONDS = 1
_CLEAR_SECONDS = 600
_COMMIT_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 3
_DEFAULT_CONCURRENCY = 256
#: A row that took this much longer than its steps has been queueing for its agent.
_QUEUED_SECONDS = 1
_EVENTS: dict[str, EventType] = {
    "completed": "batch.completed",
    "paused": "batch.paused",
    "cancelled": "batch.cancelled",
}

_DUE = select(batches.c.id).where(batches.c.due_at <= func.now()).limit(1)
_TAKE = (
    update(batches)
    .where(batches.c.id == _DUE.with_for_update(skip_locked=True).scalar_subquery())
    .values(owner=bindparam("run"), due_at=func.now() + bindparam("lease", timedelta()))
    .returning(batches)
)
_OWNED = (batches.c.id == bindparam("batch")) & (batches.c.owner == bindparam("run"))
_LOCK = select(
    *batches.c["status", "max_price", "concurrency", "progress", "key_id", "source_key_id"]
)
_LOCK = _LOCK.where(_OWNED).with_for_update(key_share=True)
_RENEW = update(batches).where(_OWNED).values(due_at=func.now() + bindparam("lease", timedelta()))
_ROWS = select(*batch_rows.c["number", "tries", "cells", "error"]).order_by(batch_rows.c.number)
_ROWS = _ROWS.where(batch_rows.c.batch_id == bindparam("batch"))
_NUMBERS = bindparam("numbers", type_=ARRAY(Integer))
_PENDING = _ROWS.where(
    batch_rows.c.number >= bindparam("start"),
    batch_rows.c.number != all_(_NUMBERS),
    batch_rows.c.status == "pending",
).limit(bindparam("count", type_=Integer))
_STORE = """
    UPDATE batch_rows AS old
    SET status = new.status, tries = new.tries, charge = new.charge, output = new.output,
        error = new.error, task_id = coalesce(new.task_id, old.task_id),
        earlier_task_ids = CASE WHEN old.task_id <> new.task_id
                           THEN earlier_task_ids || old.task_id ELSE earlier_task_ids END
    FROM unnest($2::int[], $3::text[], $4::int[], $5::bigint[], $6::text[], $7::bytea[],
                $8::bytea[]) AS new (number, status, tries, charge, task_id, output, error)
    WHERE old.batch_id = $1 AND old.number = new.number AND old.number = ANY($2)
"""


class _Ending(NamedTuple):
    """With the status `pending`, the row is to be tried again."""

    reserved: Reservation
    status: RowStatus
    task: Task | None = None
    error: Problem | None = None

    @property
    def charge(self) -> int:
        return int(self.task.charge.total) if self.task else 0

    def values(self) -> tuple[object, ...]:
        task, error = self.task, self.error and wire.encode(self.error)
        output = json_start(task.output if task else {}, LARGE_BYTES)
        return (
            *(self.reserved.number, self.status, self.reserved.tries + bool(task), self.charge),
            *(task and task.id, output if len(output) <= LARGE_BYTES else None, error),
        )


@dataclass(kw_only=True)
class BatchRunner:
    database: Database
    clock: Clock
    delegates: Delegates
    estimator: Estimator
    row_tasks: RowTasks
    webhooks: Webhooks
    lease: timedelta
    is_draining: Callable[[], bool]

    def start(self, background: BackgroundJobs) -> None:
        self.background = background
        self.wake = background.every(_POLL_SECONDS, self._take_due, name="Batches.run_due")
        background.every(_CLEAR_SECONDS, scratch.remove_abandoned, name="Batches.remove_folders")

    async def _take_due(self) -> None:
        """One at a time, so that processes share them."""
        if not self.is_draining():
            async with self.database.connection() as connection:
                taken = await connection.execute(_TAKE, {"run": uuid4().hex, "lease": self.lease})
            if batch := taken.first():
                self.background.spawn(_Run(self, batch).run())
                self.wake()


class _Run:
    """One lease of one batch. After any fault it just ends, and the lease runs out."""

    def __init__(self, runner: BatchRunner, batch: Stored) -> None:
        self._runner = runner
        self._ids = {"batch": batch.id, "run": batch.owner}
        self._plan = plan = wire.load(batch.plan, Plan)
        self._request = wire.load(batch.request, TaskRequest)
        self._who = Orderer(batch.id, batch.account_id)
        self._key_ids = (batch.key_id, batch.source_key_id)
        self._window, self._prices = Window(_DEFAULT_CONCURRENCY), plan.prices
        progress = wire.load(batch.progress, Progress)
        self._adopted, self._bills = progress.reservations, progress.bills
        self._reserved = {each.number: each for each in self._adopted}
        self._endings: list[_Ending] = []
        self._commit_is_due = asyncio.Event()
        self._next_number = 0
        self._max_price = batch.max_price
        #: Why no row can run, and since and until when the agents have been away.
        self._blocked: Problem | None = None
        self._away_since: float | None = None
        self._away_until = 0.0
        self._has_failed = False

    async def run(self) -> None:
        try:
            with IgnoringOutage(_LEFT):
                while not self._has_failed and await self._advance():
                    with suppress(TimeoutError):
                        async with asyncio.timeout(_COMMIT_SECONDS):
                            await self._commit_is_due.wait()
        finally:
            self._who.is_stopping = True

    async def _advance(self) -> bool:
        """Makes one commit, and starts the rows that it reserved for. Returns whether to go on."""
        runner, tries, key_ids = self._runner, [], self._key_ids
        self._commit_is_due.clear()
        self._who.caller = await runner.delegates.caller(self._who.account_id, *key_ids)
        async with runner.database.transaction() as connection:
            if not (batch := (await connection.execute(_LOCK, self._ids)).first()):
                return False
            await connection.execute(state.BY_INDEX)
            progress, is_leaving = wire.load(batch.progress, Progress), runner.is_draining()
            self._follow(batch, is_leaving=is_leaving)
            await self._store_endings(connection, progress)
            if key_ids == self._key_ids and not is_leaving:
                tries = await self._adopt(connection) + await self._reserve(connection, progress)
            status = self._status(batch.status, progress)
            await self._save(connection, progress, status, is_leaving=is_leaving)
        for each in tries:
            runner.background.spawn(self._run_row(each))
        if status not in ACTIVE:
            runner.webhooks.sender.wake()
        return status in ACTIVE and not is_leaving

    def _follow(self, batch: Stored, *, is_leaving: bool) -> None:
        """Takes up a cancellation, or a resumption with another key or another cap."""
        key_ids = (batch.key_id, batch.source_key_id)
        if (key_ids, batch.max_price) != (self._key_ids, self._max_price):
            self._key_ids, self._max_price, self._blocked = key_ids, batch.max_price, None
        self._window.most = self._plan.rows_at_once(batch.concurrency or _DEFAULT_CONCURRENCY)
        self._who.is_stopping = is_leaving or batch.status != "running"

    async def _store_endings(self, connection: AsyncConnection, progress: Progress) -> None:
        endings, self._endings, values = self._endings, [], []
        outputs = dict.fromkeys(progress.outputs)
        for ending in endings:
            number = self._reserved.pop(ending.reserved.number).number
            progress.spent += ending.charge
            if ending.status == "pending":
                self._next_number = min(self._next_number, number)
            elif ending.status == "completed":
                progress.completed += 1
            else:
                progress.failed += 1
            if ending.task or ending.error:
                await pace()
                outputs |= dict.fromkeys(ending.task.output if ending.task else ())
                values.append(ending.values())
        progress.outputs = list(outputs)[: limits.BATCH_COLUMNS]
        if values:
            columns = map(list, zip(*values, strict=True))
            await connection.exec_driver_sql(_STORE, (self._who.batch_id, *columns))

    async def _adopt(self, connection: AsyncConnection) -> list[Try]:
        """The last owner's reservations, whose tasks may or may not exist."""
        numbers, self._adopted = [each.number for each in self._adopted], []
        if not numbers:
            return []
        theirs = _ROWS.where(batch_rows.c.number == any_(_NUMBERS))
        rows = await connection.execute(theirs, self._ids | {"numbers": numbers})
        return [self._try_of(row, is_adopted=True) for row in rows]

    async def _reserve(self, connection: AsyncConnection, progress: Progress) -> list[Try]:
        waiting, is_idle = self._waiting(progress), not self._reserved
        count = min(waiting, self._window.size - len(self._reserved))
        is_halted = self._who.is_stopping or self._blocked or loop_seconds() < self._away_until
        if count <= 0 or is_halted:
            return []
        left = self._max_price - progress.spent
        running = [each.max_price for each in self._reserved.values()]
        # An agent with effects is never cut short, so a low cap would be at its seller's cost.
        bills = Bills() if self._plan.has_effects and not self._prices.has_steps else self._bills
        if not (caps := self._prices.caps(left, running, waiting, count, bills)):
            self._blocked = _CAP_REACHED if is_idle else None
            return []
        tries, rows = [], await self._pending_rows(connection, len(caps))
        for row, cap in zip(rows, caps, strict=False):
            self._reserved[row.number] = Reservation(row.number, row.tries, cap)
            is_alone = is_idle and len(rows) == 1
            tries.append(self._try_of(row, is_alone=is_alone, has_all=is_alone and cap == left))
        return tries

    async def _pending_rows(self, connection: AsyncConnection, count: int) -> Sequence[Stored]:
        """Past the last row it starts again, to find the failed rows that are being retried."""
        where = {"start": self._next_number, "numbers": list(self._reserved), "count": count}
        rows = (await connection.execute(_PENDING, self._ids | where)).all()
        self._next_number = rows[-1].number if len(rows) == count else 0
        return rows

    def _try_of(self, row: Stored, **flags: bool) -> Try:
        request = with_row(self._request, wire.load(row.cells, Cells).input)
        return Try(self._reserved[row.number], request, row.error is not None, **flags)

    def _waiting(self, progress: Progress) -> int:
        return self._plan.rows - progress.completed - progress.failed - len(self._reserved)

    def _status(self, status: BatchStatus, progress: Progress) -> BatchStatus:
        if self._reserved:
            return status
        if not self._waiting(progress):
            return "completed"
        if status == "cancelling":
            return "cancelled"
        return "paused" if self._blocked else status

    async def _save(
        self,
        connection: AsyncConnection,
        progress: Progress,
        status: BatchStatus,
        *,
        is_leaving: bool,
    ) -> None:
        runner = self._runner
        progress.reservations, progress.bills = list(self._reserved.values()), self._bills
        progress.reason = self._blocked if status == "paused" else None
        values = {"progress": wire.encode(progress), "updated_at": runner.clock.now()}
        if status in ACTIVE:
            lease = timedelta() if is_leaving else runner.lease
            await connection.execute(_RENEW, self._ids | values | {"lease": lease})
            return
        ended = update(batches).where(_OWNED).returning(*state.BATCHES.selected_columns)
        ended = ended.values(**values, status=status, owner=None, due_at=None)
        shown = state.view((await connection.execute(ended, self._ids)).one())
        await runner.webhooks.emit(connection, self._who.account_id, _EVENTS[status], shown)

    async def _run_row(self, row: Try) -> None:
        try:
            with IgnoringOutage(_LEFT):
                ending = await self._ending(row)
                self._endings.append(ending)
                if 2 * len(self._endings) >= len(self._reserved):
                    self._commit_is_due.set()
                return
            self._has_failed = True
        except Exception:
            self._has_failed = True
            raise

    async def _ending(self, row: Try) -> _Ending:
        try:
            task = await self._runner.row_tasks.run(self._who, row)
        except PieceworkError as refusal:
            if await self._waits_after(row, refusal):
                return _Ending(row.reserved, "pending")
            return _Ending(row.reserved, "failed", None, Problem(refusal.code, refusal.detail))
        self._away_since = None
        if task.charge.total:
            self._bills.add(int(task.charge.total))
        if task.status == "completed":
            self._note_result(task)
            return _Ending(row.reserved, "completed", task)
        if not task.charge.total and await self._is_repeated(row, task):
            return _Ending(row.reserved, "pending", task)
        status: RowStatus = "partial" if task.status == "partial" else "failed"
        return _Ending(row.reserved, status, task, task.error)

    def _note_result(self, task: Task) -> None:
        seconds = ((task.finished_at or task.created_at) - task.created_at).total_seconds()
        if seconds > _QUEUED_SECONDS + sum(step.seconds for step in task.steps):
            self._window.ease()
        else:
            self._window.grow()

    async def _waits_after(self, row: Try, refusal: PieceworkError) -> bool:
        """Whether the refusal is the batch's trouble rather than this row's."""
        if isinstance(refusal, InvalidInput | InvalidRequest | NoPlan | IdempotencyConflict):
            return False
        if isinstance(refusal, PriceAboveCap):
            return await self._may_get_more(row)
        if isinstance(refusal, Withdrawn):
            return True
        if isinstance(refusal, TryLater):
            now, seconds = loop_seconds(), min(refusal.retry_after_seconds, _LONGEST_PAUSE_SECONDS)
            self._away_since, self._away_until = self._away_since or now, now + seconds
            if now - self._away_since < limits.BATCH_PATIENCE_SECONDS:
                return True
        # The holds of the other rows may be the cause, so only a row that is alone can tell.
        self._window.restart()
        if row.is_alone:
            self._blocked = Problem(refusal.code, refusal.detail)
        return True

    async def _is_repeated(self, row: Try, task: Task) -> bool:
        """Whether a task that failed free of charge did so through no fault of its row's."""
        outcomes = {attempt.outcome for step in task.steps for attempt in step.attempts}
        if not outcomes.isdisjoint(("unavailable", "timeout")):
            self._window.halve()
        code = task.error.code if task.error else None
        may_have_acted = self._plan.has_effects and outcomes - {"unavailable"}
        if may_have_acted or task.status == "cancelled" or code == "deadline_exceeded":
            return False
        if code == PriceAboveCap.code or "capped" in outcomes:
            return await self._may_get_more(row)
        was_cut_off = bool(outcomes) and outcomes <= {"unavailable", "interrupted", "lost"}
        return was_cut_off and (row.reserved.tries + 1) % limits.BATCH_ROW_TRIES > 0

    async def _may_get_more(self, row: Try) -> bool:
        """For a row whose part of the cap was too small. Its next try has more, if there is any."""
        prices, cap = self._prices, row.reserved.max_price
        if cap >= prices.ceiling:
            prices.ceiling = max(prices.ceiling, await self._ceiling_now(row))
        if cap >= prices.ceiling:
            return False
        prices.cheapest_ceiling = prices.ceiling
        if cap == self._bills.ample:
            self._bills.add(cap)
        self._window.restart()
        if row.has_all:
            self._blocked = _CAP_REACHED
        elif row.is_alone:
            prices.floor = 0
        return True

    async def _ceiling_now(self, row: Try) -> int:
        """Prices may have risen since the estimate."""
        with suppress(PieceworkError):
            if caller := self._who.caller:
                return prices_of(await self._runner.estimator.draft(caller, row.request)).ceiling
        return 0


_CAP_REACHED = Problem(
    PriceAboveCap.code,
    "What is left of max_price does not cover the next row. Resume it with a higher max_price.",
)
