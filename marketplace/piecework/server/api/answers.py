"""A JSON answer whose status or headers vary, or which is too large to send in one piece."""

from collections.abc import AsyncIterable, AsyncIterator
from typing import Any, TypeVar

from litestar import Response
from litestar.response import Stream
from litestar.types import Receive, Scope, Send
from msgspec import Raw
from msgspec.structs import asdict

from piecework.server.json_streams import CHUNK_BYTES, each_piece, in_chunks
from piecework.server.load.entries import step_aside
from piecework_schemas import wire
from piecework_schemas.tasks import Task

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


async def task_answer(task: Task, status: int = 200, location: str | None = None) -> Response[Task]:
    """One step has one result, of a bounded size. Several may have hundreds of megabytes."""
    if len(task.steps) == 1:
        return Answer(task, status, location)
    return await streamed(each_piece(asdict(task)), status, location)


async def streamed(
    pieces: AsyncIterable[bytes], status: int = 200, location: str | None = None
) -> Response[Any]:
    """JSON that is made as the client reads it. A short answer is sent whole, with its length."""
    chunks = in_chunks(pieces)
    if len(first := await anext(chunks)) < CHUNK_BYTES:
        await anext(chunks, None)
        return Answer(Raw(first), status, location)

    async def all_chunks() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    step_aside()
    headers = {"location": location} if location else {}
    return Stream(all_chunks(), status_code=status, media_type="application/json", headers=headers)
