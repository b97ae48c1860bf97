"""The asyncio client of the HTTP API."""

import asyncio
from collections.abc import Mapping
from typing import Any, Self, TypeVar, Unpack

import httpx

from piecework.sdk import listing_exchanges, task_exchanges
from piecework.sdk.address import http_options
from piecework.sdk.exchanges import Answer, Exchange, Request
from piecework.sdk.task_exchanges import TaskOptions
from piecework_schemas.listings import Listing
from piecework_schemas.manifests import Manifest
from piecework_schemas.messages import Credentials
from piecework_schemas.quotes import Quote
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import Task

T = TypeVar("T")


class AsyncClient:
    """The part of `Client` that runs tasks and serves agents, for asyncio."""

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        self._http = httpx.AsyncClient(**http_options(url, api_key), transport=transport)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close the client's connections."""
        await self._http.aclose()

    async def call(
        self,
        capability: str,
        input: Mapping[str, Any],
        *,
        idempotency_key: str | None = None,
        **options: Unpack[TaskOptions],
    ) -> Task:
        """Run one capability, as `run` does."""
        request = task_exchanges.call_request(capability, input, options)
        return await self.run(request, idempotency_key=idempotency_key)

    async def run(self, request: TaskRequest, *, idempotency_key: str | None = None) -> Task:
        """Run a task until it finishes or asks for input. A failed task is returned, not raised."""
        return await self._complete(task_exchanges.run(request, idempotency_key))

    async def submit(
        self, request: TaskRequest, *, idempotency_key: str | None = None, wait_seconds: int = 0
    ) -> Task:
        """Start a task, and return it as it stands after `wait_seconds` at most."""
        return await self._complete(task_exchanges.submit(request, idempotency_key, wait_seconds))

    async def quote(self, request: TaskRequest) -> Quote:
        """Plan and price a task, free of charge. Nothing runs until the quote is accepted."""
        return await self._complete(task_exchanges.quote(request))

    async def accept(self, quote: Quote | str, *, idempotency_key: str | None = None) -> Task:
        """Run exactly what a quote, or its id, describes, as `run` does."""
        return await self.run(task_exchanges.acceptance(quote), idempotency_key=idempotency_key)

    async def wait(self, task_id: str) -> Task:
        """Wait until a task finishes or asks for input."""
        return await self._complete(task_exchanges.wait(task_id))

    async def task(self, task_id: str) -> Task:
        """A task as it stands now."""
        return await self._complete(task_exchanges.read(task_id))

    async def cancel(self, task_id: str) -> Task:
        """Stop a task. A step that was already sent costs what it has run up."""
        return await self._complete(task_exchanges.cancel(task_id))

    async def publish(self, manifest: Manifest) -> Listing:
        """Publish a version of an agent. Publishing the same content again changes nothing."""
        return await self._complete(listing_exchanges.publish(manifest))

    async def listing(self, name: str) -> Listing:
        """The listing ACCOUNT/NAME."""
        return await self._complete(listing_exchanges.read(name))

    async def credentials(
        self, name: str, version: str, *, instance: str | None = None
    ) -> Credentials:
        """What a new instance needs to serve a listing over NATS, or a renewal for `instance`."""
        return await self._complete(listing_exchanges.credentials(name, version, instance))

    async def _complete(self, exchange: Exchange[T]) -> T:
        answer = None
        try:
            while True:
                answer = await self._perform(exchange.send(answer))
        except StopIteration as end:
            result: T = end.value
            return result

    async def _perform(self, move: Request | float) -> Answer | None:
        if not isinstance(move, Request):
            await asyncio.sleep(move)
            return None
        try:
            return await self._http.send(move.build(self._http))
        except httpx.RequestError as error:
            return error
