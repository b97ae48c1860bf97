"""A transport for many requests at once.

For each request, httpx's pool looks at every connection once for each idle one. With 64 calls at
once that is most of a client's CPU, so they are spread over several small pools.
"""

from collections.abc import Callable

import httpx

_MOST_POOLS = 32


class SmallPools(httpx.AsyncBaseTransport):
    """A request takes the least busy pool. A further pool is opened only when all are busy."""

    def __init__(self, open_pool: Callable[[], httpx.AsyncBaseTransport]) -> None:
        self._open_pool = open_pool
        self._requests = {open_pool(): 0}

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        pool = min(self._requests, key=self._requests.__getitem__)
        if self._requests[pool] and len(self._requests) < _MOST_POOLS:
            self._requests[pool := self._open_pool()] = 0
        self._requests[pool] += 1
        try:
            return await pool.handle_async_request(request)
        finally:
            self._requests[pool] -= 1

    async def aclose(self) -> None:
        for pool in list(self._requests):
            await pool.aclose()
