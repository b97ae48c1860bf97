"""Answers a JSON-RPC request over ASGI: as JSON, or as server-sent events once there is one."""

from starlette.types import Send

from piecework_schemas import wire

EVENTS = "text/event-stream"
_STREAM_HEADERS = (
    (b"content-type", EVENTS.encode()),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
)


class Responder:
    def __init__(self, send: Send) -> None:
        self.headers: list[tuple[bytes, bytes]] = []
        self._send = send
        self._is_streaming = False

    async def event(self, message: object) -> None:
        await self._stream(_event(message))

    async def comment(self) -> None:
        """Keeps a proxy from closing a silent connection."""
        await self._stream(b": working\n\n")

    async def end(self, message: object | None, status: int = 200) -> None:
        """Sends the last message. A stream has been given its status already."""
        if not self._is_streaming:
            await self.json(wire.encode(message), status)
        else:
            body = b"" if message is None else _event(message)
            await self._send({"type": "http.response.body", "body": body})

    async def json(self, body: bytes, status: int) -> None:
        own = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await self._begin(status, own)
        await self._send({"type": "http.response.body", "body": body})

    async def _stream(self, piece: bytes) -> None:
        if not self._is_streaming:
            self._is_streaming = True
            await self._begin(200, [*_STREAM_HEADERS])
        await self._send({"type": "http.response.body", "body": piece, "more_body": True})

    async def _begin(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        start = {"type": "http.response.start", "status": status}
        await self._send(start | {"headers": headers + self.headers})


def _event(message: object) -> bytes:
    return b"data: %b\n\n" % wire.encode(message)
