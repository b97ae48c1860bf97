"""The routes that an attempt's grant opens: its files, and its listing's notes."""

import asyncio
from functools import cached_property
from typing import TypeVar

import httpx

from piecework.sdk.address import http_options
from piecework.sdk.exchanges import Answer, Exchange, Request, fetch, path, send
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, TooLarge, quoted
from piecework_schemas.files import File
from piecework_schemas.memory import Note, RecallRequest
from piecework_schemas.pages import Page

T = TypeVar("T")


class GrantRoutes:
    """One pool of connections for all of an instance's attempts. It never shows the API key."""

    def __init__(self, url: str | None) -> None:
        self._url = url

    @cached_property
    def _http(self) -> httpx.AsyncClient:
        """Made on first use: loading the certificate store is slow, and few agents need it."""
        return httpx.AsyncClient(**http_options(self._url, ""))

    async def aclose(self) -> None:
        if "_http" in vars(self):
            await self._http.aclose()

    async def recall(self, grant: str, query: str, limit: int) -> list[Note]:
        body = wire.encode(wire.convert({"query": query, "limit": limit}, RecallRequest))
        post = Request("POST", path("recall"), body)
        return list((await self._complete(fetch(post, Page[Note], reached=True), grant)).items)

    async def file(self, grant: str, file_id: str) -> File:
        get = Request("GET", path("files", file_id))
        return await self._complete(fetch(get, File, reached=True), grant)

    async def download(self, grant: str, file_id: str) -> bytes:
        get = Request("GET", path("files", file_id, "content"))
        return (await self._complete(send(get, reached=True), grant)).content

    async def upload(self, grant: str, content: bytes, name: str, media_type: str) -> File:
        if len(content) > limits.FILE_BYTES:
            raise TooLarge(
                f"The file is {len(content):,} bytes, and the limit is {limits.FILE_BYTES:,}."
            )
        if not (media_type.isascii() and media_type.isprintable()):
            raise InvalidRequest(f'{quoted(media_type)} is not a media type like "text/plain".')
        post = Request("POST", path("files"), content, query={"name": name})
        headers = {"Content-Type": media_type.strip()}
        return await self._complete(fetch(post, File, reached=True), grant, **headers)

    async def _complete(self, exchange: Exchange[T], grant: str, **headers: str) -> T:
        headers["Authorization"] = f"Bearer {grant}"
        answer = None
        try:
            while True:
                answer = await self._perform(exchange.send(answer), headers)
        except StopIteration as end:
            result: T = end.value
            return result

    async def _perform(self, move: Request | float, headers: dict[str, str]) -> Answer | None:
        if not isinstance(move, Request):
            await asyncio.sleep(move)
            return None
        request = move.build(self._http)
        request.headers.update(headers)
        try:
            return await self._http.send(request)
        except httpx.RequestError as error:
            return error
