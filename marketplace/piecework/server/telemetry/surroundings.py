"""The process, request and task that the running code works for, for its lines in the log."""

import re
import secrets
from collections.abc import Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from piecework.server.telemetry.lineage import Lineage

if TYPE_CHECKING:
    from piecework.server.tasks.state import Order

current_process: ContextVar[str | None] = ContextVar("current_process", default=None)
#: An ASGI scope.
current_request: ContextVar[Mapping[str, Any] | None] = ContextVar("current_request", default=None)
current_order: ContextVar["Order | None"] = ContextVar("current_order", default=None)

_PROXYS_ID = re.compile(r"[0-9A-Fa-f-]{16,64}")


def request_header(name: bytes) -> str | None:
    """Of the current request. One that is given twice counts as missing."""
    scope = current_request.get()
    values = [value for key, value in scope["headers"] if key == name] if scope else []
    return values[0].decode("latin-1") if len(values) == 1 else None


def current_ids() -> dict[str, str]:
    ids = {"process": current_process.get()}
    if scope := current_request.get():
        ids |= _of_request(scope)
    if order := current_order.get():
        ids |= {"task": order.id, "account": order.account_id, "key": order.key_id}
        ids |= {"trace": order.lineage.trace_id} if order.lineage else {}
    return {name: id for name, id in ids.items() if id}


def _of_request(scope: Mapping[str, Any]) -> dict[str, str | None]:
    caller, route = scope.get("user"), scope.get("path_template")
    lineage = Lineage.parse(request_header(b"traceparent"))
    return {
        "request": scope["state"].setdefault("request_id", _new_request_id()),
        "route": route and f"{scope['method']} {route}",
        "account": caller and caller.account_id,
        "key": caller and caller.key_id,
        "trace": lineage.trace_id if lineage else None,
    }


def _new_request_id() -> str:
    given = request_header(b"x-request-id") or ""
    return given if _PROXYS_ID.fullmatch(given) else secrets.token_hex(16)
