"""The A2A client: fetches an agent's card, sends it a message, and follows or cancels its task."""

import asyncio
from contextlib import aclosing, suppress
from http import HTTPStatus
from typing import Any

from msgspec.structs import replace

from piecework_adapters.connectors import blame
from piecework_adapters.connectors.a2a.messages import AnswerReader, ids_in, message_for
from piecework_adapters.connectors.a2a.reading import WELL_KNOWN, base_of, is_card
from piecework_adapters.connectors.a2a.transport import Transport
from piecework_adapters.connectors.a2a.updates import TaskUpdates
from piecework_adapters.connectors.agents import Source
from piecework_adapters.connectors.calls import HANDED_OVER, Access, Call
from piecework_adapters.connectors.documents import document_in, download
from piecework_adapters.connectors.http_responses import endpoint_failure
from piecework_adapters.gateways.a2a.protocol import UNDER_WAY, A2aError, Code, Event, Message, Task
from piecework_adapters.net.outbound import AnswerTooLarge, Broken, OutboundError, Unreachable
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.messages import INVALID_INPUT, Failure, Result
from piecework_schemas.runtimes import A2aRuntime

_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 1.0
_FAILED_POLLS_IN_A_ROW = 5
_CANCEL_SECONDS = 2
#: A task whose events have more data than this is polled instead, where its values are counted.
_STREAMED_DATA_BYTES = 512 * limits.KIB
_OTHER_VERSION = (Code.METHOD_NOT_FOUND, Code.VERSION_NOT_SUPPORTED)
_NO_STREAMS = (*_OTHER_VERSION, Code.UNSUPPORTED_OPERATION)
_BAD_INPUT = (Code.INVALID_PARAMS, Code.CONTENT_TYPE_NOT_SUPPORTED)
_NOT_BEGUN = (Code.INVALID_REQUEST, Code.VERSION_NOT_SUPPORTED, *_BAD_INPUT)
_NOT_A2A = Failure("protocol_error", "The agent's answer is not in A2A's format.")


async def describe(access: Access, source: Source) -> Any:
    """Fetches the card. A static file gets the credential only if the agent has the same origin."""
    source_url = source.source_url or ""
    is_the_agents = source.url or base_of(source_url)
    headers, seen = access.keyed_headers(source.key_header) if is_the_agents else {}, set()
    for url in _card_addresses(source_url):
        answer = await download(access, url, headers)
        seen.add(answer.status)
        with suppress(InvalidRequest):
            if is_card(card := await document_in(answer)):
                return card
    if refused := seen & {401, 403}:
        raise InvalidRequest(endpoint_failure(min(refused)).message)
    raise InvalidRequest(f"There is no A2A card at that address, nor at {' or '.join(WELL_KNOWN)}.")


async def call(runtime: A2aRuntime, call: Call) -> Result:
    connection = _AgentConnection(runtime, call.access, call.assignment.timeout_seconds)
    try:
        return await _converse(connection, runtime, call)
    except A2aError as error:
        failure = _failure(error, connection, call.assignment.input)
        await connection.cancel()
        return failure
    except OutboundError as fault:
        await connection.cancel()
        if isinstance(fault, Unreachable) and (connection.task_id or connection.transport.status):
            raise Broken("The agent stopped answering during its task.") from None
        raise
    except asyncio.CancelledError as cancelled:
        if cancelled.args != (HANDED_OVER,):
            await connection.cancel()
        raise


async def abandon(runtime: A2aRuntime, access: Access, continuation: str) -> None:
    """Cancels the task behind a question that will get no reply."""
    connection = _AgentConnection(runtime, access, _CANCEL_SECONDS)
    connection.task_id, _ = ids_in(continuation)
    await connection.cancel()


class _AgentConnection:
    """The connection to one A2A agent, and the task in progress on it."""

    def __init__(self, runtime: A2aRuntime, access: Access, seconds: float) -> None:
        self.transport = Transport(runtime, access, seconds)
        #: Set once the agent is known to have a task.
        self.task_id = ""

    async def send(self, message: Message) -> Event | None:
        """Sends a message, in the other protocol version if the agent refuses this one.

        A new task is not waited for, because its id is needed in order to cancel it. A reply is
        waited for, because otherwise the task might come back still showing the old question.
        """
        self.task_id, transport = message.task_id, self.transport
        try:
            return await transport.send(message, waits=bool(message.task_id))
        except A2aError as error:
            if error.code not in _OTHER_VERSION:
                raise
        transport.is_older = not transport.is_older
        return await transport.send(message, waits=bool(message.task_id))

    async def _get(self) -> Task:
        if not isinstance(task := await self.transport.get(self.task_id), Task):
            raise A2aError(None, _NOT_A2A.message)
        return task

    async def stream(self, message: Message, updates: TaskUpdates) -> Event | None:
        """Sends a new task, and follows its events. If they break off, the task can be polled."""
        try:
            async with aclosing(self.transport.stream(message)) as events:
                async for event in events:
                    if isinstance(event, Message) and not self.task_id:
                        return event
                    updates.apply(event)
                    self.task_id = updates.task.id
                    if self.transport.data_bytes > _STREAMED_DATA_BYTES and self.task_id:
                        return Task(id=self.task_id)
                    if updates.task.status.state not in UNDER_WAY:
                        break
        except (A2aError, OutboundError) as error:
            if not self.task_id and self._has_no_streams(error):
                return await self.send(message)
            if not self.task_id:
                raise
        return await self._with_stored_answer(updates.task)

    def _has_no_streams(self, error: Exception) -> bool:
        is_refused = isinstance(error, A2aError) and error.code in _NO_STREAMS
        return is_refused or self.transport.status == HTTPStatus.NOT_FOUND

    async def _with_stored_answer(self, task: Task) -> Task:
        """Some servers stream only a task's states, and keep its answer for whoever asks."""
        state = task.status.state
        if self.task_id and state not in UNDER_WAY and not task.artifacts:
            with suppress(A2aError, OutboundError):
                stored = await self._get()
                has_more = stored.artifacts or not task.status.message.parts
                return stored if stored.status.state == state and has_more else task
        return task

    async def poll(self, task: Task, updates: TaskUpdates) -> Task:
        """Polls until the task ends or needs input. The caller's deadline bounds the wait."""
        self.task_id, pause_seconds, failures = task.id, _FIRST_PAUSE_SECONDS, 0
        while task.status.state in UNDER_WAY:
            updates.replace(task)
            await asyncio.sleep(pause_seconds)
            pause_seconds = min(pause_seconds * (4 if failures else 1.4), _LONGEST_PAUSE_SECONDS)
            try:
                task, failures = await self._get(), 0
            except (A2aError, OutboundError) as error:
                failures += 1
                if isinstance(error, AnswerTooLarge) or failures == _FAILED_POLLS_IN_A_ROW:
                    raise
        return task

    async def cancel(self) -> None:
        """Asks the agent to cancel its task, and ignores any error."""
        if self.task_id:
            self.transport.timeout_seconds = _CANCEL_SECONDS
            with suppress(Exception):
                await self.transport.cancel(self.task_id)


async def _converse(connection: _AgentConnection, runtime: A2aRuntime, call: Call) -> Result:
    capability, answers = call.assignment.capability, AnswerReader(runtime, call)
    message = await message_for(call, runtime.skills.get(capability, capability))
    updates = TaskUpdates(call)
    if runtime.streaming and not message.task_id:
        answer = await connection.stream(message, updates)
    else:
        answer = await connection.send(message)
    if isinstance(answer, Message):
        return await answers.of_message(answer)
    if not (isinstance(answer, Task) and answer.id):
        return _NOT_A2A
    task = await connection.poll(answer, updates)
    if task.status.state == "auth-required":
        await connection.cancel()
    return updates.conclude(await answers.of_task(task))


def _failure(error: A2aError, connection: _AgentConnection, input: Any) -> Failure:
    status = connection.transport.status
    if status >= 300 and error.code in (None, Code.METHOD_NOT_FOUND):
        failure = endpoint_failure(status)
    elif blame.cause_of(error.message, input):
        failure = blame.failure(error.message, input, "a2a_error")
        failure.nothing_done |= error.code in _NOT_BEGUN
    else:
        failure = Failure(
            code=INVALID_INPUT if error.code in _BAD_INPUT else "a2a_error",
            message=error.message,
            retryable=error.code == Code.INTERNAL_ERROR,
            nothing_done=error.code in _NOT_BEGUN,
        )
    if not connection.task_id:
        return failure
    # The task has begun, and is about to be cancelled, so there is nothing left to try again.
    code = "a2a_error" if failure.code == INVALID_INPUT else failure.code
    return replace(failure, code=code, retryable=False, nothing_done=False)


def _card_addresses(source_url: str) -> list[str]:
    """Where to look for the card, in order. The SDK's own resolver never tries the older path."""
    if (base := base_of(source_url)) is None:
        return [source_url]
    folders = (base.raw_path.rstrip("/"), "")
    paths = [folder + suffix for folder in folders for suffix in WELL_KNOWN]
    below = [str(base.with_path(path, encoded=True, keep_query=True)) for path in paths]
    is_named = source_url.partition("?")[0].endswith(WELL_KNOWN)
    ordered = [source_url, *below[:2]] if is_named else [*below[:2], source_url, *below[2:]]
    return list(dict.fromkeys(ordered))
