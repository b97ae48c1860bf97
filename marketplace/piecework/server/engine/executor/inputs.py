"""What an agent is given: its input values, its conversation state, and its grant.

Input values come from the task's input and from the results of earlier steps.
"""

from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace

from piecework.rules.dictionary import refusal_of
from piecework.server.admission.checker import Requester
from piecework.server.dictionary.dictionary import Dictionary, FieldEntry
from piecework.server.engine.dispatch.delivery import DeliveryOptions
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.files.access import FileAccess
from piecework.server.files.file_store import FileStore
from piecework.server.files.uploads import Upload
from piecework.server.pacing import pace
from piecework.server.tasks.grants import Grant
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.shared_values import LEAST_SHARED_BYTES, Origin, SharedValue
from piecework.server.tasks.state import Fields, Source, StepState
from piecework.server.tasks.views import output_of, runs_of
from piecework_adapters.connectors.calls import Attachment, require_small, sanitized
from piecework_routing.offers import Offer
from piecework_schemas.errors import InvalidInput
from piecework_schemas.messages import Assignment, Success
from piecework_schemas.workflows import INPUT, ITEM


def value_at(task: LiveTask, source: Source) -> Any:
    """Return None if there is no such value."""
    if source.step == INPUT:
        return task.order.request.input.get(source.field or "")
    output = output_of(task.step_named(source.step), task.state, task.outputs)
    return output.get(source.field or "")


async def checked_input(
    task: LiveTask, step: StepState, offer: Offer, deps: ExecutorDeps
) -> Fields:
    """The step's input. Raises `InvalidInput` if this agent could not work with it."""
    capability, fields = offer.capability, deps.dictionary.for_capability(offer.capability)
    # Where a name can have two meanings, no value is known to fit by its name alone.
    has_own_fields = any(version.own_fields for version in task.versions.values())
    bound = [
        (entry, shared)
        for name, source in step.plan.sources.items()
        if has_own_fields or not _was_checked_as(name, source, task)
        if (entry := fields.find(name)) and (shared := _shared_at(task, step, source))
        if not has_own_fields or entry.name in capability.all_inputs
    ]
    if bound:
        await _check_bound_values(bound, task, fields, where=step.shown.name)
    input = input_of(task, step, fields)
    for name in capability.inputs:
        if input.get(name) is None and not (name in input and name in capability.nullable_inputs):
            raise InvalidInput(f'"{name}" is needed, and {step.plan.sources.get(name)} is absent.')
    if files := deps.file_access.named_in(input, fields):
        if not has_own_fields:
            _require_known(set(files), task, step, deps.file_access)
        if not task.order.probe_for:
            await deps.file_access.require_owned(task.order.account_id, files)
    return input


async def _check_bound_values(
    bound: list[tuple[FieldEntry, SharedValue]], task: LiveTask, fields: Dictionary, where: str
) -> None:
    """A value is checked against a field once, however many steps bind it."""
    async with task.checking:
        if not any(shared.misfits.get(field) for field, shared in bound):
            new = [(field, shared) for field, shared in bound if field not in shared.misfits]
            await _check(new, task, fields, where)
    for field, shared in bound:
        if misfit := shared.misfits.get(field):
            raise refusal_of(misfit, where, field.name)
        field.require_no_address(shared.value, where)
    await pace()


async def _check(
    bound: list[tuple[FieldEntry, SharedValue]], task: LiveTask, fields: Dictionary, where: str
) -> None:
    who = Requester(task.order.account_id, is_accepted=True)
    misfit = await fields.first_misfit([(field.name, each.value) for field, each in bound], who)
    if not misfit:
        for field, shared in bound:
            shared.misfits[field] = None
    elif misfit.cause == "too_costly" and len(bound) > 1:
        raise refusal_of(misfit, where, "")
    else:
        field, shared = bound[misfit.index]
        shared.misfits[field] = misfit


def input_of(task: LiveTask, step: StepState, fields: Dictionary) -> Fields:
    """The step's input. Other steps are given the same objects, so they must not be changed."""
    gathered: Fields = {}
    for name, source in step.plan.sources.items():
        # The field may have been deprecated in favour of another since the task was planned.
        if entry := fields.find(name):
            value = _value_for(task, step, source)
            # The planner keeps a null only where it is a value.
            is_given = source.step == INPUT and source.field in task.order.request.input
            if value is not None or is_given:
                gathered[entry.name] = value
    for reply in step.replies:
        gathered |= reply.input
    return fields.with_former_names(gathered)


def _require_known(files: set[str], task: LiveTask, step: StepState, access: FileAccess) -> None:
    replies = (reply.input for reply in step.replies)
    for known in (task.order.request.input, *task.outputs.values(), *replies):
        files.difference_update(access.named_in(known))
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
    """Whether a value is clearly too small to be worth sharing."""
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
    producer = task.step_named(source.step)
    if producer.is_group:
        runs = runs_of(producer, task.state)
        return Origin(source.field or "", tuple(run.shown.id for run in runs))
    return Origin(source.field or "", producer.shown.id)


def _item_at(task: LiveTask, step: StepState, source: Source) -> Any:
    if step.plan.for_each is None or step.item is None:
        return None
    item = value_at(task, step.plan.for_each)[step.item]
    if source.field is None:
        return item
    return item.get(source.field) if isinstance(item, dict) else None


class StepFiles:
    """A step's files, which the marketplace reads and stores on behalf of an imported agent."""

    def __init__(self, grant: Grant, store: FileStore) -> None:
        self.given = grant.files
        self.may_store = grant.may_upload
        self._grant = grant
        self._store = store
        self._read_bytes = 0

    async def read(self, file_id: str) -> Attachment:
        file = await self._store.find(self._grant, file_id)
        self._read_bytes += file.size
        require_small(self._read_bytes)
        content = b"".join([piece async for piece in await self._store.read(file, self._grant)])
        return Attachment(file.name, file.media_type, content)

    async def store(self, attachment: Attachment) -> str:
        attachment = sanitized(attachment)
        upload = Upload(
            name=attachment.name,
            media_type=attachment.media_type,
            size=len(attachment.content),
            pieces=_whole(attachment.content),
        )
        return (await self._store.store(self._grant, upload)).id


async def _whole(content: bytes) -> AsyncIterator[bytes]:
    yield content


async def add_context(
    assignment: Assignment,
    options: DeliveryOptions,
    task: LiveTask,
    offer: Offer,
    input: Fields,
    deps: ExecutorDeps,
) -> None:
    """Add the conversation's state, and a grant for the files and notes that the agent may use.

    For an imported agent the marketplace uses the grant itself, through `options.files`.
    """
    order, file_access = task.order, deps.file_access
    if name := order.request.conversation:
        assignment.conversation = name
        assignment.state = await deps.conversations.state(task, name, offer)
    files = file_access.named_in(input, deps.dictionary.for_capability(offer.capability))
    makes_files = file_access.makes_files(offer.capability)
    if files or makes_files or offer.capability.memory:
        grace = timedelta(seconds=deps.settings.capacity_wait_seconds)
        grant = Grant(
            attempt_id=assignment.attempt_id,
            step_id=assignment.step_id,
            task_id=task.id,
            customer_id=order.probe_for or order.account_id,
            seller_id=offer.seller_id,
            listing_id=offer.listing_id,
            files=files,
            may_upload=makes_files,
            may_recall=offer.capability.memory,
            app_id=order.app_id,
            expires_at=assignment.deadline,
        )

        def issue_grant(deadline: datetime) -> str:
            return deps.grants.issue(replace(grant, expires_at=deadline + grace))

        options.issue_grant = issue_grant
        options.files = StepFiles(grant, file_access.file_store)


def store_context(
    success: Success, task: LiveTask, step: StepState, offer: Offer, deps: ExecutorDeps
) -> None:
    """Keep the result's files, state and notes. They are committed together with its charge."""
    output = task.outputs[step.shown.id]
    if files := deps.file_access.named_in(output, deps.dictionary.for_capability(offer.capability)):
        deps.file_access.hand_over(task, files)
    if name := task.order.request.conversation:
        deps.conversations.keep(task, name, offer, success.state)
    # A hirer serves many customers from one account, and a note on one would reach the others.
    if offer.capability.memory and not task.order.parent:
        deps.notes.keep_step(task, step, offer, output, success.remember)
