"""The MCP client for Streamable HTTP, with or without the older handshake."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from msgspec.structs import replace

from piecework_adapters.connectors.agents import Source
from piecework_adapters.connectors.calls import Access, Call
from piecework_adapters.connectors.documents import document_in, download, is_saved_file
from piecework_adapters.connectors.http_responses import endpoint_failure
from piecework_adapters.connectors.mcp import tools
from piecework_adapters.connectors.parts import ANSWER_BYTES
from piecework_adapters.net.outbound import Broken, TimedOut, Unreachable
from piecework_adapters.net.sdk_transport import GuardedTransport, client_over, suppress_sdk_logs
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.messages import Failure, Progress, Result
from piecework_schemas.runtimes import McpRuntime

_LIST_SECONDS = 30
_CANCEL_SECONDS = 2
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
                listed = await _in_session(guard, url, tools.list_all)
    except TimeoutError:
        raise TimedOut(f"The server did not list its tools within {_LIST_SECONDS} s.") from None
    if isinstance(listed, Failure):
        raise InvalidRequest(f"The server did not list its tools. {listed.message}")
    return listed


async def call(runtime: McpRuntime, call: Call) -> Result:
    access, assignment = call.access, call.assignment
    headers = access.keyed_headers(runtime.key_header)
    guard = GuardedTransport(access.outbound, headers, assignment.timeout_seconds, ANSWER_BYTES)
    name = runtime.tools[assignment.capability]
    arguments = await tools.with_contents(assignment.input, access.files)
    meta: Any = {"idempotency_key": assignment.step_id}
    relay = tools.progress_to(lambda message: call.report(Progress(message)))
    result = await _in_session(
        guard,
        runtime.url or "",
        lambda client: client.call_tool(name, arguments, progress_callback=relay, meta=meta),
    )
    if isinstance(result, Failure):
        return result
    return await tools.outcome_of(result, call.wanted, access.files)


async def _in_session(
    guard: GuardedTransport, url: str, work: Callable[[Client], Awaitable[_Answer]]
) -> _Answer | Failure:
    """Runs `work` in a new session, so that no customer sees another's state."""
    guard.outbound.check_url(url)
    transport = streamable_http_client(
        url, http_client=client_over(guard, httpx2), max_sse_event_size=guard.max_bytes
    )
    has_begun, answers = False, []
    try:
        async with tools.client_for(transport) as client:
            has_begun = True
            answers.append(await _cancellable(work(client), client, guard))
    except Exception as error:
        if not answers:
            return _failure(_first_in(error), guard, has_begun=has_begun)
    return answers[0]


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


def _failure(error: BaseException, guard: GuardedTransport, *, has_begun: bool) -> Failure:
    """Turns an SDK error into a failure. An error from the guarded transport is raised instead."""
    fault, status = guard.fault, guard.status or 0
    if isinstance(error, InvalidRequest):
        raise error
    if isinstance(fault, Unreachable | Broken):
        raise (Broken if has_begun else Unreachable)(str(fault)) from None
    if fault:
        raise fault from None
    failure = tools.failure_of(error) if isinstance(error, MCPError) else _NOT_MCP
    # With a 400, the body has the JSON-RPC error.
    if status >= 300 and status != 400:
        failure = endpoint_failure(status)
    if has_begun:
        return failure
    code = failure.code if failure.code.startswith("http_") else _NOT_MCP.code
    return replace(failure, code=code, nothing_done=True)
