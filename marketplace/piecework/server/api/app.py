"""The ASGI application."""

from functools import cache
from typing import Any

from litestar import Litestar, Request, Response, Router
from litestar.exceptions import MethodNotAllowedException, NotFoundException
from litestar.types import ASGIApp, Receive, Scope, Send

from piecework.server.api.calls import Call
from piecework.server.api.express import express
from piecework.server.api.gate import admit
from piecework.server.api.problems import problem_for
from piecework.server.api.routes import (
    accounts,
    activity,
    agents,
    fields,
    files,
    imports,
    memory,
    oversight,
    payouts,
    records,
    recovery,
    refunds,
    search,
    signin,
    statements,
    status,
    subscriptions,
    tasks,
    topups,
    traces,
    webhooks,
)
from piecework.server.doors import routes as doors
from piecework.server.marketplace import Marketplace
from piecework.server.telemetry.requests import watched
from piecework.server.web import site
from piecework.server.web.routing import NoSuchPage
from piecework_schemas.money import Money

_SUBJECTS = (
    status,
    accounts,
    fields,
    agents,
    search,
    records,
    activity,
    oversight,
    recovery,
    tasks,
    traces,
    files,
    memory,
    webhooks,
    topups,
    payouts,
    subscriptions,
    refunds,
    statements,
    imports,
    signin,
    doors,
    site,
)


def create_app(market: Marketplace) -> ASGIApp:
    routes = all_routes()
    orders = express(routes, "POST", "/v1/tasks")

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"] = {"market": market}
        is_order = scope["path"] == "/v1/tasks" and scope.get("method") == "POST"
        serve = orders if is_order else routes
        with market.admission.entry():
            await serve(scope, receive, watched(scope, send, market.recorder.counts))

    return app


@cache
def all_routes() -> Litestar:
    """They hold nothing of a marketplace, and building them is most of what a start costs."""
    # Litestar builds its routing table again for each thing that it is given, hence one router.
    router = Router("/", route_handlers=[route for each in _SUBJECTS for route in each.ROUTES])
    return Litestar(
        [router],
        request_class=Call,
        before_request=admit,  # type: ignore[arg-type]
        exception_handlers={Exception: _refusal},
        type_encoders={Money: str},
        openapi_config=None,
        logging_config=None,
    )


def _refusal(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    """A browser that has lost its way gets a page, and a program a problem."""
    is_lost = isinstance(error, NotFoundException | MethodNotAllowedException)
    if is_lost and "text/html" in request.headers.get("accept", ""):
        return NoSuchPage()
    return problem_for(request, error)
