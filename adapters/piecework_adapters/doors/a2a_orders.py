"""What an A2A message does: it orders a task, or answers a task's question."""

from a2a.types import SendMessageRequest
from a2a.utils.errors import PushNotificationNotSupportedError, UnsupportedOperationError

from piecework_adapters.doors.a2a_messages import contents_of, digest_of, metadata_of, skill_for
from piecework_adapters.doors.counter import Counter, Sending, Threaded
from piecework_adapters.doors.inputs import input_for, with_files
from piecework_adapters.doors.offerings import Listed, Side
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.requests import Reply

#: How long a client that has hung up has to send the same message again.
_RESEND_SECONDS = 2


async def take(
    request: SendMessageRequest, listing: Listed, counter: Counter, wait_seconds: float
) -> Threaded:
    if request.configuration.HasField("task_push_notification_config"):
        raise PushNotificationNotSupportedError
    act = _reply if request.message.task_id else _order
    return await act(request, listing, counter, wait_seconds)


def checked_context(context: str) -> str:
    if len(context) > limits.CONTEXT_CHARS or not context.isprintable():
        raise InvalidRequest(
            f"contextId must be one line of at most {limits.CONTEXT_CHARS} characters."
        )
    return context


async def _order(
    request: SendMessageRequest, listing: Listed, counter: Counter, wait_seconds: float
) -> Threaded:
    message, metadata, options = request.message, metadata_of(request), counter.options
    digest = digest_of(message, own_key := options.key_in(metadata))
    # A replay must get the same context, so a new one is made from the message.
    context = checked_context(message.context_id) or f"context_{digest[:32]}"
    contents = contents_of(message, counter.origin)
    offering = skill_for(listing, metadata, contents, counter.files)
    input = await input_for(offering, contents, counter.files)
    fixed = {"agent": listing.name, "conversation": context}
    if any(metadata.get(name) not in (None, value) for name, value in fixed.items()):
        raise InvalidRequest(
            "In A2A the agent is the listing at this address, and the conversation is the "
            "contextId. Leave agent and conversation out of the metadata."
        )
    asked = options.call(offering.id, input, metadata | fixed)
    key = counter.threads.key(listing.name, context, digest)
    how = key if own_key else Sending(key=key, patience_seconds=_RESEND_SECONDS)
    return Threaded(await counter.submit(asked, how, wait_seconds), context)


async def _reply(
    request: SendMessageRequest, listing: Listed, counter: Counter, wait_seconds: float
) -> Threaded:
    message = request.message
    context = await counter.threads.context_of(listing.name, message.task_id)
    if message.context_id not in ("", context):
        raise InvalidRequest("contextId is not that of the task. Leave it out.")
    if not (task := await counter.task(message.task_id, 0)).questions:
        raise UnsupportedOperationError(
            f"The task is {task.status}, and asks nothing. Leave taskId out to begin another."
        )
    contents = contents_of(message, counter.origin)
    asked = Side(counter.display.fields(task.questions[0].fields))
    input = await with_files(asked, contents, counter.files)
    question = metadata_of(request).get("question_id")
    reply = wire.convert({"message": contents.text, "input": input, "question": question}, Reply)
    return Threaded(await counter.reply(task.id, reply, wait_seconds), context)
