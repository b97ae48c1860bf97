"""The marketplace as a stateless MCP server. Nothing outlives the request that it serves.

From revision 2026-07-28 a client cancels a call by hanging up. Before that it sends a notification
with the call's id, which is unique only within a session. So `initialize` is answered with a
session id, which is never stored and serves only to tell two clients' calls apart.
"""

import secrets
from functools import cache, partial
from importlib.metadata import version
from typing import Any

import msgspec
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    CallToolRequestParams,
    CallToolResult,
    ListToolsResult,
    PaginatedRequestParams,
    Tool,
)
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from piecework_adapters.doors import mcp_tools
from piecework_adapters.doors.counter import Counter, Sending
from piecework_adapters.doors.mcp_calls import ToolCall
from piecework_adapters.doors.offerings import Json
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, NotFound

TOOLS_PER_PAGE = 100
_SESSION_HEADER = "mcp-session-id"

_INSTRUCTIONS = (
    "A marketplace of agents. A tool named for a capability costs money, which is charged only "
    f"for a verified result. For anything else, use {mcp_tools.SEARCH}, then {mcp_tools.RUN}."
)
_version = cache(partial(version, "piecework"))


class McpDoor:
    def __init__(self, counter: Counter, body: bytes, *, lists_catalog: bool) -> None:
        self._counter = counter
        self._lists_catalog = lists_catalog
        self._message = _message_in(body)
        self._session_id = ""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._session_id = Request(scope).headers.get(_SESSION_HEADER, "")
        match self._message:
            case {"method": "initialize"}:
                send = partial(_with_session_id, send)
            case {
                "method": "notifications/cancelled",
                "params": {"requestId": str() | int() as id},
            }:
                await self._counter.give_up(self._call_name(id))
        sessions = StreamableHTTPSessionManager(
            self._server(),
            json_response=True,
            stateless=True,
            max_request_body_size=limits.TASK_BYTES,
        )
        async with sessions.run():
            await sessions.handle_request(scope, receive, send)

    def _call_name(self, request_id: object) -> str:
        return f"{self._session_id} {request_id}"

    def _server(self) -> Server:
        return Server(
            "piecework",
            version=_version(),
            instructions=_INSTRUCTIONS,
            # Without this the SDK reads every page of tools before each call.
            get_tool_input_schema=lambda _: None,
            on_list_tools=self._list,
            on_call_tool=self._call,
        )

    async def _list(
        self, _: ServerRequestContext[Any], params: PaginatedRequestParams | None
    ) -> ListToolsResult:
        cursor = params.cursor if params else None
        tools, after = await self._page(cursor or None) if self._lists_catalog else ([], None)
        general = [] if cursor else mcp_tools.general_tools()
        return ListToolsResult(tools=general + tools, next_cursor=after)

    async def _page(self, cursor: str | None) -> tuple[list[Tool], str | None]:
        counter = self._counter
        try:
            page = await counter.display.page(cursor, TOOLS_PER_PAGE, counter.options.agent)
        except Exception as fault:
            error = counter.explain(fault)
            is_callers = isinstance(error, InvalidRequest | NotFound)
            raise MCPError(INVALID_PARAMS if is_callers else INTERNAL_ERROR, error.detail) from None
        return [mcp_tools.tool_of(each, counter.currency) for each in page.items], page.next

    async def _call(
        self, _: ServerRequestContext[Any], params: CallToolRequestParams
    ) -> CallToolResult:
        sending = Sending(request_id=self._call_name(self._message.get("id")))
        arguments, meta = params.arguments or {}, dict(params.meta or {})
        call = ToolCall(self._counter, self._message, arguments, meta, sending)
        return await call.make(params.name)


def _message_in(body: bytes) -> Json:
    """Empty for a malformed body, which the SDK then refuses."""
    try:
        return msgspec.json.decode(body, type=Json)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return {}


async def _with_session_id(send: Send, message: Message) -> None:
    if message["type"] == "http.response.start":
        header = (_SESSION_HEADER.encode(), secrets.token_hex(16).encode())
        message = {**message, "headers": [*message.get("headers", ()), header]}
    await send(message)
