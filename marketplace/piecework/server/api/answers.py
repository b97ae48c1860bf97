"""A JSON answer whose status or headers vary."""

from typing import Any, TypeVar

from litestar import Response
from litestar.types import Receive, Scope, Send

from piecework_schemas import wire

T = TypeVar("T")


class Answer(Response[T]):
    """It writes itself: Litestar's general way costs a twentieth of a whole paid call."""

    def __init__(self, value: T, status: int, location: str | None = None) -> None:
        self._status = status
        self._body = wire.encode(value)
        self._headers = [
            (b"content-type", b"application/json"),
            (b"content-length", b"%d" % len(self._body)),
        ]
        if location:
            self._headers.append((b"location", location.encode()))

    def to_asgi_response(self, *_: Any, **__: Any) -> Any:
        return self._write

    async def _write(self, _scope: Scope, _receive: Receive, send: Send) -> None:
        await send(
            {"type": "http.response.start", "status": self._status, "headers": self._headers}
        )
        await send({"type": "http.response.body", "body": self._body, "more_body": False})
