"""The legal changes of a task's and a step's status. Nothing else sets either."""

from datetime import datetime

from piecework.server.tasks.state import StepState, TaskState
from piecework_schemas.tasks import FINISHED, Attempt, Event, StepStatus, TaskStatus

_UNDER_WAY: frozenset[TaskStatus] = frozenset(
    {"planning", "executing", "verifying", "input_required"}
)
_NEXT_FOR_TASK: dict[TaskStatus, frozenset[TaskStatus]] = {
    "pending": _UNDER_WAY | FINISHED,
    **dict.fromkeys(_UNDER_WAY, _UNDER_WAY | FINISHED),
}
_NEXT_FOR_STEP: dict[StepStatus, set[StepStatus]] = {
    "pending": {"executing", "skipped", "cancelled", "failed"},
    "executing": {"verifying", "input_required", "completed", "failed", "cancelled"},
    "verifying": {"executing", "completed", "failed"},
    "input_required": {"executing", "failed", "cancelled"},
    "completed": {"rolled_back"},
}

ACTIVE: frozenset[StepStatus] = frozenset({"executing", "verifying", "input_required"})
OPEN: frozenset[StepStatus] = ACTIVE | {"pending"}
PAID: frozenset[StepStatus] = frozenset({"completed", "rolled_back"})


class IllegalTransition(RuntimeError):
    pass


def move_task(state: TaskState, status: TaskStatus, now: datetime) -> None:
    if status == state.status:
        return
    if status not in _NEXT_FOR_TASK.get(state.status, ()):
        raise IllegalTransition(f"a task cannot go from {state.status} to {status}")
    state.status = status
    if status in FINISHED:
        state.finished_at = now
    state.events.append(Event(len(state.events) + 1, "task", now, status))


def move_step(state: TaskState, step: StepState, status: StepStatus, now: datetime) -> None:
    shown = step.shown
    if status == shown.status:
        return
    if status not in _NEXT_FOR_STEP.get(shown.status, ()):
        raise IllegalTransition(f"a step cannot go from {shown.status} to {status}")
    shown.status = status
    if implied := _implied_by_steps(state):
        move_task(state, implied, now)
    state.events.append(Event(len(state.events) + 1, "step", now, status, shown.name, shown.agent))


def add_attempt(state: TaskState, step: StepState, attempt: Attempt, now: datetime) -> None:
    step.shown.attempts.append(attempt)
    number = len(state.events) + 1
    state.events.append(
        Event(number, "attempt", now, attempt.outcome, step.shown.name, attempt.agent)
    )


def _implied_by_steps(state: TaskState) -> TaskStatus | None:
    statuses = {step.shown.status for step in state.steps if not step.is_group}
    if "input_required" in statuses:
        return "input_required"
    if "executing" in statuses:
        return "executing"
    if "verifying" in statuses:
        return "verifying"
    return "executing" if state.status == "input_required" else None
