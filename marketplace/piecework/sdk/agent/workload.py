"""The steps that an instance is working on, and the attempts that wait for them."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product

from piecework.sdk.agent.context import Context, RunState
from piecework.sdk.agent.handlers import CRASHED, Handler, log
from piecework.sdk.agent.hires import PendingHires
from piecework.sdk.agent.http_clients import GrantClient
from piecework.sdk.agent.outbox import Outbox, PendingAttempt, StepKey
from piecework.sdk.agent.updates import RunUpdates, UpdateSender
from piecework.sdk.agent.uploads import LARGE_BYTES
from piecework_schemas import limits, wire
from piecework_schemas.messages import BUSY, Assignment, Failure, Heartbeat, Hired, Update

_REPORTED_FROM_SECONDS = 1.0
_BUSY = Failure(BUSY, "The agent can take no more work now.", retryable=True, nothing_done=True)
_STOPPED = Failure("stopped", "The agent was stopped before it had finished.", retryable=True)
_UNKNOWN = Failure("unknown_capability", "The agent has no such capability.", nothing_done=True)


@dataclass(slots=True)
class _Work:
    """One run of a handler. It outlives its attempts where the handler cannot be stopped."""

    step: StepKey
    handler: Handler
    assignment: Assignment
    context: Context
    attempts: dict[str, PendingAttempt]
    began_at: float
    task: asyncio.Task[None] = field(init=False)
    #: `task.cancelling()` cannot be used: in Python 3.11 a `TaskGroup` that fails leaves it raised.
    is_cancelled: bool = False
    is_in_thread: bool = False
    updates: RunUpdates | None = None

    def cancel(self) -> None:
        """A thread cannot be cancelled. It keeps its slot, and a later attempt may join it."""
        self.is_cancelled = not self.is_in_thread and self.task.cancel()
        if self.is_cancelled:
            self.updates = None


class Workload:
    """Runs each step once, however often and under however many attempts it arrives."""

    def __init__(
        self,
        handlers: Mapping[str, Handler],
        capacity: int,
        outbox: Outbox,
        hires: PendingHires,
        grants: GrantClient,
        updates: UpdateSender,
    ) -> None:
        self.capacity = capacity
        self.result_bytes = limits.RESULT_BYTES
        self._handlers = handlers
        self._outbox = outbox
        self._hires = hires
        self._grants = grants
        self._updates = updates
        self._loop = asyncio.get_running_loop()
        self._works: dict[StepKey, _Work] = {}
        self._waiting: dict[str, tuple[_Work, asyncio.TimerHandle]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    def heartbeat(self) -> Heartbeat:
        abandoned = sum(not work.attempts for work in self._works.values())
        # An attempt whose result is still on its way must not be sent again.
        running = [*self._waiting, *self._outbox.larger_than(LARGE_BYTES)]
        return Heartbeat(max(0, self.capacity - abandoned), running[: 2 * limits.INSTANCE_CAPACITY])

    async def take(self, assignment: Assignment, reply_subject: str) -> None:
        """Start, join, answer or refuse an attempt. Nothing is ever queued."""
        step = StepKey(assignment.step_id, assignment.capability, len(assignment.replies))
        ends_at = self._loop.time() + assignment.timeout_seconds
        attempt = PendingAttempt(assignment.attempt_id, step, reply_subject, ends_at)
        if attempt.id in self._waiting:
            self._works[step].attempts[attempt.id].reply_subject = reply_subject
        elif self._outbox.knows(attempt.id):
            await self._outbox.repeat(attempt.id, reply_subject)
        elif success := self._outbox.success_of(step):
            await self._outbox.deliver([attempt], success)
        elif work := self._works.get(step):
            work.context._use_attempt(assignment)
            self._attach(attempt, work)
            self._hires.wake(step)
            if work.updates:
                self._updates.send_soon(work.updates)
        elif refusal := self._refusal(assignment):
            await self._outbox.refuse(attempt, wire.encode(refusal))
        else:
            self._attach(attempt, self._begin(step, assignment))

    def cancel(self, attempt_id: str) -> None:
        """Give up an attempt, and its handler too unless another attempt waits for it."""
        self._outbox.close(attempt_id)
        if attempt_id in self._waiting:
            work = self._detach(attempt_id)
            if not work.attempts:
                self._loop.call_soon(work.cancel)  # Later, so that the task has begun.

    def receive_hire_result(self, answer: Hired) -> None:
        if waiting := self._waiting.get(answer.attempt):
            self._hires.receive(waiting[0].step, answer)

    async def abandon(self, cleanup_seconds: float) -> None:
        """Fail every attempt, so that it can be retried elsewhere, and let handlers clean up."""
        self.capacity = 0
        attempts = [each for work in self._works.values() for each in work.attempts.values()]
        for attempt in attempts:
            self._detach(attempt.id)
        for task in self._tasks:
            task.cancel()
        await self._outbox.deliver(attempts, wire.encode(_STOPPED))
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=cleanup_seconds)

    def _refusal(self, assignment: Assignment) -> Failure | None:
        if assignment.capability not in self._handlers:
            return _UNKNOWN
        return _BUSY if len(self._works) >= self.capacity else None

    def _begin(self, step: StepKey, assignment: Assignment) -> _Work:
        handler = self._handlers[step.capability]
        attempts: dict[str, PendingAttempt] = {}
        hire = partial(self._hires.order, step, attempts)
        report = partial(self._report, step, attempts)
        context = Context(assignment, handler.capability, hire, self._grants, report)
        work = _Work(step, handler, assignment, context, attempts, self._loop.time())
        self._works[step] = work
        self._start(work)
        return work

    def _report(self, step: StepKey, attempts: dict[str, PendingAttempt], update: Update) -> None:
        """What a run reports after it has ended or been cancelled is dropped."""
        work = self._works.get(step)
        if work and work.attempts is attempts and not work.is_cancelled:
            work.updates = work.updates or RunUpdates(attempts)
            work.updates.add(update)
            self._updates.send_soon(work.updates)

    def _start(self, work: _Work) -> None:
        work.task = self._loop.create_task(self._run(work))
        self._tasks.add(work.task)
        work.task.add_done_callback(self._tasks.discard)

    def _attach(self, attempt: PendingAttempt, work: _Work) -> None:
        work.attempts[attempt.id] = attempt
        timer = self._loop.call_at(attempt.ends_at, self._expire, attempt)
        self._waiting[attempt.id] = (work, timer)

    def _detach(self, attempt_id: str) -> _Work:
        work, timer = self._waiting.pop(attempt_id)
        timer.cancel()
        del work.attempts[attempt_id]
        self._hires.wake(work.step)
        return work

    def _expire(self, attempt: PendingAttempt) -> None:
        log.warning("%s (%s) ran past its deadline", attempt.step.capability, attempt.id)
        self.cancel(attempt.id)

    async def _run(self, work: _Work) -> None:
        try:
            if undone := work.assignment.undoes:
                await self._wait_for_runs(undone)
            work.is_in_thread = not work.handler.is_cancellable
            body, succeeded = await work.handler.answer(
                work.assignment.input, work.context, self.result_bytes
            )
        except asyncio.CancelledError:
            body, succeeded = wire.encode(CRASHED), False
            if not work.task.cancelling():
                log.exception("%s was cancelled from within", work.step.capability)
        if work.attempts and work.is_cancelled and not succeeded:
            # An attempt joined while the handler was being cancelled.
            work.is_cancelled, work.context._run_state = False, RunState(work.assignment)
            self._start(work)
        else:
            await self._finish(work, body, succeeded)

    async def _wait_for_runs(self, step_id: str) -> None:
        """Wait for a step's runs to end. An undo that overtook one would leave its effects."""
        while runs := [
            work.task
            for work in self._works.values()
            if work.step.step_id == step_id and not (work.assignment.undoes or work.task.done())
        ]:
            await asyncio.wait(runs)

    def _remember(self, work: _Work, success: bytes) -> None:
        has_effects = bool(work.handler.capability.effects)
        self._outbox.remember(work.step, success, has_effects=has_effects)
        if undone := work.assignment.undoes:
            for capability, replies in product(
                self._handlers, range(limits.QUESTIONS_PER_STEP + 1)
            ):
                self._outbox.forget(StepKey(undone, capability, replies))

    def _with_seconds(self, success: bytes, seconds: float) -> bytes:
        """If the marketplace restarts during a run, only the agent knows how long it took."""
        ending = b',"seconds":%.3f}' % seconds
        if seconds < _REPORTED_FROM_SECONDS or len(success) + len(ending) > self.result_bytes:
            return success
        return success.removesuffix(b"}") + ending

    async def _finish(self, work: _Work, body: bytes, succeeded: bool) -> None:
        last_updates = work.updates.take(is_last=True) if work.updates else None
        del self._works[work.step]
        if succeeded:
            body = self._with_seconds(body, self._loop.time() - work.began_at)
            self._remember(work, body)
        attempts = list(work.attempts.values())
        for attempt in attempts:
            self._detach(attempt.id)
        if last_updates is not None:
            await self._updates.send(last_updates)
        await self._outbox.deliver(attempts, body)
