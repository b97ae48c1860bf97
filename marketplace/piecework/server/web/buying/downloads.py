"""Downloads of a task's output and of files. With `?preview=1`, a PDF's first page as a picture."""

from collections.abc import Awaitable, Callable
from functools import partial

from litestar import Response
from litestar.response import Stream

from piecework.server.http.responses import attachment_headers, file_response, find_file
from piecework.server.pacing import decoded, each_piece, in_chunks
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View
from piecework.server.web.routing import page
from piecework.server.web.values import embedded_file
from piecework_schemas.errors import NotFound, quoted


@page("/tasks/{id:str}/output")
async def download_output(request: WebRequest, id: str) -> View:
    """The whole output as JSON, or only the field named by `field`, in its own format."""
    name = request.query_params.get("field")
    if name and "preview" in request.query_params:
        return await _preview(request, partial(_embedded_content, request, id, name))
    value = await _output(request, id, name)
    if held := embedded_file(name or "", value):
        return _download(request, held.name, held.media_type, held.content)
    if isinstance(value, str):
        return _download(request, f"{name}.txt", "text/plain; charset=utf-8", value.encode())
    headers = attachment_headers(f"{name or id}.json", "application/json", 0)
    del headers["content-length"]
    return Stream(in_chunks(each_piece(value)), headers=headers).to_asgi_response(None, request)


@page("/files/{id:str}")
async def download_file(request: WebRequest, id: str) -> View:
    if "preview" in request.query_params:
        return await _preview(request, partial(_stored_content, request, id))
    return (await file_response(request, id)).to_asgi_response(None, request)


async def _output(request: WebRequest, task_id: str, name: str | None) -> object:
    output = (await request.market.watcher.wait(request.caller, task_id, 0)).output
    if name and name not in output:
        raise NotFound(f"This task's output has no field {quoted(name)}.")
    return await decoded(output[name]) if name else output


async def _embedded_content(request: WebRequest, task_id: str, name: str) -> bytes:
    if not (held := embedded_file(name, await _output(request, task_id, name))):
        raise NotFound(f"{quoted(name)} holds no file.")
    return held.content


async def _stored_content(request: WebRequest, file_id: str) -> bytes:
    file = await find_file(request, file_id)
    return await request.market.file_access.file_store.read_for_preview(file)


async def _preview(request: WebRequest, read: Callable[[], Awaitable[bytes]]) -> View:
    png = await request.market.file_access.previews.first_page(request.caller.account_id, read)
    return _download(request, "preview.png", "image/png", png)


def _download(request: WebRequest, name: str, media_type: str, content: bytes) -> View:
    headers = attachment_headers(name, media_type, len(content))
    return Response(content, headers=headers).to_asgi_response(None, request)


ROUTES = (download_output, download_file)
