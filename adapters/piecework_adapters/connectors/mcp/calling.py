"""The MCP client over HTTP: Streamable HTTP, or else the older HTTP+SSE transport."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

import httpx2
from mcp import Client, MCPError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from msgspec.structs import replace

from piecework_adapters.connectors.agents import Source
from piecework_adapters.connectors.calls import Access, Call
from piecework_adapters.connectors.documents import document_in, download, is_saved_file
from piecework_adapters.connectors.http_responses import endpoint_failure
from piecework_adapters.connectors.mcp import tools
from piecework_adapters.connectors.mcp.streamable_http import MAY_BE_SSE, NeedsSdk, ToolCaller
from piecework_adapters.connectors.parts import ANSWER_BYTES
from piecework_adapters.connectors.tool_lists import Json
from piecework_adapters.net.outbound import Broken, TimedOut, Unreachable
from piecework_adapters.net.sdk_transport import GuardedTransport, client_over, suppress_sdk_logs
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.messages import Failure, Progress, Result
from piecework_schemas.runtimes import McpRuntime

_LIST_SECONDS = 30
_CANCEL_SECONDS = 2
_ENDPOINT_EVENT_SECONDS = 10
_NOT_MCP = Failure("protocol_error", "The server's answer is not in MCP's format.")
_Answer = TypeVar("_Answer")


async def describe(access: Access, source: Source) -> Any:
    url = source.source_url or ""
    if is_saved_file(url):
        return await document_in(await download(access, url, {}))
    headers = access.keyed_headers(source.key_header)
    guard = GuardedTransport(access.outbound, headers, _LIST_SECONDS, ANSWER_BYTES)
    try:
        async with asyncio.timeout(_LIST_SECONDS):
            with suppress_sdk_logs():
                listed = await _in_session(guard, url, {}, tools.list_all)
    except TimeoutError:
        raise TimedOut(f"The server did not list its tools within {_LIST_SECONDS} s.") from None
    if isinstance(listed, Failure):
        raise InvalidRequest(f"The server did not list its tools. {listed.message}")
    return listed


async def call(runtime: McpRuntime, call: Call) -> Result:
    access, assignment = call.access, call.assignment
    params = {
        "name": runtime.tools[assignment.capability],
        "arguments": await tools.with_contents(assignment.input, access.files),
        "_meta": {"idempotency_key": assignment.step_id},
    }
    caller = ToolCaller(runtime.url or "", access, runtime.key_header, assignment.timeout_seconds)
    report = partial(_report, call)
    result: CallToolResult | Failure
    try:
        result = tools.result_in(await caller.call(params, report))
    except NeedsSdk:
        result = await _call_by_sdk(runtime, call, params, report)
    except (MCPError, ValueError) as error:
        return _refusal(error, caller.status, assignment.input, has_begun=caller.has_begun)
    if isinstance(result, Failure):
        return result
    return await tools.outcome_of(result, assignment.input, call.wanted, access.files)


def _report(call: Call, line: str) -> None:
    call.report(Progress(line))


async def _call_by_sdk(
    runtime: McpRuntime, call: Call, params: Json, report: Callable[[str], None]
) -> CallToolResult | Failure:
    headers = call.access.keyed_headers(runtime.key_header)
    seconds = call.assignment.timeout_seconds
    guard = GuardedTransport(call.access.outbound, headers, seconds, ANSWER_BYTES)

    def work(client: Client) -> Awaitable[CallToolResult]:
        relay = tools.progress_to(report)
        return client.call_tool(
            params["name"], params["arguments"], progress_callback=relay, meta=params["_meta"]
        )

    with suppress_sdk_logs():
        return await _in_session(guard, runtime.url or "", call.assignment.input, work)


async def _in_session(
    guard: GuardedTransport, url: str, input: Json, work: Callable[[Client], Awaitable[_Answer]]
) -> _Answer | Failure:
    """Runs `work` with the SDK's client, in a session of its own."""
    guard.outbound.check_url(url)
    for connect in (_over_streamable_http, _over_sse):
        has_begun, answers = False, []
        try:
            async with connect(guard, url) as client:
                has_begun = True
                answers.append(await _cancellable(work(client), client, guard))
        except Exception as error:
            if not answers:
                failure = _failure(_first_in(error), guard, input, has_begun=has_begun)
        if answers:
            return answers[0]
        if has_begun or guard.status not in MAY_BE_SSE:
            break
    return failure


def _over_streamable_http(guard: GuardedTransport, url: str) -> Client:
    http = client_over(guard)
    return tools.client_for(
        streamable_http_client(url, http_client=http, max_sse_event_size=guard.max_bytes)
    )


@asynccontextmanager
async def _over_sse(guard: GuardedTransport, url: str) -> AsyncIterator[Client]:
    """The SDK refuses an endpoint of another origin, so the credential cannot be led away."""
    http = client_over(guard)
    transport = sse_client(
        url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=guard.max_bytes
    )

    async def end_on_refusal(response: httpx2.Response) -> None:
        """The SDK only logs a POST that fails, and would go on waiting for its answer."""
        if response.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            guard.status = response.status_code
        if response.is_error and response.request.method == "POST" and not deadline.expired():
            deadline.reschedule(0)

    async with asyncio.timeout(_ENDPOINT_EVENT_SECONDS) as deadline, AsyncExitStack() as stack:
        http.event_hooks["response"].append(end_on_refusal)
        client = await stack.enter_async_context(tools.client_for(transport, "legacy"))
        deadline.reschedule(None)
        yield client


async def _cancellable(
    work: Awaitable[_Answer], client: Client, guard: GuardedTransport
) -> _Answer:
    """Lets a cancellation reach the server.

    In protocol versions before 2026 it is a separate request, which closing the session would drop.
    """
    try:
        return await work
    except asyncio.CancelledError:
        if client.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:
            guard.answered.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(guard.answered.wait(), _CANCEL_SECONDS)
        raise


def _first_in(error: BaseException) -> BaseException:
    return _first_in(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _failure(
    error: BaseException, guard: GuardedTransport, input: Json, *, has_begun: bool
) -> Failure:
    """Turns an SDK error into a failure. An error from the guarded transport is raised instead."""
    fault = guard.fault
    if isinstance(error, InvalidRequest):
        raise error
    if isinstance(fault, Unreachable | Broken):
        raise (Broken if has_begun else Unreachable)(str(fault)) from None
    if fault:
        raise fault from None
    return _refusal(error, guard.status or 0, input, has_begun=has_begun)


def _refusal(error: BaseException, status: int, input: Json, *, has_begun: bool) -> Failure:
    failure = tools.failure_of(error, input) if isinstance(error, MCPError) else _NOT_MCP
    # With a 400, the body has the JSON-RPC error.
    if status >= 300 and status != 400:
        failure = endpoint_failure(status)
    if has_begun:
        return failure
    code = failure.code if failure.code.startswith("http_") else _NOT_MCP.code
    return replace(failure, code=code, nothing_done=True)
