"""Responses: JSON with a varying status, streamed JSON, events, and file downloads."""

import re
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

from litestar import Response
from litestar.response import ServerSentEvent, Stream
from litestar.types import Receive, Scope, Send
from msgspec import Raw
from msgspec.structs import asdict

from piecework.server.admission.tickets import release_slot
from piecework.server.batches.results import MEDIA_TYPES
from piecework.server.db.database import IgnoringOutage
from piecework.server.engine.streams.cursor import Cursor
from piecework.server.http.request import ApiRequest
from piecework.server.pacing import CHUNK_BYTES, each_piece, in_chunks
from piecework_schemas import wire
from piecework_schemas.errors import Unauthenticated
from piecework_schemas.files import File
from piecework_schemas.tasks import Event, Task

T = TypeVar("T")
#: JSON may hold these unescaped, but readers such as httpx end a line at them.
_UNICODE_LINE_ENDS = "\x85\u2028\u2029"
#: A download is untrusted, so no browser may run it as a page of the marketplace.
_DOWNLOAD_HEADERS = {
    "x-content-type-options": "nosniff",
    "content-security-policy": "sandbox; default-src 'none'",
    "cache-control": "private, no-store",
}


class JsonResponse(Response[T]):
    """Sends its own ASGI messages. Litestar's general code costs 5% of a whole paid call."""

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


async def task_response(
    task: Task, status: int = 200, location: str | None = None
) -> Response[Task]:
    """One step's result has a bounded size. A workflow's may be huge, so it is streamed."""
    if len(task.steps) == 1:
        return JsonResponse(task, status, location)
    return await streamed_response(each_piece(asdict(task)), status, location)


async def streamed_response(
    pieces: AsyncIterable[bytes], status: int = 200, location: str | None = None
) -> Response[Any]:
    """Stream JSON as the client reads it. A short body is sent whole, with its length."""
    chunks = in_chunks(pieces)
    if len(first := await anext(chunks)) < CHUNK_BYTES:
        await anext(chunks, None)
        return JsonResponse(Raw(first), status, location)

    async def all_chunks() -> AsyncIterator[bytes]:
        yield first
        async for chunk in chunks:
            yield chunk

    release_slot()
    headers = {"location": location} if location else {}
    return Stream(all_chunks(), status_code=status, media_type="application/json", headers=headers)


async def events_response(request: ApiRequest, task_id: str, after: str | None) -> ServerSentEvent:
    """A task's events after the one with this id."""
    request.caller.require("read", "buy")
    events = request.market.watcher.events(request.caller, task_id, Cursor(after))
    # The first is awaited here, so that a refusal has its own status.
    return _EventStream(_messages(await anext(events, None), events))


class _EventStream(ServerSentEvent):
    """Takes messages that are encoded already. Litestar's encoder would double a piece's cost."""

    def __init__(self, messages: AsyncIterator[bytes]) -> None:
        super().__init__("")
        self.iterator = messages


async def _messages(first: Event | None, rest: AsyncIterator[Event | None]) -> AsyncIterator[bytes]:
    """A revoked key or a long outage ends the stream. The client learns why on reconnecting."""
    yield _message(first)
    with suppress(Unauthenticated), IgnoringOutage():
        async for event in rest:
            yield _message(event)


def _message(event: Event | None) -> bytes:
    if not event:
        return b": waiting\n\n"
    if not (data := wire.encode(event)).isascii():
        for char in _UNICODE_LINE_ENDS:
            data = data.replace(char.encode(), b"\\u%04x" % ord(char))
    return f"id: {event.id}\nevent: {event.type}\ndata: ".encode() + data + b"\n\n"


async def find_file(request: ApiRequest, file_id: str) -> File:
    return await request.market.file_access.file_store.find(request.auth or request.caller, file_id)


async def file_response(request: ApiRequest, file_id: str) -> Stream:
    file = await find_file(request, file_id)
    pieces = await request.market.file_access.file_store.read(file, request.auth)
    return Stream(pieces, headers=attachment_headers(file.name, file.media_type, file.size))


async def results_response(request: ApiRequest, batch_id: str) -> Stream:
    format = request.query_params.get("format") or "jsonl"
    pieces = await request.market.batch_results.export(request.caller, batch_id, format)
    release_slot()
    about = {
        "content-type": MEDIA_TYPES[format],
        "content-disposition": _disposition(f"{batch_id}.{format}"),
    }
    return Stream(in_chunks(pieces), headers=_DOWNLOAD_HEADERS | about)


def export_response(request: ApiRequest) -> Stream:
    name, pieces = request.market.exports.archive(request.caller)
    release_slot()
    return Stream(pieces, media_type="application/zip", headers=statement_headers(name))


def attachment_headers(name: str, media_type: str, size: int) -> dict[str, str]:
    return _DOWNLOAD_HEADERS | {
        "content-type": media_type,
        "content-length": str(size),
        "content-disposition": _disposition(name),
    }


def statement_headers(file_name: str) -> dict[str, str]:
    """For a statement's download. The marketplace makes both its name and its content."""
    return {
        "content-disposition": f'attachment; filename="{file_name}"',
        "cache-control": "private, no-store",
    }


def _disposition(name: str) -> str:
    """Follows RFC 6266: an ASCII name for old clients, and the real name percent-encoded."""
    plain = re.sub(r"[^\w. -]", "_", name, flags=re.ASCII)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"
