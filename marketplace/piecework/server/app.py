"""The ASGI application: the routes of the API, the gateways and the web app."""

from functools import cache
from typing import Any

from litestar import Litestar, Request, Response, Router
from litestar.exceptions import MethodNotAllowedException, NotFoundException
from litestar.types import ASGIApp, Method, Receive, Scope, Send

from piecework.server.api import (
    accounts,
    batches,
    cases,
    dictionary,
    files,
    health,
    imports,
    labels,
    listings,
    memory,
    operator_site,
    oversight,
    payouts,
    quarantines,
    refunds,
    releases,
    schedules,
    statements,
    subscriptions,
    tasks,
    topups,
    webhooks,
)
from piecework.server.gateways import oauth_routes
from piecework.server.gateways import routes as gateways
from piecework.server.http.app_access import with_cors
from piecework.server.http.auth import authenticate_and_admit
from piecework.server.http.problems import problem_response
from piecework.server.http.request import ApiRequest
from piecework.server.marketplace import Marketplace
from piecework.server.monitoring.request_log import instrumented
from piecework.server.pacing import Stage
from piecework.server.web import site
from piecework.server.web.routing import NoSuchPage
from piecework_schemas.money import Money

_HANDLING = Stage()
_ROUTE_MODULES = (
    health,
    accounts,
    dictionary,
    listings,
    releases,
    cases,
    oversight,
    operator_site,
    quarantines,
    tasks,
    batches,
    files,
    memory,
    webhooks,
    topups,
    payouts,
    subscriptions,
    refunds,
    statements,
    labels,
    schedules,
    imports,
    gateways,
    oauth_routes,
    site,
)


def _fast_path(routes: Litestar, method: Method, path: str) -> ASGIApp:
    """Serve one route without Litestar's dispatch, which costs 10% of a paid call.

    The route keeps its authentication and errors. Its handler must take only `request`.
    """
    _, handler, *_ = routes.asgi_router.handle_routing(path=path, method=method)
    routed: Any = {
        "app": routes,
        "route_handler": handler,
        "path_template": path,
        "path_params": {},
    }
    handle = handler.fn

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        scope.update(routed)
        request = ApiRequest(scope, receive, send)
        try:
            await authenticate_and_admit(request)
            await _HANDLING
            answer = await handle(request)
        except Exception as error:
            answer = problem_response(request, error)
        await answer.to_asgi_response(None, request)(scope, receive, send)

    return serve


def create_app(market: Marketplace) -> ASGIApp:
    routes = all_routes()
    orders = _fast_path(routes, "POST", "/v1/tasks")

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"] = {"market": market}
        is_order = scope["path"] == "/v1/tasks" and scope.get("method") == "POST"
        serve = orders if is_order else routes
        if b"origin" in dict(scope["headers"]):
            serve = with_cors(serve)
        with market.admission.ticket():
            await serve(scope, receive, instrumented(scope, send, market.recorder.counts))

    return app


@cache
def all_routes() -> Litestar:
    """Cached, since routes hold no marketplace and building them is most of a start's cost."""
    # Litestar builds its routing table again for each thing that it is given, hence one router.
    router = Router("/", route_handlers=[route for each in _ROUTE_MODULES for route in each.ROUTES])
    return Litestar(
        [router],
        request_class=ApiRequest,
        before_request=authenticate_and_admit,  # type: ignore[arg-type]
        exception_handlers={Exception: _error_response},
        type_encoders={Money: str},
        openapi_config=None,
        logging_config=None,
    )


def _error_response(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    """A browser that asks for an unknown URL gets a page. Every other error is a problem."""
    has_no_route = isinstance(error, NotFoundException | MethodNotAllowedException)
    if has_no_route and "text/html" in request.headers.get("accept", ""):
        return NoSuchPage()
    return problem_response(request, error)
