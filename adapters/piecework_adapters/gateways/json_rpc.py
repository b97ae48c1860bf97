"""Answers a JSON-RPC request over ASGI: as JSON, or as server-sent events once there is one."""

from starlette.types import Send

from piecework_schemas import wire

EVENTS = "text/event-stream"
_JSON = "application/json"
_UNBUFFERED = ((b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no"))


class Responder:
    def __init__(self, send: Send) -> None:
        self.headers: list[tuple[bytes, bytes]] = []
        self._send = send
        #: The media type of the answer, once it has begun.
        self._begun_as = ""

    async def event(self, message: object) -> None:
        await self._stream(EVENTS, _event(message))

    async def comment(self) -> None:
        """Keeps a proxy from closing a silent connection."""
        await self._stream(EVENTS, b": working\n\n")

    async def space(self) -> None:
        """Does the same for an answer that will be JSON, which may begin with white space."""
        await self._stream(_JSON, b" ")

    async def end(self, message: object | None, status: int = 200) -> None:
        """Sends the last message. A stream has been given its status already."""
        if not self._begun_as:
            await self.json(wire.encode(message), status)
        else:
            write = _event if self._begun_as == EVENTS else wire.encode
            body = b"" if message is None else write(message)
            await self._send({"type": "http.response.body", "body": body})

    async def json(self, body: bytes, status: int) -> None:
        own = [(b"content-type", _JSON.encode()), (b"content-length", b"%d" % len(body))]
        await self._begin(status, own)
        await self._send({"type": "http.response.body", "body": body})

    async def _stream(self, media_type: str, piece: bytes) -> None:
        if not self._begun_as:
            self._begun_as = media_type
            await self._begin(200, [(b"content-type", media_type.encode()), *_UNBUFFERED])
        await self._send({"type": "http.response.body", "body": piece, "more_body": True})

    async def _begin(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        start = {"type": "http.response.start", "status": status}
        await self._send(start | {"headers": headers + self.headers})


def _event(message: object) -> bytes:
    return b"data: %b\n\n" % wire.encode(message)
