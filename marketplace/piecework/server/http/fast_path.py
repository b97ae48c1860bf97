"""A fast path that serves one route without Litestar's dispatch, which costs 10% of a paid call."""

from typing import Any

from litestar import Litestar
from litestar.types import ASGIApp, Method, Receive, Scope, Send

from piecework.server.http.auth import authenticate_and_admit
from piecework.server.http.problems import problem_response
from piecework.server.http.request import ApiRequest


def fast_path(routes: Litestar, method: Method, path: str) -> ASGIApp:
    """The route keeps its authentication and errors. Its handler must take only `request`."""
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
            answer = await handle(request)
        except Exception as error:
            answer = problem_response(request, error)
        await answer.to_asgi_response(None, request)(scope, receive, send)

    return serve
