"""The values that are written into a workflow's steps.

Planning adds them to the task's input, as `STEP.FIELD`. They are stored only there.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from piecework.server.tasks.planner.graphs import with_ids
from piecework_schemas.requests import TaskRequest
from piecework_schemas.workflows import Workflow, WorkflowStep


def steps_of(request: TaskRequest) -> tuple[WorkflowStep, ...]:
    written = request.workflow or ()
    return written.steps if isinstance(written, Workflow) else written


def as_stored(planned: TaskRequest) -> TaskRequest:
    if not any(step.input for step in steps_of(planned)):
        return planned
    return _with_steps(planned, [replace(step, input={}) for step in steps_of(planned)])


def as_asked(stored: TaskRequest) -> TaskRequest:
    """In a form that can be posted again."""
    steps = [
        replace(step, input=step.input or _written_in(name, stored))
        for name, step in with_ids(steps_of(stored), taken=()).items()
    ]
    asked = replace(stored, input={k: v for k, v in stored.input.items() if "." not in k})
    return _with_steps(asked, steps) if steps else asked


def _written_in(step: str, stored: TaskRequest) -> dict[str, object]:
    prefix = f"{step}."
    return {k.removeprefix(prefix): v for k, v in stored.input.items() if k.startswith(prefix)}


def _with_steps(request: TaskRequest, steps: Sequence[WorkflowStep]) -> TaskRequest:
    is_wrapped = isinstance(request.workflow, Workflow)
    return replace(request, workflow=Workflow(tuple(steps)) if is_wrapped else tuple(steps))
