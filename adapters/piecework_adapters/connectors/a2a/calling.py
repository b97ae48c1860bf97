"""The A2A client: fetches an agent's card, sends it a message, and follows or cancels its task."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from typing import Any

import httpx
import msgspec
from a2a.client.transports.base import ClientTransport
from a2a.client.transports.jsonrpc import JsonRpcTransport
from a2a.client.transports.rest import RestTransport
from a2a.compat.v0_3.jsonrpc_transport import CompatJsonRpcTransport
from a2a.compat.v0_3.rest_transport import CompatRestTransport
from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    SendMessageConfiguration,
    SendMessageRequest,
    SendMessageResponse,
    Task,
    TaskState,
)
from a2a.utils import errors
from a2a.utils.errors import A2AError, MethodNotFoundError, VersionNotSupportedError
from msgspec.structs import replace

from piecework_adapters.connectors import blame
from piecework_adapters.connectors.a2a.messages import AnswerReader, ids_in, message_for
from piecework_adapters.connectors.a2a.reading import WELL_KNOWN, base_of, is_card
from piecework_adapters.connectors.a2a.repairs import Repairer
from piecework_adapters.connectors.a2a.updates import UNDER_WAY, TaskUpdates
from piecework_adapters.connectors.agents import Source
from piecework_adapters.connectors.calls import HANDED_OVER, Access, Call
from piecework_adapters.connectors.documents import document_in, download
from piecework_adapters.connectors.http_responses import endpoint_failure
from piecework_adapters.connectors.parts import ANSWER_BYTES
from piecework_adapters.gateways.a2a.data_parts import is_too_large
from piecework_adapters.net.outbound import AnswerTooLarge, Broken, Unreachable
from piecework_adapters.net.sdk_transport import GuardedTransport, client_over
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.messages import INVALID_INPUT, Failure, Result
from piecework_schemas.runtimes import A2aRuntime, Protocol

_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 1.0
_FAILED_POLLS_IN_A_ROW = 5
_CANCEL_SECONDS = 2
#: A task whose events have more data than this is polled instead, where its values are counted.
_STREAMED_DATA_BYTES = 512 * limits.KIB
#: Some servers of 0.3 need this list, and some look in it for a mode of theirs by its exact name.
_OUTPUT_MODES = (
    *("text/plain", "text", "text/markdown", "text/html", "text/csv", "application/json"),
    *("application/pdf", "image/png", "image/jpeg", "*/*"),
)
_NO_STREAMS = (MethodNotFoundError, VersionNotSupportedError, errors.UnsupportedOperationError)
_TOO_MANY_VALUES = (
    f"The agent's answer has over {limits.A2A_VALUES:,} JSON values. "
    "It can send larger data as JSON in a text part."
)
_TRANSPORTS = {
    ("jsonrpc", "1.0"): JsonRpcTransport,
    ("jsonrpc", "0.3"): CompatJsonRpcTransport,
    ("rest", "1.0"): RestTransport,
    ("rest", "0.3"): CompatRestTransport,
}
_BAD_INPUT = (errors.InvalidParamsError, errors.ContentTypeNotSupportedError)
_NOT_BEGUN = (errors.InvalidRequestError, errors.VersionNotSupportedError, *_BAD_INPUT)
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
    except errors.A2AError as error:
        try:
            return _failure(error, connection, call.assignment.input)
        finally:
            await connection.cancel()
    except Unreachable:
        # The SDK wraps its own faults, so this is from fetching a file after the agent has worked.
        raise Broken("A file of the agent's could not be fetched.") from None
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
    """The connection to one A2A agent, and the task in progress on it.

    Its methods raise the SDK's `A2AError`. The underlying fault and the HTTP status are then in
    `guard`.
    """

    def __init__(self, runtime: A2aRuntime, access: Access, seconds: float) -> None:
        headers = access.keyed_headers(runtime.key_header)
        self.guard = GuardedTransport(access.outbound, headers, seconds, ANSWER_BYTES)
        #: Set once the agent is known to have a task.
        self.task_id = ""
        self._runtime = runtime
        self._tenant = runtime.tenant or ""
        self._is_sending = False
        self._speak(runtime.protocol)

    async def send(self, message: Message) -> SendMessageResponse:
        """Sends a message, in the other protocol version if the agent refuses this one.

        A new task is not waited for, because its id is needed in order to cancel it. A reply is
        waited for, because otherwise the task might come back still showing the old question.
        """
        self.task_id = message.task_id
        try:
            return await self._transport.send_message(self._request(message))
        except (MethodNotFoundError, VersionNotSupportedError):
            self._speak("0.3" if self._runtime.protocol == "1.0" else "1.0")
            return await self._transport.send_message(self._request(message))

    def _request(self, message: Message, *, is_streamed: bool = False) -> SendMessageRequest:
        self._is_sending = True
        configuration = SendMessageConfiguration(
            return_immediately=not (message.task_id or is_streamed),
            accepted_output_modes=_OUTPUT_MODES if self._protocol == "0.3" else (),
        )
        return SendMessageRequest(tenant=self._tenant, message=message, configuration=configuration)

    async def _get(self) -> Task:
        self._is_sending = False
        return await self._transport.get_task(GetTaskRequest(tenant=self._tenant, id=self.task_id))

    async def stream(self, message: Message, updates: TaskUpdates) -> SendMessageResponse:
        """Sends a new task, and follows its events. If they break off, the task can be polled."""
        request = self._request(message, is_streamed=True)
        try:
            async with aclosing(self._transport.send_message_streaming(request)) as events:
                async for event in events:
                    if event.HasField("message") and not self.task_id:
                        return SendMessageResponse(message=event.message)
                    updates.apply(event)
                    self.task_id = updates.task.id
                    if updates.data_bytes > _STREAMED_DATA_BYTES:
                        return SendMessageResponse(task=Task(id=self.task_id))
                    if updates.task.status.state not in UNDER_WAY:
                        break
                    await asyncio.sleep(0)
        except A2AError as error:
            if not self.task_id and (isinstance(error, _NO_STREAMS) or self.guard.status == 404):
                return await self.send(message)
            if not self.task_id:
                raise
        return SendMessageResponse(task=await self._with_stored_answer(updates.task))

    async def _with_stored_answer(self, task: Task) -> Task:
        """Some servers stream only a task's states, and keep its answer for whoever asks."""
        state = task.status.state
        if self.task_id and state not in UNDER_WAY and not task.artifacts:
            with suppress(A2AError):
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
            except A2AError:
                failures += 1
                is_hopeless = isinstance(self.guard.fault, AnswerTooLarge)
                if is_hopeless or failures == _FAILED_POLLS_IN_A_ROW:
                    raise
        return task

    async def cancel(self) -> None:
        """Asks the agent to cancel its task, and ignores any error."""
        if self.task_id:
            request = CancelTaskRequest(tenant=self._tenant, id=self.task_id)
            self.guard.timeout_seconds, self._is_sending = _CANCEL_SECONDS, False
            with suppress(Exception):
                await self._transport.cancel_task(request)

    def _speak(self, protocol: Protocol) -> None:
        client: httpx.AsyncClient = client_over(self.guard, httpx)
        client.headers["A2A-Version"] = protocol
        client.event_hooks["response"].append(self._prepare)
        kind = _TRANSPORTS[self._runtime.binding, protocol]
        self._protocol = protocol
        self._transport: ClientTransport = kind(client, AgentCard(), self._runtime.url or "")

    async def _prepare(self, response: httpx.Response) -> None:
        """Checks and repairs an answer as the SDK reads it."""
        is_older, is_rpc = self._protocol == "0.3", self._runtime.binding == "jsonrpc"
        repairer = Repairer(is_older=is_older, has_envelope=is_rpc, is_wrapped=self._is_sending)
        is_repaired = response.is_success and (is_rpc or not is_older)
        if "text/event-stream" in response.headers.get("content-type", "").lower():
            events = _small_events(response.stream, self.guard)
            chunks = repairer.events(events) if is_repaired else events
        else:
            chunks = _small_body(
                response.stream, self.guard, repairer.body if is_repaired else bytes
            )
        response.stream = _Rewritten(response.stream, chunks)


class _Rewritten(httpx.AsyncByteStream):
    def __init__(self, body: Any, chunks: AsyncIterator[bytes]) -> None:
        self._body = body
        self._chunks = chunks

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._chunks

    async def aclose(self) -> None:
        await self._body.aclose()


async def _small_body(
    chunks: Any, guard: GuardedTransport, repair: Callable[[bytes], bytes]
) -> AsyncIterator[bytes]:
    """Refuses huge answers. The SDK blocks the event loop for a second per 100,000 values."""
    body = b"".join([chunk async for chunk in chunks])
    if body.count(b",") >= limits.A2A_VALUES and await asyncio.to_thread(
        _has_too_many_values, body
    ):
        raise httpx.TransportError(guard.note(AnswerTooLarge(_TOO_MANY_VALUES)))
    yield repair(body)


async def _small_events(chunks: Any, guard: GuardedTransport) -> AsyncIterator[bytes]:
    """Breaks a stream off at an event that may have too many values."""
    commas = 0
    async for chunk in chunks:
        if (commas := commas + chunk.count(b",")) >= limits.A2A_VALUES:
            raise httpx.TransportError(guard.note(AnswerTooLarge(_TOO_MANY_VALUES)))
        if b"\n\n" in chunk or b"\n\r\n" in chunk:
            commas = chunk.count(b",")
        yield chunk


def _has_too_many_values(body: bytes) -> bool:
    try:
        return is_too_large(msgspec.json.decode(body), outer_levels=limits.NESTING_DEPTH)
    except (ValueError, RecursionError):
        return True


async def _converse(connection: _AgentConnection, runtime: A2aRuntime, call: Call) -> Result:
    capability, answers = call.assignment.capability, AnswerReader(runtime, call)
    message = await message_for(call, runtime.skills.get(capability, capability))
    updates = TaskUpdates(call)
    if runtime.streaming and not message.task_id:
        answer = await connection.stream(message, updates)
    else:
        answer = await connection.send(message)
    if answer.HasField("message"):
        return await answers.of_message(answer.message)
    if not answer.task.id:
        return _NOT_A2A
    task = await connection.poll(answer.task, updates)
    if task.status.state == TaskState.TASK_STATE_AUTH_REQUIRED:
        await connection.cancel()
    return updates.conclude(await answers.of_task(task))


def _failure(error: errors.A2AError, connection: _AgentConnection, input: Any) -> Failure:
    """Turns an SDK error into a failure. An error from the guarded transport is raised instead."""
    fault, status = connection.guard.fault, connection.guard.status or 0
    if isinstance(fault, Unreachable) and connection.task_id:
        raise Broken("The agent stopped answering during its task.") from None
    if fault:
        raise fault from None
    is_coded = type(error) in errors.JSON_RPC_ERROR_CODE_MAP
    if status >= 300 and (not is_coded or isinstance(error, errors.MethodNotFoundError)):
        failure = endpoint_failure(status)
    elif blame.cause_of(error.message, input):
        failure = blame.failure(error.message, input, "a2a_error")
        failure.nothing_done |= isinstance(error, _NOT_BEGUN)
    else:
        failure = Failure(
            code=INVALID_INPUT if isinstance(error, _BAD_INPUT) else "a2a_error",
            message=error.message,
            retryable=isinstance(error, errors.InternalError),
            nothing_done=isinstance(error, _NOT_BEGUN),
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
