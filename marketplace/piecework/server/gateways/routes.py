"""The gateways' routes: /mcp, /a2a and /openai/v1.

They are ordinary routes, so the API's authentication and rate limits apply to them.
"""

import re
from collections.abc import Awaitable, Callable
from email.utils import formatdate
from hashlib import sha256
from typing import Any

from litestar import Response, get, post
from litestar.params import FromPath

from piecework.server.gateways import openai_routes
from piecework.server.gateways.backend import TASK_HEADERS, ServerBackend
from piecework.server.gateways.lazy_imports import a2a_card_writer, mcp_gateway
from piecework.server.http.openapi import EVENTS, FOREIGN, JSON, query, tagged
from piecework.server.http.request import ApiRequest
from piecework_adapters.gateways.a2a.gateway import A2aGateway
from piecework_schemas import limits, wire
from piecework_schemas.errors import Forbidden, InvalidRequest

_A2A = "/a2a/{account:str}/{name:str}"
_AGENT = query("agent", "Offers only this listing's capabilities, and pins it.")
_TOOLS = query("tools", "`general` lists no tool for a capability.", enum=["all", "general"])
_LOOPBACK = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")


class _GatewayResponse(Response[bytes]):
    """Lets a gateway write its own answer, which may turn out to be JSON or a stream."""

    def __init__(self, gateway: Callable[[Any, Any, Any], Awaitable[None]]) -> None:
        self._gateway = gateway

    def to_asgi_response(self, *_: Any, **__: Any) -> Any:
        return self._gateway


@post(
    "/mcp",
    status_code=200,
    takes=FOREIGN,
    reads=[_AGENT, _TOOLS, *TASK_HEADERS],
    gives=[JSON, EVENTS],
    also=[202],
    foreign=True,
)
async def serve_mcp(request: ApiRequest) -> Response[bytes]:
    """The marketplace as a stateless MCP server, over Streamable HTTP."""
    _require_own_origin(request)
    if not (request.header(b"content-type") or "").lower().startswith(JSON):
        raise InvalidRequest(f"Send JSON, as Content-Type: {JSON}.")
    if (tools := request.query_params.get(_TOOLS.name, "all")) not in _TOOLS.schema["enum"]:
        raise InvalidRequest("tools must be all or general.")
    backend, body = ServerBackend(request), await request.read_bytes(limits.TASK_BYTES)
    gateway = await mcp_gateway()
    return _GatewayResponse(gateway(backend, body, lists_catalog=tools == "all"))


@post(_A2A, status_code=200, takes=FOREIGN, reads=TASK_HEADERS, gives=[JSON, EVENTS], foreign=True)
async def serve_a2a(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Response[bytes]:
    """A listing as an A2A agent, over JSON-RPC, in versions 1.0 and 0.3."""
    backend = ServerBackend(request)
    listing = await backend.catalog.listing(f"{account}/{name}")
    body = await request.read_bytes(limits.TASK_BYTES)
    return _GatewayResponse(A2aGateway(listing, backend, body))


@get(f"{_A2A}/.well-known/agent-card.json", public=True, gives=[JSON], also=[304])
async def get_agent_card(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Response[bytes]:
    """A listing's A2A card. That of a private listing needs a key that may see it."""
    backend = ServerBackend(request)
    listing = await backend.catalog.listing(f"{account}/{name}")
    card_of = await a2a_card_writer()
    card = wire.encode(card_of(listing, backend))
    headers = {"etag": f'"{sha256(card).hexdigest()}"', "cache-control": "private, max-age=60"}
    published_at = max(offering.published_at for offering in listing.offerings)
    headers["last-modified"] = formatdate(published_at.timestamp(), usegmt=True)
    if request.header(b"if-none-match") == headers["etag"]:
        return Response(b"", status_code=304, headers=headers)
    return Response(card, media_type="application/json", headers=headers)


def _require_own_origin(request: ApiRequest) -> None:
    """MCP requires this check against DNS rebinding, in which the Host header can be forged.

    An app may run in a page of any site, since no browser sends its token by itself.
    """
    if request.caller.app:
        return
    origin, own = request.header(b"origin"), request.market.settings.public_url or ""
    if origin and not _LOOPBACK.fullmatch(origin) and not f"{own}/".startswith(f"{origin}/"):
        raise Forbidden("Pages of other sites may not call /mcp. Send no Origin header.")


ROUTES = (
    *openai_routes.ROUTES,
    *tagged("MCP and A2A", serve_mcp, serve_a2a, get_agent_card),
)
