"""The MCP gateway: a stateless MCP server, and which part of it answers each method.

From revision 2026-07-28 a client cancels a call by hanging up. Before that it sends a notification
with the call's id.
"""

from collections.abc import Awaitable, Callable
from functools import cache
from importlib.metadata import version

from mcp import MCPError, types
from mcp.types.version import (
    HANDSHAKE_PROTOCOL_VERSIONS,
    LATEST_HANDSHAKE_VERSION,
    MODERN_PROTOCOL_VERSIONS,
)
from msgspec import Struct
from starlette.types import Receive, Scope, Send

from piecework_adapters.gateways.backend import GatewayBackend, Json
from piecework_adapters.gateways.mcp import files, tasks, tool_definitions
from piecework_adapters.gateways.mcp.progress import ProgressRelay
from piecework_adapters.gateways.mcp.tool_calls import ToolCall
from piecework_adapters.gateways.mcp.transport import Exchange
from piecework_schemas import wire
from piecework_schemas.errors import PieceworkError, TryLater, quoted
from piecework_schemas.names import snake_case

_TOOLS_PER_PAGE = 100
#: What a caller may see depends on its key, and prices change.
_UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
_INSTRUCTIONS = (
    "A marketplace of agents. A tool named for a capability costs money, which is charged only "
    "for a result that is accepted. Every result is checked for form; the receipt's checked_by "
    "says whether it was also checked for accuracy. "
    f"For anything else, use {tool_definitions.SEARCH}, "
    f"then {tool_definitions.RUN}."
)
_CAPABILITIES: Json = {"tools": {}, "resources": {}}

_Methods = dict[str, Callable[[], Awaitable[Json]]]


class _Hello(Struct, rename="camel"):
    protocol_version: str


class _Paged(Struct):
    cursor: str | None = None


class _Addressed(Struct):
    uri: str


class McpGateway:
    def __init__(self, backend: GatewayBackend, body: bytes, *, lists_catalog: bool) -> None:
        self._backend = backend
        self._body = body
        self._lists_catalog = lists_catalog

    async def __call__(self, scope: Scope, _: Receive, send: Send) -> None:
        self._exchange = exchange = Exchange(scope, send)
        try:
            exchange.read(self._body)
            result = await self._result()
        except MCPError as error:
            await exchange.refuse(error)
        except Exception as fault:
            await exchange.refuse(_protocol_error(self._backend.explain(fault)))
        else:
            await (exchange.acknowledge() if result is None else exchange.answer(result))

    async def _result(self) -> Json | None:
        """None for a notification."""
        exchange = self._exchange
        if exchange.id is None:
            if exchange.method == "notifications/cancelled":
                await self._backend.give_up(exchange.call_name(exchange.params.get("requestId")))
            return None
        if exchange.method == "tools/call":
            return await self._call_tool()
        if not (method := self._methods().get(exchange.method)):
            raise MCPError(types.METHOD_NOT_FOUND, f"There is no method {quoted(exchange.method)}.")
        return await method()

    def _methods(self) -> _Methods:
        always: _Methods = {
            "tools/list": self._list_tools,
            "resources/list": lambda: self._none("resources"),
            "resources/templates/list": lambda: self._none("resourceTemplates"),
            "resources/read": self._read_file,
        }
        always |= tasks.methods(self._backend, self._exchange)
        if self._exchange.is_stateless:
            return always | {"server/discover": self._discover}
        return always | {"initialize": self._initialize, "ping": self._ping}

    async def _call_tool(self) -> Json:
        relay = ProgressRelay(self._backend, self._exchange)
        async with relay.during_call():
            return await ToolCall(self._backend, self._exchange, relay.follow).make()

    async def _initialize(self) -> Json:
        asked = wire.convert(self._exchange.params, _Hello).protocol_version
        revision = asked if asked in HANDSHAKE_PROTOCOL_VERSIONS else LATEST_HANDSHAKE_VERSION
        self._exchange.begin_session()
        return {
            "protocolVersion": revision,
            "capabilities": _CAPABILITIES | tasks.capabilities_in(revision),
            "serverInfo": self._server_info(),
            "instructions": _INSTRUCTIONS,
        }

    async def _discover(self) -> Json:
        return _UNCACHED | {
            "supportedVersions": MODERN_PROTOCOL_VERSIONS,
            "capabilities": _CAPABILITIES | tasks.capabilities_in(self._exchange.revision),
            "instructions": _INSTRUCTIONS,
            "_meta": {"io.modelcontextprotocol/serverInfo": self._server_info()},
        }

    async def _ping(self) -> Json:
        return {}

    async def _list_tools(self) -> Json:
        backend, cursor = self._backend, wire.convert(self._exchange.params, _Paged).cursor or None
        listed: Json = {"tools": [] if cursor else tool_definitions.general_tools()}
        if self._lists_catalog:
            page = await backend.catalog.page(cursor, _TOOLS_PER_PAGE, backend.options.agent)
            listed["tools"] += (tool_definitions.tool_of(it, backend.currency) for it in page.items)
            listed |= {"nextCursor": page.next} if page.next else {}
        for tool in listed["tools"]:
            tasks.mark_support(tool, self._exchange.revision)
        return self._with_cache_hints(listed)

    async def _none(self, key: str) -> Json:
        """Files are only read by the links that results have."""
        return self._with_cache_hints({key: []})

    async def _read_file(self) -> Json:
        uri = wire.convert(self._exchange.params, _Addressed).uri
        return self._with_cache_hints({"contents": [await files.resource_at(uri, self._backend)]})

    def _server_info(self) -> Json:
        site, origin = self._backend.site, self._backend.origin
        info: Json = {"name": snake_case(site.name) or "piecework", "version": _version()}
        info |= {"title": site.name, "websiteUrl": origin}
        if site.logo_path:
            info["icons"] = [{"src": origin + site.logo_path, "mimeType": "image/png"}]
        return info

    def _with_cache_hints(self, result: Json) -> Json:
        return result | _UNCACHED if self._exchange.is_stateless else result


@cache
def _version() -> str:
    return version("piecework")


def _protocol_error(error: PieceworkError) -> MCPError:
    is_ours = type(error) is PieceworkError or isinstance(error, TryLater)
    return MCPError(types.INTERNAL_ERROR if is_ours else types.INVALID_PARAMS, error.detail)
