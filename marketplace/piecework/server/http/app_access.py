"""What a connected app may reach, and CORS for apps in a browser."""

from collections.abc import Awaitable
from http import HTTPStatus

from litestar.types import ASGIApp, Message, Receive, Scope, Send

from piecework.server.accounts.callers import ONLY_BUYS
from piecework.server.http.request import ApiRequest
from piecework.server.oauth.resources import covers, resource_at
from piecework_schemas.accounts import ConnectedApp
from piecework_schemas.errors import Forbidden, Unauthenticated

_GATEWAYS = ("/mcp", "/a2a/", "/openai/")
#: An allow-list, because the scope `buy` also lets a key subscribe, contest, rate and erase.
_OPERATIONS_FOR_APPS = {
    *("create_task", "get_task", "stream_task_events", "cancel_task", "reply_to_task"),
    *("create_quote", "upload_file", "get_file", "download_file", "get_own_key"),
    *("create_batch", "get_batch", "resume_batch", "cancel_batch"),
    *("list_batch_rows", "download_batch_results"),
}
#: These take no cookie and show nothing private, so any page may read their answers.
_OPEN_TO_PAGES = ("/.well-known/", "/oauth/register", "/oauth/token", "/oauth/revoke")
_ANY_ORIGIN = (b"access-control-allow-origin", b"*")


def require_open_to_app(request: ApiRequest, app: ConnectedApp) -> None:
    path, method, handler = request.scope["path"], request.scope["method"], request.route_handler
    # Every gateway's results link to their files.
    if not (covers(app.resource, path) or handler.handler_name == "download_file"):
        raise Unauthenticated(f"This access token was issued only for {app.resource}.")
    is_catalog = handler.opt.get("public") and method == "GET"
    is_gateway = path.startswith(_GATEWAYS) and method != "DELETE"
    if not (is_catalog or is_gateway or handler.handler_name in _OPERATIONS_FOR_APPS):
        raise Forbidden(ONLY_BUYS)


def with_cors(serve: ASGIApp) -> ASGIApp:
    """For requests with an `Origin`.

    A page may read the way to sign in, and the answers to an app's token. It may read nothing
    else, or any site could read the catalog of a marketplace on its visitor's own network.
    """

    async def serve_page(scope: Scope, receive: Receive, send: Send) -> None:
        is_open = scope["path"].startswith(_OPEN_TO_PAGES)
        if scope.get("method") == "OPTIONS" and (is_open or resource_at(scope["path"])):
            return await _answer_preflight(scope, send)

        def send_with_cors(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                is_app = (caller := scope.get("user")) and caller.app
                if is_open or is_app or message["status"] == HTTPStatus.UNAUTHORIZED:
                    exposed = (b"access-control-expose-headers", b"*")
                    message["headers"] = [*message["headers"], _ANY_ORIGIN, exposed]
            return send(message)

        return await serve(scope, receive, send_with_cors)

    return serve_page


async def _answer_preflight(scope: Scope, send: Send) -> None:
    asked = dict(scope["headers"]).get(b"access-control-request-headers", b"authorization")
    headers = [
        _ANY_ORIGIN,
        (b"access-control-allow-methods", b"GET, POST"),
        (b"access-control-allow-headers", asked),
        (b"access-control-max-age", b"7200"),
    ]
    await send({"type": "http.response.start", "status": 204, "headers": headers})
    await send({"type": "http.response.body", "body": b"", "more_body": False})
