"""Declaring pages and actions, and what each passes first.

An action just raises. Its form is then shown again on the page that it came from, with what was
typed and what to mend.
"""

from collections.abc import Awaitable, Callable
from typing import Any, Literal
from urllib.parse import quote, unquote

from litestar import Response
from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp, Receive, Scope, Send

from piecework.server.http.problems import known_error, status_of
from piecework.server.web.request import RejectedForm, WebRequest
from piecework.server.web.responses import View, is_local, redirect, render_fragment
from piecework_schemas import limits
from piecework_schemas.errors import Forbidden, InvalidRequest, NotFound, PieceworkError, TryLater

Who = Literal["anyone", "account", "operator"]
#: It takes the visit, and the path's parameters by name.
Handler = Callable[..., Awaitable[View]]
_Declare = Callable[[Handler], HTTPRouteHandler]

_OF_THE_CONNECTION = ("type", "asgi", "http_version", "server", "client", "scheme", "headers")


def page(path: str, who: Who = "account") -> _Declare:
    return lambda handler: _route("GET", path, handler, who, 0)


def action(path: str, who: Who = "account", most_bytes: int = limits.REQUEST_BYTES) -> _Declare:
    """What a form posts to. `visit.posted` has its fields."""
    return lambda handler: _route("POST", path, handler, who, most_bytes)


def _route(
    method: Literal["GET", "POST"], path: str, handler: Handler, who: Who, most_bytes: int
) -> HTTPRouteHandler:
    async def answer(request: WebRequest) -> ASGIApp:
        try:
            return await _admit(request, who, most_bytes) or await handler(
                request, **request.path_params
            )
        except Exception as fault:
            return await _refuse(request, known_error(request, fault))

    return HTTPRouteHandler(
        path,
        http_method=method,
        request_class=WebRequest,
        before_request=_let_by,
        include_in_schema=False,
    )(answer)


async def _let_by(_: Any) -> None:
    """In place of the API's gate, which asks for a key."""


async def _admit(request: WebRequest, who: Who, most_bytes: int) -> View | None:
    await request.enter()
    if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
        raise InvalidRequest("The address holds a NUL character.")
    caller = request.user
    if request.method == "POST":
        await request.read_form(most_bytes if caller else limits.REQUEST_BYTES)
    if who != "anyone" and not caller:
        back = request.posted["_page"] if request.method == "POST" else request.here
        return redirect(request, f"/sign-in?next={quote(back, safe='/')}")
    if request.method == "POST":
        request.require_csrf_token()
    if caller and caller.suspension:
        if who != "anyone":
            raise Forbidden(f"The operator has suspended this account: {caller.suspension}")
        # It sees no more than a stranger does.
        request.scope["user"] = None
    if who == "operator":
        request.caller.require_operator("read")
    return None


async def _refuse(request: WebRequest, error: PieceworkError) -> View:
    source = request.posted["_page"]
    if is_local(source) and request.is_same_origin:
        return _shown_again(
            request, source, RejectedForm(request.scope["path"], request.posted, error)
        )
    return await _error_page(request, error)


class NoSuchPage(Response[bytes]):
    def __init__(self) -> None:
        super().__init__(b"")

    def to_asgi_response(self, *_: Any, **__: Any) -> Any:
        return self._write

    async def _write(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, error = WebRequest(scope), NotFound("There is no page at this address.")
        try:
            await request.enter()
            view = await _error_page(request, error)
        except TryLater as refusal:
            view = await _error_page(request, refusal)
        await view(scope, receive, send)


async def _error_page(request: WebRequest, error: PieceworkError) -> View:
    """It needs no database, which may be what has failed."""
    return await render_fragment(
        request, "error.html", status_of(error), error=error, code=status_of(error)
    )


def _shown_again(request: WebRequest, source: str, refusal: RejectedForm) -> View:
    path, _, query = source.partition("?")
    state = {"market": request.market, "refusal": refusal}
    scope: Any = {
        name: value for name, value in request.scope.items() if name in _OF_THE_CONNECTION
    }
    scope |= {"method": "GET", "path": unquote(path), "raw_path": path.encode(), "root_path": ""}
    scope |= {"query_string": query.encode(), "state": state}

    async def again(_scope: Scope, receive: Receive, send: Send) -> None:
        await request.app(scope, receive, send)

    return again
