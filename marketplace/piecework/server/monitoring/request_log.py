"""Request metrics, and the audit log of requests in which the operator changed something."""

import logging
from collections.abc import Awaitable, Mapping
from http import HTTPStatus
from typing import Any

from litestar.types import Message, Scope, Send

from piecework.server.clock import loop_seconds
from piecework.server.counters import Counts
from piecework.server.telemetry.context import current_request

log = logging.getLogger(__name__)

#: The operator may buy like any customer, and that is not logged as an operator's action.
_BUYING = ("/v1/quotes", "/mcp", "/a2a/", "/openai/")
#: The path parameters that name what was acted on. Others may be tokens, and are not logged.
_SUBJECTS = ("account", "name", "id")


def instrumented(scope: Scope, send: Send, counts: Counts) -> Send:
    """A request is timed until its answer begins, so a stream's length does not count."""
    began_at = loop_seconds()
    current_request.set(scope)

    def note_and_send(message: Message) -> Awaitable[None]:
        if message["type"] == "http.response.start":
            _note(scope, message["status"], loop_seconds() - began_at, counts)
        return send(message)

    return note_and_send


def _note(scope: Mapping[str, Any], status: int, seconds: float, counts: Counts) -> None:
    route = scope.get("path_template")
    method, route = (scope["method"], route) if route else ("other", "other")
    counts.requests[method, route, status].add(seconds)
    caller = scope.get("user")
    if caller and caller.operator and status < HTTPStatus.BAD_REQUEST and _acts(method, route):
        log.info("The operator acted: %s %s", method, _with_subjects(route, scope["path_params"]))
    elif log.isEnabledFor(logging.DEBUG):
        log.debug("Answered %d in %.1f ms", status, seconds * 1000)


def _acts(method: str, route: str) -> bool:
    is_buying = route == "/v1/tasks" or route.startswith(_BUYING)
    return method not in ("GET", "HEAD", "OPTIONS", "other") and not is_buying


def _with_subjects(route: str, parameters: Mapping[str, object]) -> str:
    for name in parameters.keys() & _SUBJECTS:
        route = route.replace(f"{{{name}}}", str(parameters[name]))
    return route


def count_refusal(scope: Mapping[str, Any], code: str) -> None:
    counts: Counts = scope["state"]["market"].recorder.counts
    counts.refusals[code] += 1
