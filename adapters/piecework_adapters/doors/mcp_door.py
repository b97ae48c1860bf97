"""The marketplace as a stateless MCP server. Nothing outlives the request that it serves."""

from functools import cache, partial
from importlib.metadata import version
from typing import Any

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
from starlette.types import Receive, Scope, Send

from piecework_adapters.doors import mcp_tools
from piecework_adapters.doors.counter import Counter
from piecework_adapters.doors.mcp_calls import ToolCall
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, NotFound

TOOLS_PER_PAGE = 100

_INSTRUCTIONS = (
    "A marketplace of agents. A tool named for a capability costs money, which is charged only "
    f"for a verified result. For anything else, use {mcp_tools.SEARCH}, then {mcp_tools.RUN}."
)
_version = cache(partial(version, "piecework"))


class McpDoor:
    def __init__(self, counter: Counter, *, lists_catalog: bool) -> None:
        self._counter = counter
        self._lists_catalog = lists_catalog

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sessions = StreamableHTTPSessionManager(
            self._server(),
            json_response=True,
            stateless=True,
            max_request_body_size=limits.TASK_BYTES,
        )
        async with sessions.run():
            await sessions.handle_request(scope, receive, send)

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
        call = ToolCall(self._counter, params.arguments or {}, dict(params.meta or {}))
        return await call.make(params.name)
