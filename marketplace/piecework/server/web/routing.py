"""The `page` and `action` decorators, and the checks that run first: session, CSRF and role.

An action reports a failure by raising. Its form is then shown again on the page that it came from,
with the typed values and the error.
"""

from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, Literal
from urllib.parse import quote, unquote

from litestar import Response
from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp, Receive, Scope, Send

from piecework.server.accounts.sessions import SpentLink
from piecework.server.http.auth import reject_nul_in_url
from piecework.server.http.problems import known_error, status_of
from piecework.server.web.csrf import is_same_origin, require_csrf_token
from piecework.server.web.drafts import draft_of
from piecework.server.web.forms import RejectedForm
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, is_local, redirect, render_fragment, render_page
from piecework_schemas import limits
from piecework_schemas.errors import Forbidden, NotFound, PieceworkError, TryLater

#: "enrolling" is "account", and also lets in a session that must first set up a second factor.
Who = Literal["anyone", "enrolling", "account", "operator"]
#: It takes the request, and the path's parameters by name.
Handler = Callable[..., Awaitable[View]]
_Declare = Callable[[Handler], HTTPRouteHandler]

SECOND_FACTOR_SETUP = "/account/two-factor"
_SIGN_IN_STEPS = {None: "/sign-in", "code": "/two-factor", "setup": SECOND_FACTOR_SETUP}
_CONNECTION_KEYS = ("type", "asgi", "http_version", "server", "client", "scheme", "headers")


def page(path: str, who: Who = "account") -> _Declare:
    return lambda handler: _route("GET", path, handler, who, 0)


def action(path: str, who: Who = "account", most_bytes: int = limits.REQUEST_BYTES) -> _Declare:
    """Declare what a form posts to. `request.posted` has the form's fields."""
    return lambda handler: _route("POST", path, handler, who, most_bytes)


def _route(
    method: Literal["GET", "POST"], path: str, handler: Handler, who: Who, most_bytes: int
) -> HTTPRouteHandler:
    async def answer(request: WebRequest) -> ASGIApp:
        try:
            return await _check_access(request, who, most_bytes) or await handler(
                request, **request.path_params
            )
        except Exception as fault:
            return await _error_response(request, known_error(request, fault))

    return HTTPRouteHandler(
        path,
        http_method=method,
        request_class=WebRequest,
        before_request=_skip_api_authentication,
        include_in_schema=False,
    )(answer)


async def _skip_api_authentication(_: Any) -> None:
    """Replaces the API's `before_request` hook, which requires a key."""


async def _check_access(request: WebRequest, who: Who, most_bytes: int) -> View | None:
    await request.authenticate_and_admit()
    reject_nul_in_url(request.scope)
    if who == "enrolling" and (session := request.login_session) and session.awaits == "setup":
        request.scope["user"] = session.caller
    caller = request.user
    if request.method == "POST":
        await request.read_form(most_bytes if caller else min(most_bytes, limits.DRAFT_BYTES))
    if who != "anyone" and not caller:
        back = request.posted["_page"] if request.method == "POST" else request.path_and_query
        return await ask_to_sign_in(
            request, back, draft_of(request) if is_same_origin(request) else ""
        )
    if request.method == "POST":
        require_csrf_token(request)
    if caller and caller.suspension:
        if who != "anyone":
            raise Forbidden(f"The operator has suspended this account: {caller.suspension}")
        # A suspended account sees public pages as an anonymous visitor does.
        request.scope["user"] = None
    if who == "operator":
        request.caller.require_operator("read")
    return None


async def ask_to_sign_in(request: WebRequest, onward: str, draft: str) -> View:
    """Leads to the step of signing in that is due. No redirect could carry a draft there."""
    awaits = request.login_session.awaits if request.login_session else None
    if not draft or awaits == "setup":
        return redirect(request, f"{_SIGN_IN_STEPS[awaits]}?next={quote(onward, safe='/')}")
    template = "auth/code.html" if awaits else "auth/sign_in.html"
    return await render_page(request, template, 401, next=onward, draft=draft, is_open=False)


async def _error_response(request: WebRequest, error: PieceworkError) -> View:
    if isinstance(error, SpentLink):
        return await render_fragment(request, "auth/spent_link.html", HTTPStatus.GONE)
    source = request.posted["_page"]
    if is_local(source) and is_same_origin(request):
        rejected = RejectedForm(request.scope["path"], request.posted, error)
        return render_form_again(request, source, rejected)
    return await _error_page(request, error)


class NoSuchPage(Response[bytes]):
    """The 404 page for a URL that matches no route."""

    def __init__(self) -> None:
        super().__init__(b"")

    def to_asgi_response(self, *_: Any, **__: Any) -> Any:
        return self._write

    async def _write(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, error = WebRequest(scope), NotFound("There is no page at this address.")
        try:
            await request.authenticate_and_admit()
            view = await _error_page(request, error)
        except TryLater as refusal:
            view = await _error_page(request, refusal)
        await view(scope, receive, send)


async def _error_page(request: WebRequest, error: PieceworkError) -> View:
    """Uses no database, because the database may be what has failed."""
    return await render_fragment(
        request, "error.html", status_of(error), error=error, code=status_of(error)
    )


def render_form_again(request: WebRequest, source: str, rejected: RejectedForm) -> View:
    path, _, query = source.partition("?")
    state = {"market": request.market, "rejected_form": rejected, "cookie_jar": request.cookie_jar}
    scope: Any = {name: value for name, value in request.scope.items() if name in _CONNECTION_KEYS}
    scope |= {"method": "GET", "path": unquote(path), "raw_path": path.encode(), "root_path": ""}
    scope |= {"query_string": query.encode(), "state": state}

    async def again(_scope: Scope, receive: Receive, send: Send) -> None:
        await request.app(scope, receive, send)

    return again
