"""The values that a step is given, gathered from the task's input and earlier steps."""

from typing import Any

from piecework.server.files.locker import Locker
from piecework.server.market.dictionary import Dictionary
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, Source, StepState
from piecework.server.tasks.views import output_of
from piecework_schemas.errors import InvalidInput
from piecework_schemas.manifests import Capability
from piecework_schemas.workflows import INPUT, ITEM


def value_at(task: LiveTask, source: Source) -> Any:
    """None where there is no such value."""
    if source.step == INPUT:
        return task.order.request.input.get(source.field or "")
    output = output_of(task.step_named(source.step), task.state, task.outputs)
    return output.get(source.field or "")


def input_of(task: LiveTask, step: StepState, dictionary: Dictionary) -> Fields:
    """Raises `InvalidInput` for a value that was bound to a field whose schema it does not fit."""
    gathered: Fields = {}
    rebound: Fields = {}
    for name, source in step.plan.sources.items():
        value = _item_at(task, step, source) if source.step == ITEM else value_at(task, source)
        if value is not None:
            # The field may have been deprecated in favour of another since the task was planned.
            field = dictionary[name].name
            (gathered if _was_checked_as(name, source, task) else rebound)[field] = value
    if rebound:
        gathered |= dictionary.check_input(rebound, where=step.shown.name)
    for reply in step.replies:
        gathered |= reply.input
    return dictionary.with_former_names(gathered)


def require_fit(
    input: Fields, task: LiveTask, step: StepState, capability: Capability, locker: Locker
) -> None:
    """An input that the agent could not work with must fail the step before it is sent."""
    for name in capability.inputs:
        if name not in input:
            raise InvalidInput(f'"{name}" is needed, and {step.plan.sources.get(name)} is absent.')
    if files := set(locker.named_in(input)):
        replies = (reply.input for reply in step.replies)
        for known in (task.order.request.input, *task.outputs.values(), *replies):
            files.difference_update(locker.named_in(known))
        if files:
            raise InvalidInput("A file field may be bound only to a field that holds files.")


def _was_checked_as(name: str, source: Source, task: LiveTask) -> bool:
    if source.field != name or source.step == ITEM:
        return False
    return source.step == INPUT or not task.step_named(source.step).is_group


def _item_at(task: LiveTask, step: StepState, source: Source) -> Any:
    if step.plan.for_each is None or step.item is None:
        return None
    item = value_at(task, step.plan.for_each)[step.item]
    if source.field is None:
        return item
    return item.get(source.field) if isinstance(item, dict) else None
