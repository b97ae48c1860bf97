"""HTTP sessions that run sans-IO exchanges over httpx, and the server-sent events (SSE) reader.

`Session` blocks and `AsyncSession` is for asyncio. `EventStream` yields each of a task's events
exactly once, however often the connection breaks.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing, suppress
from typing import TypeVar

import httpx
import msgspec

from piecework.sdk.client import requests
from piecework.sdk.client.transport import Exchange, Request, ResponseOrError, path, send
from piecework.sdk.errors import Unreachable
from piecework_schemas import wire
from piecework_schemas.errors import PieceworkError
from piecework_schemas.tasks import FINISHED, Event

_RECONNECT_PAUSE_SECONDS = 0.1
#: The marketplace writes every two seconds, if only a comment, so a healthy connection is never
#: silent.
_MAX_SILENT_CONNECTIONS = 10
T = TypeVar("T")


class EventStream:
    """A resumable SSE reader with no I/O. A session runs `connect`, and gives `read` each line."""

    def __init__(self, task_id: str, after: int | str) -> None:
        self._task_id = task_id
        self._last_id = after
        self._data: list[str] = []
        self._is_over = False
        self._has_connected = False
        self._was_finished_on_connect = False
        self._silent_connections = 0

    def connect(self) -> Exchange[httpx.Response | None]:
        """The next connection, or None once the task's last event has been read."""
        if self._is_over:
            return None
        if self._has_connected:
            yield from self._prepare_to_resume()
        where, headers = path("tasks", self._task_id, "events"), {"Last-Event-ID": self._last_id}
        request = Request("GET", where, headers=headers, is_streamed=True)
        response = yield from send(request, reached=self._has_connected)
        self._has_connected, self._data = True, []
        self._silent_connections += 1
        return response

    def read(self, line: str) -> Event | None:
        """An event is complete only at its closing blank line, so half of one is never read."""
        if line.startswith("data:"):
            self._data.append(line.removeprefix("data:"))
        elif line.startswith(":"):
            self._silent_connections = 0
        elif self._data and not line:
            return self._take_event()
        return None

    def note_clean_end(self) -> None:
        """A stopping server also ends streams cleanly, so this counts only if the task is over."""
        self._is_over = self._is_over or self._was_finished_on_connect

    def _prepare_to_resume(self) -> Exchange[None]:
        if self._silent_connections >= _MAX_SILENT_CONNECTIONS:
            raise Unreachable(
                f"The events of {self._task_id} keep breaking off. "
                "A proxy in front of the marketplace must let server-sent events through."
            )
        yield _RECONNECT_PAUSE_SECONDS
        task = yield from requests.get_task(self._task_id, reached=True)
        self._was_finished_on_connect = task.status in FINISHED

    def _take_event(self) -> Event:
        try:
            event = wire.load("\n".join(self._data).encode(), Event)
        except msgspec.DecodeError as fault:
            raise PieceworkError(f"An event of {self._task_id} is unreadable: {fault}.") from None
        self._last_id, self._data, self._silent_connections = event.id, [], 0
        self._is_over = event.type == "task" and event.status in FINISHED
        return event


class Session:
    def __init__(self, http: httpx.Client) -> None:
        self.http = http

    def complete(self, exchange: Exchange[T]) -> T:
        answer = None
        try:
            while True:
                answer = self._perform(exchange.send(answer))
        except StopIteration as end:
            result: T = end.value
            return result

    def follow(self, stream: EventStream) -> Generator[Event, None, None]:
        while response := self.complete(stream.connect()):
            with closing(response), suppress(httpx.RequestError):
                yield from filter(None, map(stream.read, response.iter_lines()))
                stream.note_clean_end()

    def _perform(self, action: Request | float) -> ResponseOrError | None:
        if not isinstance(action, Request):
            time.sleep(action)
            return None
        try:
            response = self.http.send(action.build(self.http), stream=action.is_streamed)
            if not response.is_success:
                response.read()
        except httpx.RequestError as error:
            return error
        return response


class AsyncSession:
    def __init__(self, http: httpx.AsyncClient) -> None:
        self.http = http

    async def complete(self, exchange: Exchange[T]) -> T:
        answer = None
        try:
            while True:
                answer = await self._perform(exchange.send(answer))
        except StopIteration as end:
            result: T = end.value
            return result

    async def follow(self, stream: EventStream) -> AsyncGenerator[Event, None]:
        while response := await self.complete(stream.connect()):
            async with aclosing(response):
                with suppress(httpx.RequestError):
                    async for line in response.aiter_lines():
                        if event := stream.read(line):
                            yield event
                    stream.note_clean_end()

    async def _perform(self, action: Request | float) -> ResponseOrError | None:
        if not isinstance(action, Request):
            await asyncio.sleep(action)
            return None
        try:
            response = await self.http.send(action.build(self.http), stream=action.is_streamed)
            if not response.is_success:
                await response.aread()
        except httpx.RequestError as error:
            return error
        return response
