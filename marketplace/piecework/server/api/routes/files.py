"""Uploading and fetching files."""

from collections.abc import AsyncIterator
from typing import cast

from litestar import Response, delete, get, post
from litestar.params import FromPath

from piecework.server.api.calls import Call
from piecework.server.api.downloads import file_content, find_file
from piecework.server.api.reference import PAGED, query, tagged
from piecework.server.files import records
from piecework.server.files.uploads import Upload
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.files import File
from piecework_schemas.pages import Page

_NAME = query("name", 'What to call the file, like "report.pdf". "file" by default.')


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
    return await find_file(request, id)


@get("/v1/files/{id:str}/content", granted=True)
async def download_file(request: Call, id: FromPath[str]) -> Response[bytes]:
    """A file's content. A grant reaches the files that its step was given, and its own uploads."""
    return cast("Response[bytes]", await file_content(request, id))


@delete("/v1/files/{id:str}")
async def delete_file(request: Call, id: FromPath[str]) -> None:
    """Deletes a file. A task that is running can still read it."""
    await request.market.locker.contents.delete(request.caller, id)


async def _body(request: Call) -> AsyncIterator[bytes]:
    more = True
    while more:
        message = await request.receive()
        if message["type"] != "http.request":
            raise InvalidRequest("The connection closed before the body was whole.")
        more = message.get("more_body", False)
        yield message["body"]


ROUTES = tagged("Files", upload_file, list_files, get_file, download_file, delete_file)
