"""The SDK's own exchanges and retries, carried by aiohttp, which leaves the servers more CPU."""

import json
from typing import Any

import aiohttp
import httpx

from piecework.sdk.exchanges import Request, fetch
from piecework.sdk.sessions import AsyncSession


class Line(AsyncSession):
    """One key's way to one address. `pool` owns the connections."""

    def __init__(self, pool: aiohttp.ClientSession, url: str, key: str | None) -> None:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        transport = _Transport(pool)
        super().__init__(httpx.AsyncClient(base_url=url, headers=headers, transport=transport))

    async def get(self, path: str) -> dict[str, Any]:
        return await self.complete(fetch(Request("GET", path), dict[str, Any]))

    async def post(self, path: str, body: object, key: str | None = None) -> dict[str, Any]:
        request = Request("POST", path, json.dumps(body).encode(), idempotency_key=key)
        return await self.complete(fetch(request, dict[str, Any]))


class _Transport(httpx.AsyncBaseTransport):
    def __init__(self, pool: aiohttp.ClientSession) -> None:
        self._pool = pool

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            async with self._pool.request(
                request.method,
                str(request.url),
                headers=request.headers.multi_items(),
                data=request.content or None,
                timeout=aiohttp.ClientTimeout(request.extensions["timeout"]["read"]),
            ) as answer:
                body = await answer.read()
        except (aiohttp.ClientError, TimeoutError) as fault:
            raise httpx.ReadError(repr(fault), request=request) from None
        return httpx.Response(answer.status, headers=answer.raw_headers, content=body)
