"""The SDK's own exchanges and retries, carried by aiohttp, which leaves the servers more CPU."""

import asyncio
import json
from collections import Counter
from http import HTTPStatus
from typing import Any, TypeVar, cast
from urllib.parse import quote

import aiohttp
import httpx

from piecework.sdk.client.transport import ANSWER_SECONDS, Exchange, Request, ResponseOrError, fetch

T = TypeVar("T")

_PAGE_ITEMS = 100


class Client:
    """An API client for one key and one address. `pool` owns the connections."""

    def __init__(
        self,
        pool: aiohttp.ClientSession,
        url: str,
        key: str | None,
        failures: Counter[tuple[int, str]] | None = None,
    ) -> None:
        self._failures = Counter() if failures is None else failures
        self._pool = pool
        self._url = url
        self._authorization = key and f"Bearer {key}"
        self._origin = httpx.Request("GET", url)

    async def get(self, path: str, seconds: int = ANSWER_SECONDS) -> dict[str, Any]:
        request = Request("GET", path, answer_seconds=seconds)
        return await self.complete(fetch(request, dict[str, Any]))

    async def every(self, path: str) -> list[dict[str, Any]]:
        """The items of all of a list's pages."""
        items = (page := await self.get(f"{path}?limit={_PAGE_ITEMS}"))["items"]
        while page["next"]:
            page = await self.get(f"{path}?limit={_PAGE_ITEMS}&cursor={quote(page['next'])}")
            items += page["items"]
        return list(items)

    async def put(self, path: str, body: object) -> dict[str, Any]:
        request = Request("PUT", path, json.dumps(body).encode(), is_idempotent=True)
        return await self.complete(fetch(request, dict[str, Any]))

    async def post(self, path: str, body: object, key: str | None = None) -> dict[str, Any]:
        request = Request("POST", path, json.dumps(body).encode(), idempotency_key=key)
        return await self.complete(fetch(request, dict[str, Any]))

    async def complete(self, exchange: Exchange[T]) -> T:
        answer: ResponseOrError | None = None
        try:
            while True:
                if isinstance(move := exchange.send(answer), Request):
                    answer = await self._send(move)
                else:
                    answer = None
                    await asyncio.sleep(move)
        except StopIteration as end:
            result: T = end.value
            return result

    async def attempt(self, exchange: Exchange[T]) -> T | None:
        """Like `complete`, but None where the SDK would pause and try again."""
        try:
            exchange.send(await self._send(cast(Request, next(exchange))))
        except StopIteration as end:
            return cast(T, end.value)
        return None

    async def _send(self, request: Request) -> ResponseOrError:
        try:
            async with self._pool.request(
                request.method,
                self._url + request.path,
                headers=self._headers(request),
                data=request.body,
                timeout=aiohttp.ClientTimeout(request.answer_seconds + request.wait_seconds),
            ) as answer:
                body, headers = await answer.read(), answer.raw_headers
        except (aiohttp.ClientError, TimeoutError) as fault:
            return httpx.ReadError(repr(fault), request=self._origin)
        if answer.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            is_problem = "json" in answer.content_type
            detail = json.loads(body)["detail"] if is_problem else body.decode()
            self._failures[answer.status, detail] += 1
        return httpx.Response(answer.status, headers=headers, content=body, request=self._origin)

    def _headers(self, request: Request) -> dict[str, str]:
        headers = {
            "Authorization": self._authorization,
            "Content-Type": "application/json",
            "Idempotency-Key": request.idempotency_key,
            "Prefer": request.wait_seconds and f"wait={request.wait_seconds}",
            **request.headers,
        }
        return {name: str(value) for name, value in headers.items() if value}
