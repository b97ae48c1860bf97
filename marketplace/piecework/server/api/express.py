"""Serves one route without Litestar's dispatch, which costs a tenth of a whole paid call."""

from typing import Any

from litestar import Litestar
from litestar.types import ASGIApp, Method, Receive, Scope, Send

from piecework.server.api.calls import Call
from piecework.server.api.gate import admit
from piecework.server.api.problems import problem_for


def express(routes: Litestar, method: Method, path: str) -> ASGIApp:
    """The route keeps its gate, handler and errors. It must take only `request`."""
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
        call = Call(scope, receive, send)
        try:
            await admit(call)
            answer = await handle(call)
        except Exception as error:
            answer = problem_for(call, error)
        await answer.to_asgi_response(None, call)(scope, receive, send)

    return serve
