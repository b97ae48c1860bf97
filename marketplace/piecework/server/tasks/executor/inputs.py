"""The values that a step is given, gathered from the task's input and earlier steps."""

from typing import Any

from piecework.server.market.dictionary import Dictionary
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, Source, StepState
from piecework.server.tasks.views import output_of, runs_of
from piecework_schemas.workflows import INPUT, ITEM


def value_at(task: LiveTask, source: Source) -> Any:
    """None where there is no such value."""
    if source.step == INPUT:
        return task.order.request.input.get(source.field or "")
    step = task.step_named(source.step)
    if step.is_group and step.shown.status == "completed" and not runs_of(step, task.state):
        return []
    return output_of(step, task.state, task.outputs).get(source.field or "")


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
