"""Log and trace context: the process, request and task that the running code works for.

A task's W3C trace context is stored with the task, and each span's id is derived from the id of its
task, step or attempt. So no span is open in any process's memory, and whichever process ends one
can report it.
"""

import re
import secrets
from collections.abc import Mapping
from contextvars import ContextVar
from hashlib import blake2b
from typing import Any, NamedTuple, Protocol, Self

_TRACEPARENT = re.compile(
    r"(?:00(?=.{53}$)|(?!00|ff)[0-9a-f]{2})"
    r"-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?"
)
current_process: ContextVar[str | None] = ContextVar("current_process", default=None)
#: An ASGI scope.
current_request: ContextVar[Mapping[str, Any] | None] = ContextVar("current_request", default=None)
current_order: ContextVar["_Order | None"] = ContextVar("current_order", default=None)

_PROXY_REQUEST_ID = re.compile(r"[0-9A-Fa-f-]{16,64}")


class TraceContext(NamedTuple):
    trace_id: str
    #: The caller's span, if the trace is a caller's.
    parent_id: str | None
    is_sampled: bool

    @classmethod
    def parse(cls, traceparent: str | None) -> Self | None:
        """Returns None for an invalid header, which the standard says to ignore."""
        if not (parts := _TRACEPARENT.fullmatch(traceparent or "")):
            return None
        return cls(parts[1], parts[2], bool(int(parts[3], 16) & 1))

    def traceparent(self, attempt_id: str) -> str:
        return f"00-{self.trace_id}-{span_id(attempt_id)}-{self.is_sampled:02x}"


class _Order(Protocol):
    """The fields of a task's order that go into the log."""

    @property
    def id(self) -> str: ...
    @property
    def account_id(self) -> str: ...
    @property
    def key_id(self) -> str: ...
    @property
    def trace_context(self) -> TraceContext | None: ...


def span_id(id: str) -> str:
    return blake2b(id.encode(), digest_size=8).hexdigest()


def request_header(name: bytes) -> str | None:
    """A header of the current request. One that is given twice counts as missing."""
    scope = current_request.get()
    values = [value for key, value in scope["headers"] if key == name] if scope else []
    return values[0].decode("latin-1") if len(values) == 1 else None


def current_ids() -> dict[str, str]:
    ids = {"process": current_process.get()}
    if scope := current_request.get():
        ids |= _of_request(scope)
    if order := current_order.get():
        ids |= {"task": order.id, "account": order.account_id, "key": order.key_id}
        ids |= {"trace": order.trace_context.trace_id} if order.trace_context else {}
    return {name: id for name, id in ids.items() if id}


def _of_request(scope: Mapping[str, Any]) -> dict[str, str | None]:
    caller, route = scope.get("user"), scope.get("path_template")
    trace = TraceContext.parse(request_header(b"traceparent"))
    return {
        "request": scope["state"].setdefault("request_id", _new_request_id()),
        "route": route and f"{scope['method']} {route}",
        "account": caller and caller.account_id,
        "key": caller and caller.key_id,
        "member": caller and caller.member_name,
        "trace": trace.trace_id if trace else None,
    }


def _new_request_id() -> str:
    given = request_header(b"x-request-id") or ""
    return given if _PROXY_REQUEST_ID.fullmatch(given) else secrets.token_hex(16)
