"""The line to one A2A agent: its version and binding, and the task that it has in hand."""

import asyncio
from contextlib import suppress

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
from a2a.utils.errors import A2AError, MethodNotFoundError, VersionNotSupportedError

from piecework_adapters.doors.a2a_data import is_too_large
from piecework_adapters.foreign.calls import Access
from piecework_adapters.foreign.parts import ANSWER_BYTES
from piecework_adapters.outbound import AnswerTooLarge
from piecework_adapters.transports.clients import client_over
from piecework_adapters.transports.conduit import Conduit
from piecework_schemas import limits
from piecework_schemas.runtimes.a2a import A2aRuntime, Protocol

_FIRST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 1.0
_FAILED_POLLS_IN_A_ROW = 5
PARTING_SECONDS = 2
_UNDER_WAY = (
    TaskState.TASK_STATE_UNSPECIFIED,
    TaskState.TASK_STATE_SUBMITTED,
    TaskState.TASK_STATE_WORKING,
)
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


class Line:
    """Its methods raise the SDK's `A2AError`. `conduit` then knows more."""

    def __init__(self, runtime: A2aRuntime, access: Access, seconds: float) -> None:
        headers = access.keyed_headers(runtime.key_header)
        self.conduit = Conduit(access.outbound, headers, seconds, ANSWER_BYTES)
        #: Set once the agent is known to have a task.
        self.task_id = ""
        self._runtime = runtime
        self._tenant = runtime.tenant or ""
        self._transport = self._speaking(runtime.protocol)

    async def send(self, message: Message) -> SendMessageResponse:
        """A new task is not waited for here, because its id is needed in order to cancel it.

        A reply is waited for, or the task might come back still showing the old question.
        """
        self.task_id = message.task_id
        configuration = SendMessageConfiguration(return_immediately=not message.task_id)
        request = SendMessageRequest(
            tenant=self._tenant, message=message, configuration=configuration
        )
        try:
            return await self._transport.send_message(request)
        except (MethodNotFoundError, VersionNotSupportedError):
            self._transport = self._speaking("0.3" if self._runtime.protocol == "1.0" else "1.0")
            return await self._transport.send_message(request)

    async def at_rest(self, task: Task) -> Task:
        """The task once it has ended or asks for something. The caller's deadline bounds this."""
        self.task_id, pause_seconds, failures = task.id, _FIRST_PAUSE_SECONDS, 0
        request = GetTaskRequest(tenant=self._tenant, id=task.id)
        while task.status.state in _UNDER_WAY:
            await asyncio.sleep(pause_seconds)
            pause_seconds = min(pause_seconds * (4 if failures else 1.4), _LONGEST_PAUSE_SECONDS)
            try:
                task, failures = await self._transport.get_task(request), 0
            except A2AError:
                failures += 1
                is_hopeless = isinstance(self.conduit.fault, AnswerTooLarge)
                if is_hopeless or failures == _FAILED_POLLS_IN_A_ROW:
                    raise
        return task

    async def cancel(self) -> None:
        """Tells the agent that nobody waits for its task any more, whatever it makes of that."""
        if self.task_id:
            request = CancelTaskRequest(tenant=self._tenant, id=self.task_id)
            self.conduit.timeout_seconds = PARTING_SECONDS
            with suppress(Exception):
                await self._transport.cancel_task(request)

    def _speaking(self, protocol: Protocol) -> ClientTransport:
        client: httpx.AsyncClient = client_over(self.conduit, httpx)
        client.headers["A2A-Version"] = protocol
        client.event_hooks["response"].append(self._require_few_values)
        kind = _TRANSPORTS[self._runtime.binding, protocol]
        transport: ClientTransport = kind(client, AgentCard(), self._runtime.url or "")
        return transport

    async def _require_few_values(self, response: httpx.Response) -> None:
        """The SDK takes a second for each 100,000 values, while every other request waits."""
        body = await response.aread()
        if body.count(b",") >= limits.A2A_VALUES and await asyncio.to_thread(_is_vast, body):
            raise httpx.TransportError(self.conduit.note(AnswerTooLarge(_TOO_MANY_VALUES)))


def _is_vast(body: bytes) -> bool:
    try:
        return is_too_large(msgspec.json.decode(body), outer_levels=limits.NESTING_DEPTH)
    except (ValueError, RecursionError):
        return True
