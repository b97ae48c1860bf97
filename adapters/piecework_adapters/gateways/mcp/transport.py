"""One exchange of MCP's Streamable HTTP: a JSON-RPC request, and its answer as JSON or as events.

The SDK's server costs several paid calls' worth of CPU for each request, so only its checks of a
request's headers and envelope are used.
"""

import secrets
from typing import Any, Literal

import msgspec
from mcp import MCPError, types
from mcp.shared import inbound
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from msgspec import UNSET, Struct, UnsetType
from starlette.types import Scope, Send

from piecework_adapters.gateways.backend import Json
from piecework_adapters.gateways.json_rpc import EVENTS, Responder
from piecework_schemas import wire
from piecework_schemas.errors import InvalidRequest

_SESSION_HEADER = "mcp-session-id"
#: A request that names no revision is of the last one that did not have to.
_UNNAMED_REVISION = "2025-03-26"
#: In revision 2026-07-28, these errors of a method have an HTTP status of their own.
_STATUSES = {types.METHOD_NOT_FOUND: 404, types.MISSING_REQUIRED_CLIENT_CAPABILITY: 400}
_NAMED_BY_TASK = ("tasks/get", "tasks/update", "tasks/cancel")


class _Message(Struct):
    jsonrpc: Literal["2.0"]
    method: str
    id: str | int | UnsetType = UNSET
    params: Json | None = None


class _Meta(Struct):
    token: str | int | None = msgspec.field(default=None, name="progressToken")
    capabilities: Json = msgspec.field(default={}, name=types.CLIENT_CAPABILITIES_META_KEY)


class Exchange:
    """Its request may be used once `read` has returned."""

    def __init__(self, scope: Scope, send: Send) -> None:
        self._lines = [(name.decode(), text.decode("latin-1")) for name, text in scope["headers"]]
        self.headers = dict(self._lines)
        self.revision = self.headers.get(inbound.MCP_PROTOCOL_VERSION_HEADER, _UNNAMED_REVISION)
        #: Whether its revision is one of those that have no `initialize`.
        self.is_stateless = self.revision not in HANDSHAKE_PROTOCOL_VERSIONS
        self.id: str | int | None = None
        self._responder = Responder(send)
        self._is_read = False

    def read(self, body: bytes) -> None:
        """Raises `MCPError` for anything but one well-formed message."""
        self.whole, self.method = _decoded(body), ""
        # A response is acknowledged like a notification, though this server asks nothing.
        if "method" not in self.whole and self.whole.keys() & {"result", "error"}:
            return
        if isinstance(id := self.whole.get("id"), str | int):
            self.id = id
        try:
            message = wire.convert(self.whole, _Message)
        except InvalidRequest as fault:
            raise MCPError(types.INVALID_REQUEST, fault.detail) from None
        self.method, self.params = message.method, message.params or {}
        meta = self.params.get("_meta") or {}
        try:
            known = wire.convert(meta, _Meta)
        except InvalidRequest as fault:
            raise MCPError(types.INVALID_PARAMS, f"_meta: {fault.detail}") from None
        self.meta: Json = meta
        self.progress_token = known.token if EVENTS in self.headers.get("accept", "") else None
        self.client_capabilities = known.capabilities
        self.is_stateless |= types.PROTOCOL_VERSION_META_KEY in meta
        if self.is_stateless and self.id is not None:
            self._check_headers()
        self._is_read = True

    def _check_headers(self) -> None:
        if repeated := inbound.find_duplicated_routing_header(self._lines):
            raise MCPError(types.HEADER_MISMATCH, f"The header {repeated} is given twice.")
        name = "taskId" if self.method in _NAMED_BY_TASK else None
        found = inbound.classify_inbound_request(self.whole, headers=self.headers, name_param=name)
        if isinstance(found, inbound.InboundLadderRejection):
            raise MCPError(found.code, found.message, found.data)

    def call_name(self, request_id: object) -> str:
        """A request's id is unique only within its session."""
        return f"{self.headers.get(_SESSION_HEADER, '')} {request_id}"

    def begin_session(self) -> None:
        """The id is never stored. It only tells two clients' calls apart."""
        self._responder.headers.append((_SESSION_HEADER.encode(), secrets.token_hex(16).encode()))

    async def acknowledge(self) -> None:
        await self._responder.json(b"", 202)

    async def notify(self, method: str, params: Json) -> None:
        await self._responder.event({"jsonrpc": "2.0", "method": method, "params": params})

    async def keep_alive(self) -> None:
        await self._responder.space()

    async def answer(self, result: Json) -> None:
        result = {"resultType": "complete"} | result if self.is_stateless else result
        await self._responder.end({"jsonrpc": "2.0", "id": self.id, "result": result})

    async def refuse(self, error: MCPError) -> None:
        status = _STATUSES.get(error.code, 200) if self.is_stateless else 200
        said = error.error.model_dump(mode="json", exclude_none=True)
        answer = {"jsonrpc": "2.0", "id": self.id, "error": said}
        await self._responder.end(answer, status if self._is_read else 400)


def _decoded(body: bytes) -> Json:
    try:
        message: Any = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as fault:
        raise MCPError(types.PARSE_ERROR, f"The body is not JSON in UTF-8: {fault}.") from None
    if not isinstance(message, dict):
        raise MCPError(types.INVALID_REQUEST, "The body must be one JSON-RPC request.")
    return message
