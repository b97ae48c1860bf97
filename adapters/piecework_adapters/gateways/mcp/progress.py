"""What a client hears during a tool call: the task's progress and pieces, and a heartbeat."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import aclosing, asynccontextmanager
from itertools import count

from piecework_adapters.gateways.backend import GatewayBackend
from piecework_adapters.gateways.mcp.transport import Exchange
from piecework_schemas.tasks import Event, Task, is_finished_or_asking

#: How long a result waits for the notifications that come before it.
_CATCH_UP_SECONDS = 0.5
#: The shortest time-out that a common client has by default is 5 s.
_HEARTBEAT_SECONDS = 2


class ProgressRelay:
    def __init__(self, backend: GatewayBackend, exchange: Exchange) -> None:
        self._backend = backend
        self._exchange = exchange
        self._numbers = count(1)
        self._relaying: asyncio.Task[None] | None = None
        self._started: list[asyncio.Task[None]] = []

    def follow(self, task_id: str) -> None:
        if self._exchange.progress_token is not None and not self._relaying:
            self._relaying = self._start(self._relay(task_id))

    @asynccontextmanager
    async def during_call(self) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        timer = loop.call_later(_HEARTBEAT_SECONDS, lambda: self._start(self._beat()))
        try:
            yield
            if self._relaying:
                await asyncio.wait([self._relaying], timeout=_CATCH_UP_SECONDS)
        finally:
            timer.cancel()
            while self._started:
                self._started.pop().cancel()

    def _start(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        self._started.append(started := asyncio.create_task(work))
        # The call itself reports any error.
        started.add_done_callback(lambda done: done.cancelled() or done.exception())
        return started

    async def _beat(self) -> None:
        """A notification with no message keeps a client from timing out."""
        while True:
            has_asked = self._exchange.progress_token is not None
            await (self._notify(None) if has_asked else self._exchange.keep_alive())
            await asyncio.sleep(_HEARTBEAT_SECONDS)

    async def _relay(self, task_id: str) -> None:
        async with aclosing(self._backend.follow(task_id)) as changes:
            async for change in changes:
                if isinstance(change, Event):
                    await self._notify(_message_of(change))
                elif isinstance(change, Task) and is_finished_or_asking(change):
                    return

    async def _notify(self, message: str | None) -> None:
        said = {"progressToken": self._exchange.progress_token, "progress": next(self._numbers)}
        await self._exchange.notify(
            "notifications/progress", said | {"message": message} if message else said
        )


def _message_of(event: Event) -> str | None:
    if event.type == "reset":
        return "\n[The text so far is withdrawn.]\n"
    return event.text or event.message
