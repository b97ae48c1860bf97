"""A task's events, as the moments that are worth telling."""

from msgspec import Struct

from piecework.server.tasks.state import TaskState
from piecework_schemas.tasks import FINISHED, Attempt, Event, Step

#: An attempt tells these already.
_IMPLIED = ("verifying", "completed", "input_required")


class Moment(Struct, frozen=True):
    event: Event
    #: Since the task was accepted.
    seconds: float
    detail: str | None


def timeline(state: TaskState) -> list[Moment]:
    steps = {step.shown.name: step.shown for step in state.steps}
    attempts = {name: iter(step.attempts) for name, step in steps.items()}
    moments = []
    for event in filter(_is_told, state.events):
        name = event.step or ""
        attempt = next(attempts[name], None) if event.type == "attempt" else None
        seconds = max(0, (event.at - state.events[0].at).total_seconds())
        moments.append(Moment(event, seconds, _detail(event, steps.get(name), attempt)))
    return moments


def _is_told(event: Event) -> bool:
    if event.type == "task":
        return event.status in ("pending", "planning", *FINISHED)
    if event.status == "executing" and (event.step or "").endswith("]"):
        # The runs of a `for_each` all start with their step.
        return False
    return event.type == "attempt" or event.status not in _IMPLIED


def _detail(event: Event, step: Step | None, attempt: Attempt | None) -> str | None:
    if attempt:
        return attempt.detail
    return step.error.detail if step and step.error and event.status == step.status else None
