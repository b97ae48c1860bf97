"""A stored task as its customer sees it."""

from datetime import datetime
from typing import Protocol

from msgspec.structs import replace

from piecework.server.tasks.state import Fields, StepState, TaskState
from piecework.server.tasks.transitions import PAID
from piecework_schemas.tasks import Task


class Heading(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def trace_id(self) -> str: ...
    @property
    def created_at(self) -> datetime: ...


def task_view(order: Heading, state: TaskState, outputs: dict[str, Fields]) -> Task:
    """`outputs` has the verified results, by step id."""
    steps = [step.shown for step in state.steps]
    if len(steps) > 1:
        steps = [replace(step, output=outputs.get(step.id)) for step in steps]
    return Task(
        id=order.id,
        status=state.status,
        output=all_output(state, outputs),
        error=state.error,
        charge=state.charge(),
        ceiling=state.ceiling,
        steps=steps,
        questions=[step.question for step in state.steps if step.question],
        trace_id=order.trace_id,
        created_at=order.created_at,
        finished_at=state.finished_at,
        erased_at=state.erased_at,
    )


def paid_for(state: TaskState, outputs: dict[str, Fields]) -> dict[str, Fields]:
    """The outputs as of `state`, leaving out any that came later."""
    paid = {step.shown.id for step in state.steps if step.shown.status in PAID}
    return {id: output for id, output in outputs.items() if id in paid}


def all_output(state: TaskState, outputs: dict[str, Fields]) -> Fields:
    """Where two steps give the same field, the later one's stands."""
    merged: Fields = {}
    for step in state.steps:
        if step.item is None:
            merged |= output_of(step, state, outputs)
    return merged


def output_of(step: StepState, state: TaskState, outputs: dict[str, Fields]) -> Fields:
    """A group's fields are lists, with a null for each item that gave none."""
    if not step.is_group:
        return outputs.get(step.shown.id, {})
    results = [outputs.get(run.shown.id, {}) for run in runs_of(step, state)]
    names = dict.fromkeys(name for result in results for name in result)
    if not results and step.shown.status == "completed":
        names = dict.fromkeys(step.plan.gives)
    return {name: [result.get(name) for result in results] for name in names}


def runs_of(group: StepState, state: TaskState) -> list[StepState]:
    return [
        step for step in state.steps if step.item is not None and step.plan.name == group.plan.name
    ]
