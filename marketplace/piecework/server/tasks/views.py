"""Read-only views of a task's state and results.

These are the `Task` that a customer sees, which results are final, and bounded excerpts of values
for the judge and for notes.
"""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Protocol

from msgspec.structs import replace

from piecework.rules.attempt_results import printable
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.tasks.state import PAID, Fields, PlannedStep, Source, StepState, TaskState
from piecework_schemas import wire
from piecework_schemas.tasks import Task

GAP = " [...] "


class TaskHeader(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def trace_id(self) -> str: ...
    @property
    def created_at(self) -> datetime: ...
    @property
    def metadata(self) -> dict[str, str] | None: ...


def task_view(order: TaskHeader, state: TaskState, outputs: dict[str, Fields]) -> Task:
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
        metadata=order.metadata or {},
        created_at=order.created_at,
        finished_at=state.finished_at,
        erased_at=state.erased_at,
    )


def paid_for(state: TaskState, outputs: dict[str, Fields]) -> dict[str, Fields]:
    """The outputs that `state` shows as paid. Any that were verified later are left out."""
    paid = {step.shown.id for step in state.steps if step.shown.status in PAID}
    return {id: output for id, output in outputs.items() if id in paid}


def all_output(state: TaskState, outputs: dict[str, Fields]) -> Fields:
    """The outputs of all steps, merged. If two steps give the same field, the later one wins."""
    merged: Fields = {}
    for step in state.steps:
        if step.item is None and not step.is_second:
            merged |= output_of(step, state, outputs)
    return merged


def output_of(step: StepState, state: TaskState, outputs: dict[str, Fields]) -> Fields:
    """A step's output. For a group, each field is a list, with null for an item that lacks it."""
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


def is_final(
    name: str, outputs: Collection[str], steps: Iterable[PlannedStep], wanted: Iterable[str]
) -> bool:
    """Whether the customer wanted one of the step's outputs, or no other step uses any of them."""
    if any(field in outputs for field in wanted):
        return True
    return not any(_takes_from(other, name) for other in steps)


def is_money(name: str, dictionary: Dictionary) -> bool:
    entry = dictionary.find(name)
    return entry is not None and entry.field.unit == "currency"


def _takes_from(plan: PlannedStep, name: str) -> bool:
    tested = Source.parse(plan.when.field) if plan.when else None
    sources = (*plan.sources.values(), plan.for_each, tested)
    return any(source and source.step == name for source in sources)


def excerpts(fields: Fields, most_chars: int) -> dict[str, str]:
    """Each value as text. Short ones stay whole, and long ones share the remaining characters."""
    texts = {name: _text(value) for name, value in fields.items()}
    for done, name in enumerate(sorted(texts, key=lambda name: len(texts[name]))):
        texts[name] = excerpt(texts[name], most_chars // (len(texts) - done))
        most_chars -= len(texts[name])
    return texts


def excerpt(text: str, most_chars: int) -> str:
    """The start and the end of a long text. The end shows whether the text was cut off."""
    if len(text) > most_chars:
        tail = most_chars // 4
        text = text[: max(0, most_chars - tail - len(GAP))] + GAP + text[len(text) - tail :]
    return printable(text, most_chars)


def _text(value: object) -> str:
    return value if isinstance(value, str) else wire.encode(value).decode()
