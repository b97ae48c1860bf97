"""Uploading and fetching files."""

from collections.abc import AsyncIterator
from typing import cast

from litestar import Response, delete, get, post
from litestar.params import FromPath

from piecework.server.files.uploads import Upload
from piecework.server.http.openapi import PAGED, query, tagged
from piecework.server.http.request import ApiRequest
from piecework.server.http.responses import file_response, find_file
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.files import File
from piecework_schemas.pages import Page

_NAME = query("name", 'What to call the file, like "report.pdf". "file" by default.')


@post("/v1/files", takes=bytes, reads=[_NAME], granted=True)
async def upload_file(request: ApiRequest) -> File:
    """Stores the body as a file. An agent sends its attempt's grant in place of a key."""
    length = request.header(b"content-length")
    upload = Upload(
        name=request.query_params.get("name") or "file",
        media_type=(request.header(b"content-type") or "").strip() or "application/octet-stream",
        size=int(length) if length else None,
        pieces=_body(request),
    )
    return await request.market.file_access.file_store.store(request.auth or request.caller, upload)


@get("/v1/files", reads=PAGED)
async def list_files(request: ApiRequest) -> Page[File]:
    """Lists the account's files, newest first."""
    return await request.market.file_access.file_store.page(request.caller, request.page_request())


@get("/v1/files/{id:str}", granted=True)
async def get_file(request: ApiRequest, id: FromPath[str]) -> File:
    """A file's name, type, size and digest."""
    return await find_file(request, id)


@get("/v1/files/{id:str}/content", granted=True)
async def download_file(request: ApiRequest, id: FromPath[str]) -> Response[bytes]:
    """A file's content. A grant reaches the files that its step was given, and its own uploads."""
    return cast("Response[bytes]", await file_response(request, id))


@delete("/v1/files/{id:str}")
async def delete_file(request: ApiRequest, id: FromPath[str]) -> None:
    """Deletes a file. A task that is running can still read it."""
    await request.market.file_access.file_store.delete(request.caller, id)


async def _body(request: ApiRequest) -> AsyncIterator[bytes]:
    more = True
    while more:
        message = await request.receive()
        if message["type"] != "http.request":
            raise InvalidRequest("The connection closed before the body was whole.")
        more = message.get("more_body", False)
        yield message["body"]


ROUTES = tagged("Files", upload_file, list_files, get_file, download_file, delete_file)
