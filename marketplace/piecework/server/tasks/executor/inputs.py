"""The values that a step is given, gathered from the task's input and earlier steps."""

from typing import Any

from msgspec.structs import replace

from piecework.server.files.locker import Locker
from piecework.server.load.checker import Requester
from piecework.server.load.pacing import pace
from piecework.server.market.dictionary import Dictionary, refusal_of
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.shared_values import LEAST_SHARED_BYTES, Origin, SharedValue
from piecework.server.tasks.state import Fields, Source, StepState
from piecework.server.tasks.views import output_of, runs_of
from piecework_schemas.errors import InvalidInput
from piecework_schemas.manifests import Capability
from piecework_schemas.workflows import INPUT, ITEM


def value_at(task: LiveTask, source: Source) -> Any:
    """None where there is no such value."""
    if source.step == INPUT:
        return task.order.request.input.get(source.field or "")
    output = output_of(task.step_named(source.step), task.state, task.outputs)
    return output.get(source.field or "")


async def check_bound_values(task: LiveTask, step: StepState, dictionary: Dictionary) -> None:
    """Raises `InvalidInput` for a value that was bound to a field whose schema it does not fit.

    A value is checked against a field once, however many steps bind it.
    """
    bound = [
        (dictionary[name].name, shared)
        for name, source in step.plan.sources.items()
        if not _was_checked_as(name, source, task) and (shared := _shared_at(task, step, source))
    ]
    if not bound:
        return
    async with task.checking:
        if not any(shared.misfits.get(field) for field, shared in bound):
            new = [(field, shared) for field, shared in bound if field not in shared.misfits]
            await _check(new, task, dictionary, where=step.shown.name)
    for field, shared in bound:
        if misfit := shared.misfits.get(field):
            raise refusal_of(misfit, step.shown.name, field)
    await pace()


async def _check(
    bound: list[tuple[str, SharedValue]], task: LiveTask, dictionary: Dictionary, where: str
) -> None:
    who = Requester(task.order.account_id, is_accepted=True)
    misfit = await dictionary.first_misfit([(field, each.value) for field, each in bound], who)
    if not misfit:
        for field, shared in bound:
            shared.misfits[field] = None
    elif misfit.cause == "too_costly" and len(bound) > 1:
        raise refusal_of(misfit, where, "")
    else:
        field, shared = bound[misfit.index]
        shared.misfits[field] = misfit


def input_of(task: LiveTask, step: StepState, dictionary: Dictionary) -> Fields:
    """Its values are the very objects that other steps are given, so nothing may change them."""
    gathered: Fields = {}
    for name, source in step.plan.sources.items():
        if (value := _value_for(task, step, source)) is not None:
            # The field may have been deprecated in favour of another since the task was planned.
            gathered[dictionary[name].name] = value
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


def _value_for(task: LiveTask, step: StepState, source: Source) -> Any:
    if source.step == INPUT and _is_short(value := value_at(task, source)):
        return value
    return shared.value if (shared := _shared_at(task, step, source)) else None


def _is_short(value: object) -> bool:
    """Whether it is plainly not worth sharing."""
    if isinstance(value, str):
        return len(value) < LEAST_SHARED_BYTES
    return not isinstance(value, list | dict)


def _shared_at(task: LiveTask, step: StepState, source: Source) -> SharedValue | None:
    if source.step != ITEM:
        origin = _origin_of(task, source)
    elif step.plan.for_each and step.item is not None:
        origin = replace(_origin_of(task, step.plan.for_each), item=step.item, key=source.field)
    else:
        return None
    if shared := task.shared.by_origin.get(origin):
        return shared
    value = _item_at(task, step, source) if source.step == ITEM else value_at(task, source)
    return None if value is None else task.shared.add(origin, value)


def _origin_of(task: LiveTask, source: Source) -> Origin:
    if source.step == INPUT:
        return Origin(source.field or "")
    giver = task.step_named(source.step)
    if giver.is_group:
        return Origin(source.field or "", tuple(run.shown.id for run in runs_of(giver, task.state)))
    return Origin(source.field or "", giver.shown.id)


def _item_at(task: LiveTask, step: StepState, source: Source) -> Any:
    if step.plan.for_each is None or step.item is None:
        return None
    item = value_at(task, step.plan.for_each)[step.item]
    if source.field is None:
        return item
    return item.get(source.field) if isinstance(item, dict) else None
