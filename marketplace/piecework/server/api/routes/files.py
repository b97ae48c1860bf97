"""Uploading and fetching files."""

import re
from collections.abc import AsyncIterator
from typing import cast
from urllib.parse import quote

from litestar import Response, delete, get, post
from litestar.params import FromPath
from litestar.response import Stream

from piecework.server.api.calls import Call
from piecework.server.api.reference import PAGED, query
from piecework.server.files import records
from piecework.server.files.uploads import Upload
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.files import File
from piecework_schemas.pages import Page

_NAME = query("name", 'What to call the file, like "report.pdf". "file" by default.')
#: A file is a stranger's, so no browser may run it as a page of the marketplace.
_INERT = {
    "x-content-type-options": "nosniff",
    "content-security-policy": "sandbox; default-src 'none'",
    "cache-control": "private, no-store",
}


@post("/v1/files", takes=bytes, reads=[_NAME], granted=True)
async def upload_file(request: Call) -> File:
    """Stores the body as a file. An agent sends its attempt's grant in place of a key."""
    length = request.header(b"content-length")
    upload = Upload(
        name=request.query_params.get("name") or "file",
        media_type=(request.header(b"content-type") or "").strip() or "application/octet-stream",
        size=int(length) if length else None,
        pieces=_body(request),
    )
    return await request.market.locker.contents.store(request.auth or request.caller, upload)


@get("/v1/files", reads=PAGED)
async def list_files(request: Call) -> Page[File]:
    """Lists the account's files, newest first."""
    async with request.market.database.connection() as connection:
        return await records.page(connection, request.caller, request.window())


@get("/v1/files/{id:str}", granted=True)
async def get_file(request: Call, id: FromPath[str]) -> File:
    """A file's name, type, size and digest."""
    return await _find(request, id)


@get("/v1/files/{id:str}/content", granted=True)
async def download_file(request: Call, id: FromPath[str]) -> Response[bytes]:
    """A file's content. A grant reaches the files that its step was given, and its own uploads."""
    file = await _find(request, id)
    headers = _INERT | {
        "content-type": file.media_type,
        "content-length": str(file.size),
        "content-disposition": _attachment(file.name),
    }
    pieces = await request.market.locker.contents.read(file)
    return cast("Response[bytes]", Stream(pieces, headers=headers))


@delete("/v1/files/{id:str}")
async def delete_file(request: Call, id: FromPath[str]) -> None:
    """Deletes a file. A task that is running can still read it."""
    await request.market.locker.contents.delete(request.caller, id)


async def _find(request: Call, file_id: str) -> File:
    async with request.market.database.connection() as connection:
        return await records.find(connection, request.auth or request.caller, file_id)


async def _body(request: Call) -> AsyncIterator[bytes]:
    more = True
    while more:
        message = await request.receive()
        if message["type"] != "http.request":
            raise InvalidRequest("The connection closed before the body was whole.")
        more = message.get("more_body", False)
        yield message["body"]


def _attachment(name: str) -> str:
    """As RFC 6266 has it: a plain name for old clients, and the true one encoded."""
    plain = re.sub(r"[^\w. -]", "_", name, flags=re.ASCII)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"


ROUTES = (upload_file, list_files, get_file, download_file, delete_file)
