"""Where the doors are. Each is an ordinary route, so the gate checks its key and its rate."""

import re
from collections.abc import Awaitable, Callable
from hashlib import sha256
from typing import Any

from litestar import Response, get, post
from litestar.params import FromPath
from litestar.types import Receive, Scope, Send

from piecework.server.api.calls import Call
from piecework.server.api.reference import EVENTS, FOREIGN, JSON, query, tagged
from piecework.server.doors import openai_routes
from piecework.server.doors.counter import TASK_HEADERS, CallCounter
from piecework_schemas import limits, wire
from piecework_schemas.errors import Forbidden, InvalidRequest

_A2A = "/a2a/{account:str}/{name:str}"
_AGENT = query("agent", "Offers only this listing's capabilities, and pins it.")
_TOOLS = query("tools", "`general` lists no tool for a capability.", enum=["all", "general"])
_LOOPBACK = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")


class Handover(Response[bytes]):
    """Leaves the answer to an SDK, which is given the body that has been read within its limit."""

    def __init__(self, door: Callable[[Any, Any, Any], Awaitable[None]], body: bytes) -> None:
        self._door = door
        self._unread = [{"type": "http.request", "body": body, "more_body": False}]

    def to_asgi_response(self, *_: Any, **__: Any) -> Any:
        return self._serve

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def from_the_start() -> object:
            return self._unread.pop() if self._unread else await receive()

        await self._door(dict(scope), from_the_start, send)


@post(
    "/mcp",
    status_code=200,
    takes=FOREIGN,
    reads=[_AGENT, _TOOLS, *TASK_HEADERS],
    gives=[JSON],
    also=[202],
    foreign=True,
)
async def serve_mcp(request: Call) -> Response[bytes]:
    """The marketplace as a stateless MCP server, over Streamable HTTP."""
    _require_own_origin(request)
    # The SDK's own refusal of this has no media type.
    if not (request.header(b"content-type") or "").lower().startswith(JSON):
        raise InvalidRequest(f"Send JSON, as Content-Type: {JSON}.")
    if (tools := request.query_params.get(_TOOLS.name, "all")) not in _TOOLS.schema["enum"]:
        raise InvalidRequest("tools must be all or general.")
    counter, body = CallCounter(request), await request.read_bytes(limits.TASK_BYTES)
    door = await request.market.doors.mcp()
    return Handover(door(counter, body, lists_catalog=tools == "all"), body)


@post(_A2A, status_code=200, takes=FOREIGN, reads=TASK_HEADERS, gives=[JSON, EVENTS], foreign=True)
async def serve_a2a(request: Call, account: FromPath[str], name: FromPath[str]) -> Response[bytes]:
    """A listing as an A2A agent, over JSON-RPC, in versions 1.0 and 0.3."""
    counter = CallCounter(request)
    listing = await counter.display.listing(f"{account}/{name}")
    body = await request.read_bytes(limits.TASK_BYTES)
    door = await request.market.doors.a2a()
    return Handover(door(listing, counter), body)


@get(f"{_A2A}/.well-known/agent-card.json", public=True, gives=[JSON], also=[304])
async def get_agent_card(
    request: Call, account: FromPath[str], name: FromPath[str]
) -> Response[bytes]:
    """A listing's A2A card. That of a private listing needs a key that may see it."""
    counter = CallCounter(request)
    listing = await counter.display.listing(f"{account}/{name}")
    door = await request.market.doors.a2a()
    card = wire.encode(door(listing, counter).card())
    headers = {"etag": f'"{sha256(card).hexdigest()}"', "cache-control": "private, max-age=60"}
    if request.header(b"if-none-match") == headers["etag"]:
        return Response(b"", status_code=304, headers=headers)
    return Response(card, media_type="application/json", headers=headers)


def _require_own_origin(request: Call) -> None:
    """MCP demands this against DNS rebinding, under which the Host header proves nothing."""
    origin, own = request.header(b"origin"), request.market.settings.public_url or ""
    if origin and not _LOOPBACK.fullmatch(origin) and not f"{own}/".startswith(f"{origin}/"):
        raise Forbidden("Pages of other sites may not call /mcp. Send no Origin header.")


ROUTES = (*tagged("MCP and A2A", serve_mcp, serve_a2a, get_agent_card), *openai_routes.ROUTES)
