"""One listing as an A2A agent, over JSON-RPC, for clients of 1.0 and of 0.3."""

import logging

import msgspec
from a2a.server.context import ServerCallContext
from a2a.server.jsonrpc_models import InvalidRequestError, JSONParseError, JSONRPCError
from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes import ServerCallContextBuilder
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils.errors import A2AError, ContentTypeNotSupportedError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from piecework_adapters.doors.a2a_cards import card_of
from piecework_adapters.doors.a2a_data import SEND_AS_TEXT, is_too_large
from piecework_adapters.doors.a2a_methods import Methods
from piecework_adapters.doors.counter import Counter
from piecework_adapters.doors.offerings import Json, Listed
from piecework_schemas import limits

#: params, message, parts, one part, data.
_LEVELS_ABOVE_DATA = 5
#: These log a traceback, with the caller's input in it, for each malformed request.
_NOISY_LOGS = (
    "a2a.server.routes.jsonrpc_dispatcher",
    "a2a.compat.v0_3.jsonrpc_adapter",
    "a2a.utils.version_validator",
)


class A2aDoor:
    def __init__(self, listing: Listed, counter: Counter) -> None:
        self._listing = listing
        self._counter = counter

    def card(self) -> Json:
        return card_of(self._listing, self._counter)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._answer(Request(scope, receive))
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        body = _read(await request.body(), request.headers.get("content-type", ""))
        if isinstance(body, JSONRPCError | A2AError):
            return JSONResponse(build_error_response(None, body))
        methods = Methods(self._listing, self._counter, body)
        dispatcher = JsonRpcDispatcher(methods, _HeadersOnly(), enable_v0_3_compat=True)
        return await dispatcher.handle_requests(request)


def quiet_sdk() -> None:
    """The marketplace's own faults are logged by `Counter.explain`."""
    for name in _NOISY_LOGS:
        logging.getLogger(name).setLevel(logging.CRITICAL)


class _HeadersOnly(ServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        return ServerCallContext(state={"headers": dict(request.headers)})


def _read(body: bytes, media_type: str) -> object:
    """The body's JSON, or an error.

    The SDK's reader would let NaN and half a surrogate pair by, and fail on them later.
    """
    try:
        value = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as fault:
        if "json" not in media_type.lower():
            return ContentTypeNotSupportedError("Send JSON, as Content-Type: application/json.")
        return JSONParseError(message=f"The body is not JSON in UTF-8: {fault}.")
    if is_too_large(value, _LEVELS_ABOVE_DATA, limits.A2A_MESSAGE_VALUES):
        return InvalidRequestError(
            message=f"A request may have {limits.A2A_MESSAGE_VALUES:,} JSON values, "
            f"and its data may nest {limits.A2A_DATA_DEPTH} deep. {SEND_AS_TEXT}"
        )
    return value
