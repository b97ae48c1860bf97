"""The gateways' routes: /mcp, /a2a and /openai/v1.

They are ordinary routes, so the API's authentication and rate limits apply to them.
"""

import re
from collections.abc import Awaitable, Callable
from hashlib import sha256
from typing import Any, cast

from litestar import Request, Response, get, post, route
from litestar.params import FromPath
from litestar.response import Stream
from litestar.types import Receive, Scope, Send

from piecework.server.gateways.backend import TASK_HEADERS, ServerBackend
from piecework.server.gateways.lazy_imports import a2a_gateway, mcp_gateway
from piecework.server.http.openapi import EVENTS, FOREIGN, JSON, query, tagged
from piecework.server.http.problems import HttpProblem, problem_response
from piecework.server.http.request import ApiRequest, whole_number
from piecework_adapters.gateways.openai.gateway import (
    Completion,
    NoCompletion,
    error_body,
    model_of,
    models,
)
from piecework_adapters.gateways.payloads import is_retryable
from piecework_schemas import limits, wire
from piecework_schemas.errors import Forbidden, InvalidRequest, NotFound, PieceworkError, quoted
from piecework_schemas.names import is_id

#: The official clients obey this. Without it they send a request again after any 409 or 5xx.
_SHOULD_RETRY = "x-should-retry"
_RETRY_COUNT = "x-stainless-retry-count"
#: A client that keeps cookies shows by this one which tasks' answers it has received.
_RECEIVED = "piecework-received"
_TASKS_IN_COOKIE = 20
_A2A = "/a2a/{account:str}/{name:str}"
_AGENT = query("agent", "Offers only this listing's capabilities, and pins it.")
_TOOLS = query("tools", "`general` lists no tool for a capability.", enum=["all", "general"])
_LOOPBACK = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")


def _openai_error(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    plain = problem_response(request, error)
    problem = wire.load(plain.content, HttpProblem)
    headers = dict(plain.headers)
    if request.method == "POST":
        may_retry = isinstance(error, PieceworkError) and is_retryable(error)
        headers[_SHOULD_RETRY] = str(may_retry).lower()
    body = error_body(problem.status, problem.code, problem.detail)
    return _json(body, problem.status, headers)


_IN_OPENAI_ERRORS: dict[str, Any] = {
    "exception_handlers": {Exception: _openai_error},
    "foreign": True,
}


@get("/openai/v1/models", gives=[JSON], **_IN_OPENAI_ERRORS)
async def list_models(request: ApiRequest) -> Response[bytes]:
    """The capabilities, as OpenAI lists models."""
    return _json(await models(ServerBackend(request)))


@get("/openai/v1/models/{id:str}", gives=[JSON], **_IN_OPENAI_ERRORS)
async def get_model(request: ApiRequest, id: FromPath[str]) -> Response[bytes]:
    """One capability as a model, with the JSON Schemas of its input and output."""
    return _json(model_of(await ServerBackend(request).catalog.offering(id, None)))


@post(
    "/openai/v1/chat/completions",
    status_code=200,
    takes=FOREIGN,
    gives=[JSON, EVENTS],
    reads=TASK_HEADERS,
    **_IN_OPENAI_ERRORS,
)
async def complete_chat(request: ApiRequest) -> Response[bytes]:
    """Runs the capability that `model` names on the messages, as a chat completion."""
    request.caller.require("buy")
    body = await request.read_bytes(limits.TASK_BYTES)
    tries = request.headers.get(_RETRY_COUNT)
    received = tuple(filter(is_id, request.cookies.get(_RECEIVED, "").split(".")))
    completion = Completion(
        ServerBackend(request),
        body,
        retries=whole_number(_RETRY_COUNT, tries, 0) if tries else None,
        received=received,
    )
    response = await _completion_response(completion)
    latest = (*received, completion.task_id)[-_TASKS_IN_COOKIE:]
    response.set_cookie(_RECEIVED, ".".join(latest), httponly=True)
    return response


async def _completion_response(completion: Completion) -> Response[bytes]:
    try:
        answer = await completion.answer()
    except NoCompletion as failure:
        return _json(failure.body, failure.status, {_SHOULD_RETRY: "false"})
    if isinstance(answer, dict):
        return _json(answer)
    headers = {"cache-control": "no-cache", "x-accel-buffering": "no"}
    return cast("Response[bytes]", Stream(answer, media_type="text/event-stream", headers=headers))


@route(
    "/openai/v1/{rest:path}",
    http_method=["GET", "POST"],
    include_in_schema=False,
    **_IN_OPENAI_ERRORS,
)
async def refuse_the_rest(rest: FromPath[str]) -> None:
    raise NotFound(f"There is no {quoted(rest)} here. Use chat completions.")


def _json(
    value: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response[bytes]:
    body = wire.encode(value)
    return Response(body, status_code=status, media_type="application/json", headers=headers)


class _SdkResponse(Response[bytes]):
    """Lets an SDK answer the request.

    It is given the body, which has been read within its limit.
    """

    def __init__(self, gateway: Callable[[Any, Any, Any], Awaitable[None]], body: bytes) -> None:
        self._gateway = gateway
        self._unread = [{"type": "http.request", "body": body, "more_body": False}]

    def to_asgi_response(self, *_: Any, **__: Any) -> Any:
        return self._serve

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def from_the_start() -> object:
            return self._unread.pop() if self._unread else await receive()

        await self._gateway(dict(scope), from_the_start, send)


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
    # The SDK's own refusal of this has no media type.
    if not (request.header(b"content-type") or "").lower().startswith(JSON):
        raise InvalidRequest(f"Send JSON, as Content-Type: {JSON}.")
    if (tools := request.query_params.get(_TOOLS.name, "all")) not in _TOOLS.schema["enum"]:
        raise InvalidRequest("tools must be all or general.")
    backend, body = ServerBackend(request), await request.read_bytes(limits.TASK_BYTES)
    gateway = await mcp_gateway()
    return _SdkResponse(gateway(backend, body, lists_catalog=tools == "all"), body)


@post(_A2A, status_code=200, takes=FOREIGN, reads=TASK_HEADERS, gives=[JSON, EVENTS], foreign=True)
async def serve_a2a(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Response[bytes]:
    """A listing as an A2A agent, over JSON-RPC, in versions 1.0 and 0.3."""
    backend = ServerBackend(request)
    listing = await backend.catalog.listing(f"{account}/{name}")
    body = await request.read_bytes(limits.TASK_BYTES)
    gateway = await a2a_gateway()
    return _SdkResponse(gateway(listing, backend), body)


@get(f"{_A2A}/.well-known/agent-card.json", public=True, gives=[JSON], also=[304])
async def get_agent_card(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Response[bytes]:
    """A listing's A2A card. That of a private listing needs a key that may see it."""
    backend = ServerBackend(request)
    listing = await backend.catalog.listing(f"{account}/{name}")
    gateway = await a2a_gateway()
    card = wire.encode(gateway(listing, backend).card())
    headers = {"etag": f'"{sha256(card).hexdigest()}"', "cache-control": "private, max-age=60"}
    if request.header(b"if-none-match") == headers["etag"]:
        return Response(b"", status_code=304, headers=headers)
    return Response(card, media_type="application/json", headers=headers)


def _require_own_origin(request: ApiRequest) -> None:
    """MCP requires this check against DNS rebinding, in which the Host header can be forged."""
    origin, own = request.header(b"origin"), request.market.settings.public_url or ""
    if origin and not _LOOPBACK.fullmatch(origin) and not f"{own}/".startswith(f"{origin}/"):
        raise Forbidden("Pages of other sites may not call /mcp. Send no Origin header.")


ROUTES = (
    *tagged("OpenAI", list_models, get_model, complete_chat, refuse_the_rest),
    *tagged("MCP and A2A", serve_mcp, serve_a2a, get_agent_card),
)
