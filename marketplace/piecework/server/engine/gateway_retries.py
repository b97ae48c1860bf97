"""Gateway orders without an idempotency key: deduplicates retries, and cancels abandoned tasks.

Such a client cannot ask for its task again. If it gives up before it has been told of its task, the
task is abandoned: it is cancelled, unless the client comes back in time or its effects have begun.
One that is not cancelled goes to the next identical request. A task is delivered only once.

Identical requests find each other's tasks by a fingerprint at the start of the idempotency key.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from hashlib import sha256
from typing import Any, NoReturn

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Row, case, select, update

from piecework.server.accounts.callers import Caller
from piecework.server.admission.tickets import release_slot
from piecework.server.bus.signals import Signals
from piecework.server.clock import Clock, loop_seconds
from piecework.server.db.database import Database, IgnoringOutage
from piecework.server.db.tables.tasks import IS_FINGERPRINT, tasks
from piecework.server.engine import leases
from piecework.server.engine.deliveries import EARLIER_TASKS, Deliveries, KeyRange
from piecework.server.engine.intake import Intake
from piecework.server.engine.orders import Submission
from piecework.server.engine.watcher import Watcher
from piecework.server.jobs import BackgroundJobs
from piecework.server.tasks import packing
from piecework.server.tasks.queries import has_key
from piecework.server.tasks.state import TaskState
from piecework_adapters.gateways.backend import UnkeyedRequest
from piecework_schemas.errors import Conflict, TryLater
from piecework_schemas.names import new_id
from piecework_schemas.tasks import FINISHED, Task, is_finished_or_asking

#: Longer than the longest wait for an answer plus the longest pause before a retry.
_RETRY_WINDOW = timedelta(minutes=10)
#: How long a request that is still open may take to notice that its client has gone.
_DISCONNECT_DELAY = timedelta(seconds=0.5)
#: A finished task that nobody has delivered for this long has lost its server process.
_UNCLAIMED = timedelta(seconds=5)
#: A client that gave up after this long is taken to have timed out, and to do so again.
_SHORTEST_TIME_OUT_SECONDS = 4
#: The part of that time-out for which its next identical request is kept waiting.
_SHARE_OF_TIME_OUT = 0.7
#: How much later than it is due an unmarked retry is still taken for one.
_RETRY_LAG_SECONDS = 1.5
_POLL_SECONDS = 0.1
_OUTAGE_SECONDS = 60

_Earlier = Row[*tuple[Any, ...]]
_COLUMNS = ("id", "idempotency_key", "status", "adoptions", "created_at", "finished_at")
#: `abandoned_at` for a task that is wanted again. If its cancellation has been requested already,
#: the mark stays, because it lowers the charge.
_WANTED = case((tasks.c.cancel_requested, tasks.c.abandoned_at))


@dataclass(kw_only=True)
class UnkeyedOrders:
    clock: Clock
    database: Database
    signals: Signals
    intake: Intake
    watcher: Watcher
    #: Cancels the tasks of clients that have gone.
    background: BackgroundJobs = field(init=False)
    deliveries: Deliveries = field(init=False)
    #: For each open request that can be cancelled by name, the event that cancels it.
    _cancellable: dict[str, set[asyncio.Event]] = field(init=False, default_factory=dict)

    async def start(self, background: BackgroundJobs) -> None:
        self.background = background
        self.deliveries = Deliveries(self.database, background)
        await self.signals.listen("cancelled_requests", self._cancel_here)

    async def submit(
        self, submission: Submission, unkeyed: UnkeyedRequest, has_gone: asyncio.Event
    ) -> Task:
        """The caller sets `has_gone` if the client hangs up."""
        caller, request_id = submission.caller, unkeyed.request_id
        caller.require("buy")
        with self._listening(caller, request_id, has_gone) if request_id else nullcontext():
            return await _Order(self, submission, unkeyed, has_gone).run()

    async def give_up(self, caller: Caller, request_id: str) -> None:
        """Passes a client's cancellation to whichever server process is answering the request."""
        if (name := _request_name(caller, request_id)) in self._cancellable:
            self._cancel_here([name])
        else:
            await self.signals.send("cancelled_requests", [name])

    async def mark_delivered(self, caller: Caller, task_id: str) -> None:
        """The client has fetched by its id a task that was kept for an identical request."""
        is_kept = tasks.c.abandoned_at.is_not(None) & ~tasks.c.delivered
        own = (tasks.c.id == task_id) & (tasks.c.key_id == caller.key_id)
        with IgnoringOutage():
            async with self.database.connection() as connection:
                await connection.execute(update(tasks).where(own, is_kept).values(delivered=True))

    @contextmanager
    def _listening(self, caller: Caller, request_id: str, event: asyncio.Event) -> Iterator[None]:
        events = self._cancellable.setdefault(name := _request_name(caller, request_id), set())
        events.add(event)
        try:
            yield
        finally:
            events.remove(event)
            if not events:
                del self._cancellable[name]

    def _cancel_here(self, names: list[str]) -> None:
        for name in names:
            for event in self._cancellable.get(name, ()):
                event.set()


class _Order:
    """One request's wait for its task."""

    def __init__(
        self,
        deps: UnkeyedOrders,
        submission: Submission,
        unkeyed: UnkeyedRequest,
        has_gone: asyncio.Event,
    ) -> None:
        self._deps = deps
        self._submission = submission
        self._unkeyed = unkeyed
        self._has_gone = has_gone
        self._is_open = True
        self._began_at = loop_seconds()
        self._give_up_at = self._began_at + submission.wait_seconds

    async def run(self) -> Task:
        key = self._unkeyed.key
        if not key:
            return await self._by_fingerprint()
        return await self._under_key(self._submission.caller.own_name(key))

    async def _under_key(self, key: str) -> Task:
        """The protocol itself says that a request with this key is the same request."""
        try:
            task = await self._while_wanted(key, self._submit(key, partial(self._on_resent, key)))
        finally:
            self._is_open = False
        await self._deliver(key, task)
        return task

    def _on_resent(self, key: str) -> None:
        self._deps.background.spawn(self._keep_wanted(key))

    async def _keep_wanted(self, key: str) -> None:
        """The request that was sent first may only now notice that its client has gone."""
        await asyncio.sleep(_POLL_SECONDS)
        while self._is_open:
            with IgnoringOutage():
                await self._set(key, tasks.c.abandoned_at.is_not(None), abandoned_at=_WANTED)
            await asyncio.sleep(_DISCONNECT_DELAY.total_seconds())

    async def _by_fingerprint(self) -> Task:
        """Repeats if the task that it joined was cancelled, or delivered to another request."""
        digest = self._submission.request_digest()
        self._submission = submission = replace(self._submission, digest=digest)
        identity = f"{submission.caller.key_id} {digest} ".encode()
        fingerprint = "call" + sha256(identity).hexdigest()
        for _ in range(EARLIER_TASKS):
            if earlier := await self._take_over(fingerprint):
                key, seconds = earlier.idempotency_key, self._seconds_left()
                if submission.on_accepted:
                    submission.on_accepted(earlier.id)
                waiting = self._deps.watcher.wait(submission.caller, earlier.id, seconds)
                task = await self._while_wanted(key, waiting)
                if task.status == "cancelled":
                    continue
            else:
                key = new_id(fingerprint, self._deps.clock.now())
                task = await self._while_wanted(key, self._submit(key))
            if await self._deliver(key, task):
                return task
        raise Conflict("Identical requests keep taking this one's task. Send an idempotency key.")

    def _submit(
        self, key: str, on_replayed: Callable[[], None] | None = None
    ) -> Coroutine[Any, Any, Task]:
        # A submission that does not wait is not run by this process.
        seconds = self._submission.wait_seconds and max(_POLL_SECONDS, self._seconds_left())
        keyed = replace(
            self._submission, idempotency_key=key, wait_seconds=seconds, on_replayed=on_replayed
        )
        return self._deps.intake.submit(keyed)

    def _seconds_left(self) -> float:
        return max(0, self._give_up_at - loop_seconds())

    async def _take_over(self, fingerprint: str) -> _Earlier | None:
        """Claims an identical request's task that nobody waits for. None means: order anew."""
        has_paused, keys = False, self._keys_like(fingerprint)
        if not (self._unkeyed.is_retry or await self._deps.deliveries.has_claimable(keys)):
            return None
        while True:
            earlier, now = await self._earlier(keys), self._deps.clock.now()
            undelivered = [row for row in earlier if not row.delivered]
            for row in undelivered:
                is_unchanged = tasks.c.abandoned_at.is_not_distinct_from(row.abandoned_at)
                if self._is_free(row, now) and await self._set(
                    row.idempotency_key, is_unchanged, abandoned_at=_WANTED
                ):
                    return row
            if earlier and self._may_have_lost(earlier[0], now):
                raise _already_ordered("This looks like a retry", earlier[0].id)
            if self._unkeyed.is_retry:
                if not (undelivered and self._seconds_left()):
                    self._require_new_request(earlier)
                    return None
            elif has_paused or all(row.created_at > now - _DISCONNECT_DELAY for row in undelivered):
                return None
            # The request that has the task may be about to notice that its client has gone.
            has_paused = True
            await self._pause()

    def _is_free(self, row: _Earlier, now: datetime) -> bool:
        """Until an abandoned task's time is up, it is kept for its own client's retry."""
        if row.abandoned_at:
            return self._unkeyed.is_retry or self._unkeyed.may_be_retry or row.abandoned_at <= now
        return bool(row.adoptions > 0 or (row.finished_at and row.finished_at < now - _UNCLAIMED))

    def _may_have_lost(self, row: _Earlier, now: datetime) -> bool:
        """Whether this request comes just when its client would retry a lost answer."""
        if not (row.delivered and row.finished_at):
            return False
        seconds = (now - row.finished_at).total_seconds()
        return any(0 <= seconds - due < _RETRY_LAG_SECONDS for due in self._unkeyed.retry_seconds)

    def _require_new_request(self, earlier: list[_Earlier]) -> None:
        """Refuses a retry that may have lost its answer, or may never have arrived before."""
        if earlier and earlier[0].id not in self._unkeyed.received:
            raise _already_ordered("This is a retry", earlier[0].id)

    def _keys_like(self, fingerprint: str) -> KeyRange:
        now, due = self._deps.clock.now(), self._unkeyed.retry_seconds
        return KeyRange(
            self._submission.caller.account_id,
            new_id(fingerprint, now - _RETRY_WINDOW),
            new_id(fingerprint, now + _RETRY_WINDOW),
            now - _DISCONNECT_DELAY,
            now - timedelta(seconds=max(due) + _RETRY_LAG_SECONDS) if due else None,
        )

    async def _earlier(self, keys: KeyRange) -> list[_Earlier]:
        """The latest first. A retry must hear of a failure too, which may have had effects."""
        key = tasks.c.idempotency_key
        query = select(*tasks.c[*_COLUMNS, "abandoned_at", "delivered"]).where(
            tasks.c.account_id == keys.account_id,
            IS_FINGERPRINT,
            key.between(keys.first_key, keys.last_key),
            tasks.c.order.is_not(None),
        )
        async with self._deps.database.connection() as connection:
            rows = (await connection.execute(query.order_by(key.desc()).limit(EARLIER_TASKS))).all()
        if self._unkeyed.may_repeat:
            self._answer_before_time_out(rows)
        ignored = ("cancelled",) if self._unkeyed.is_retry else ("cancelled", "failed")
        return [row for row in rows if row.status not in ignored]

    def _answer_before_time_out(self, rows: Sequence[_Earlier]) -> None:
        """A client that times out again would never be told its task's id."""
        for row in rows:
            if row.abandoned_at and not row.delivered:
                seconds = (row.abandoned_at - row.created_at).total_seconds()
                if seconds >= _SHORTEST_TIME_OUT_SECONDS:
                    in_time = self._began_at + seconds * _SHARE_OF_TIME_OUT
                    self._give_up_at = min(self._give_up_at, in_time)

    async def _pause(self) -> None:
        release_slot()
        await asyncio.sleep(_DISCONNECT_DELAY.total_seconds())
        if self._has_gone.is_set():
            _gone()

    async def _while_wanted(self, key: str, work: Coroutine[Any, Any, Task]) -> Task:
        """`work` is never cancelled, which could separate a task from its hold."""
        working = asyncio.create_task(work)
        leaving = asyncio.create_task(self._has_gone.wait())
        try:
            await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            has_gone = self._has_gone.is_set() or not working.done()
            # After an outage the client hears of a failure, though the task may be committed.
            if has_gone or type(working.exception()) is TryLater:
                self._deps.background.spawn(self._abandon(key, working))
        if has_gone:
            _gone()
        return working.result()

    async def _deliver(self, key: str, task: Task) -> bool:
        """False if another request has had the task. An outage must not withhold a paid result."""
        with IgnoringOutage():
            if task.status in FINISHED:
                return await self._deps.deliveries.mark(task.id)
            if is_finished_or_asking(task) or not self._unkeyed.may_repeat:
                return await self._set(key, delivered=True)
            # It is not cancelled, but it is free for the next identical request.
            await self._set(key, abandoned_at=self._deps.clock.now())
        return True

    async def _abandon(self, key: str, working: asyncio.Task[Task]) -> None:
        for _ in range(_OUTAGE_SECONDS):
            with IgnoringOutage():
                if due_at := await self._mark_abandoned(key, working):
                    await asyncio.sleep(self._unkeyed.patience_seconds)
                    await self._cancel(key, due_at)
                break
            await asyncio.sleep(1)
        await asyncio.gather(working, return_exceptions=True)

    async def _mark_abandoned(self, key: str, working: asyncio.Task[Task]) -> datetime | None:
        """When it is to be cancelled. This waits for a task that has not been committed yet."""
        patience = timedelta(seconds=self._unkeyed.patience_seconds)
        while True:
            is_over, due_at = working.done(), self._deps.clock.now() + patience
            if await self._set(key, abandoned_at=due_at):
                return due_at
            if is_over or await self._is_delivered(key):
                return None
            await asyncio.wait([working], timeout=_POLL_SECONDS)

    async def _is_delivered(self, key: str) -> bool:
        """Whether the client has been told of the task through another request."""
        query = select(tasks.c.id).where(self._task(key), tasks.c.delivered)
        async with self._deps.database.connection() as connection:
            return await connection.scalar(query) is not None

    async def _cancel(self, key: str, due_at: datetime) -> None:
        unwanted = self._undelivered(key) & (tasks.c.abandoned_at == due_at)
        async with self._deps.database.connection() as connection:
            row = (
                await connection.execute(select(*tasks.c["id", "state"]).where(unwanted))
            ).first()
            if not row or _should_keep_running(packing.unpack(row.state)):
                return
            await leases.request_cancel(connection, unwanted)
        await self._deps.signals.send("mail", [row.id])

    async def _set(self, key: str, *conditions: ColumnElement[bool], **values: object) -> bool:
        change = update(tasks).where(self._undelivered(key), *conditions).values(values)
        async with self._deps.database.connection() as connection:
            return bool((await connection.execute(change)).rowcount)

    def _undelivered(self, key: str) -> ColumnElement[bool]:
        return self._task(key) & ~tasks.c.delivered

    def _task(self, key: str) -> ColumnElement[bool]:
        return has_key(self._submission.caller.account_id, key)


def _request_name(caller: Caller, request_id: str) -> str:
    """Only the API key that made a request can cancel it."""
    return sha256(f"{caller.key_id} {request_id}".encode()).hexdigest()


def _should_keep_running(state: TaskState) -> bool:
    """A question that gets no reply is free. Effects that have begun must not be ordered again."""
    return state.status == "input_required" or any(step.exposed for step in state.steps)


def _already_ordered(reason: str, task_id: str) -> Conflict:
    return Conflict(
        f"{reason}, and an identical request has had the task {task_id}. Nothing more was run or "
        f"charged. If that answer was lost, get it at /v1/tasks/{task_id}. If you want a second "
        "task, send the request again. An idempotency key with each request avoids this."
    )


def _gone() -> NoReturn:
    raise Conflict("The client gave this request up.")
