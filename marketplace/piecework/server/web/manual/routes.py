"""The manual's routes: each page as HTML and as Markdown, its images, and `llms.txt`."""

import asyncio
import mimetypes
from collections.abc import Callable
from functools import cache
from threading import Lock
from typing import TypeVar

from litestar import Response

from piecework.server.web import markdown
from piecework.server.web.manual import pages
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, render_page
from piecework.server.web.routing import page
from piecework_schemas.errors import NotFound, did_you_mean, quoted

T = TypeVar("T")

#: The policy is for an SVG that is opened by itself.
_FILE_HEADERS = {
    "cache-control": "no-cache",
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'",
    "x-content-type-options": "nosniff",
}
#: A page is made once, in a thread. Readers who come meanwhile wait for it.
_making = Lock()


@page("/docs", "anyone")
async def index_page(request: WebRequest) -> View:
    return await _html(request, pages.INDEX)


@page("/docs/{path:path}", "anyone")
async def manual_page(request: WebRequest, path: str) -> View:
    name = path.strip("/")
    if file := pages.attachments().get(name):
        kind = mimetypes.guess_type(name)[0] or "text/plain"
        return _file(request, await asyncio.to_thread(file.read_bytes), kind)
    if not (found := pages.pages().get(name.removesuffix(".md"))):
        hint = did_you_mean(name, pages.pages())
        raise NotFound(f"The manual has no page called {quoted(name)}.{hint}")
    if name.endswith(".md"):
        return await _text(request, "text/markdown", found)
    return await _html(request, found)


@page("/llms.txt", "anyone")
async def llms_txt(request: WebRequest) -> View:
    """The index is written in the format of llmstxt.org."""
    return await _text(request, "text/plain", pages.INDEX)


@page("/llms-full.txt", "anyone")
async def llms_full_txt(request: WebRequest) -> View:
    return await _text(request, "text/plain", *pages.pages().values())


async def _html(request: WebRequest, shown: pages.Page) -> View:
    document = await _made(lambda: _document(shown))
    return await render_page(
        request,
        "manual.html",
        page=shown,
        contents=pages.contents(),
        outline=document.sections,
        html=document.html.replace(pages.ORIGIN, request.origin),
    )


@cache
def _document(shown: pages.Page) -> markdown.Document:
    return markdown.render_trusted(pages.served(shown, as_markdown=False))


async def _text(request: WebRequest, media_type: str, *shown: pages.Page) -> View:
    text = await _made(lambda: "\n".join(pages.served(each, as_markdown=True) for each in shown))
    return _file(request, text.replace(pages.ORIGIN, request.origin).encode(), media_type)


async def _made(make: Callable[[], T]) -> T:
    def alone() -> T:
        with _making:
            return make()

    return await asyncio.to_thread(alone)


def _file(request: WebRequest, content: bytes, media_type: str) -> View:
    response = Response(content, media_type=media_type, headers=_FILE_HEADERS)
    return response.to_asgi_response(None, request)


ROUTES = (index_page, manual_page, llms_txt, llms_full_txt)
