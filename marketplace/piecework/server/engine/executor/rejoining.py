"""Rejoining: lets a task's next owner find a step where it runs, and meter it as one run.

The record is saved with the task's other progress, so a quick call never stores it.
"""

from datetime import datetime

from piecework.server.engine.dispatch.delivery import Delivery, DeliveryOptions
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Sending, StepState
from piecework_schemas.messages import Assignment, Success

#: An agent that answers a rejoined step sooner than this may have had the result ready.
_STILL_RUNNING_MS = 1_000
_EARLIER_ATTEMPTS = 10


class SendingRecord:
    """Keeps `step.sending` during one of the step's own attempts."""

    __slots__ = ("_deps", "_earlier", "_is_in_time", "_is_joined", "_is_repeat", "_step", "_task")

    def __init__(
        self, task: LiveTask, step: StepState, deps: ExecutorDeps, *, is_repeat: bool
    ) -> None:
        self._task = task
        self._step = step
        self._deps = deps
        #: Set if the task's last owner had sent the step.
        self._earlier = step.sending
        self._is_in_time = self._is_joined = False
        self._is_repeat = is_repeat

    def watch(self, options: DeliveryOptions) -> None:
        options.earlier, options.on_sent = self._earlier, self._note_sent
        options.on_deferred = self._note_deferral

    def note_hire(self, number: int) -> None:
        if sending := self._step.sending:
            sending.hires = max(sending.hires, number)
            self._task.changes()

    def hires(self, in_this_attempt: int) -> int:
        """An instance does not repeat the hires that the last owner answered."""
        sending = self._step.sending
        return max(in_this_attempt, sending.hires if sending and self._is_joined else 0)

    def elapsed_ms(self, delivery: Delivery) -> int:
        """How long the run took. Time that it may have spent waiting for a restart is left out."""
        elapsed_ms = delivery.elapsed_ms
        if self._earlier and not self._earlier.result_due:
            elapsed_ms = max(elapsed_ms, self._known_ms(self._earlier, delivery))
        if sending := self._step.sending:
            sending.worked_ms, sending.is_timed = elapsed_ms, True
            self._task.changes()
        return elapsed_ms

    def _known_ms(self, earlier: Sending, delivery: Delivery) -> int:
        """How long a run that began before the restart took, as far as that can be told."""
        now, answer = self._deps.clock.now(), delivery.answer
        if isinstance(answer, Success) and answer.seconds is not None:
            return min(round(answer.seconds * 1000), _ms_between(earlier.first_at, now))
        # An endpoint that needs less time than it has had already did not start again.
        is_same_run = self._is_joined or (
            self._is_in_time and not earlier.instance_id and delivery.elapsed_ms < earlier.worked_ms
        )
        if is_same_run and delivery.elapsed_ms >= _STILL_RUNNING_MS:
            return _ms_between(earlier.at, now)
        return earlier.worked_ms

    def _note_sent(self, assignment: Assignment, now: datetime, instance_id: str | None) -> None:
        sending = self._step.sending = Sending((assignment.attempt_id,), now, now, instance_id)
        sending.is_repeat = self._is_repeat
        if earlier := self._earlier:
            sending.attempt_ids = (*earlier.attempt_ids[-_EARLIER_ATTEMPTS:], assignment.attempt_id)
            sending.first_at, sending.worked_ms = earlier.first_at, earlier.worked_ms
            # An instance gives a run up at its attempt's deadline.
            self._is_in_time = (now - earlier.at).total_seconds() < assignment.timeout_seconds
            self._is_joined = (
                self._is_in_time and bool(instance_id) and instance_id == earlier.instance_id
            )
            if self._is_joined:
                sending.at, sending.hires = earlier.at, earlier.hires
        self._task.changes()

    async def _note_deferral(self, due: datetime) -> None:
        """Once this is committed, no later owner sends the step again."""
        if sending := self._step.sending:
            sending.result_due = due
            self._task.changes()
            await self._deps.journal.save(self._task)


def note_handover(task: LiveTask, at: datetime) -> None:
    """Records how long each step had run when its owner let go of the task, or was last alive."""
    for step in task.state.steps:
        if (sending := step.sending) and (sending.result_due or not sending.is_timed):
            sending.worked_ms = max(sending.worked_ms, _ms_between(sending.at, at))
            sending.is_timed = True
            task.changes()


def _ms_between(start: datetime, end: datetime) -> int:
    return max(0, round((end - start).total_seconds() * 1000))
