"""Uploading and fetching files."""

from collections.abc import AsyncIterator
from typing import Any, cast
from urllib.parse import quote

from litestar import Request, Response, delete, get, post
from litestar.params import FromPath

from piecework.server.files.uploads import Upload
from piecework.server.http.openapi import PAGED, query, tagged
from piecework.server.http.problems import problem_response
from piecework.server.http.request import ApiRequest
from piecework.server.http.responses import file_response, find_file
from piecework_schemas.errors import InvalidRequest, Unauthenticated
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


def _to_web_app(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    """A person who follows a result's link has no key, but can sign in."""
    if "authorization" in request.headers or "text/html" not in request.headers.get("accept", ""):
        return problem_response(request, error)
    page = f"/files/{quote(request.path_params['id'], safe='')}"
    return Response(b"", status_code=303, headers={"location": page})


@get("/v1/files/{id:str}/content", granted=True, exception_handlers={Unauthenticated: _to_web_app})
async def download_file(request: ApiRequest, id: FromPath[str]) -> Response[bytes]:
    """A file's content, as a sandboxed attachment that a browser does not run.

    A grant reaches the files that its step was given, and its own uploads.
    """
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
