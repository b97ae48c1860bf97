"""A task's progress lines and pieces, as MCP progress notifications."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from itertools import count

from piecework_adapters.gateways.backend import GatewayBackend
from piecework_schemas.tasks import Event, Task, is_finished_or_asking

#: Takes a number that only grows, a total, and a message.
Notify = Callable[[float, float | None, str | None], Awaitable[None]]
#: How long a result waits for the notifications that come before it.
_CATCH_UP_SECONDS = 0.5


class ProgressRelay:
    def __init__(self, backend: GatewayBackend, notify: Notify | None) -> None:
        """`notify` is None if the client has not asked for progress."""
        self._backend = backend
        self._notify = notify
        self._relaying: asyncio.Task[None] | None = None

    def follow(self, task_id: str) -> None:
        if self._notify and not self._relaying:
            self._relaying = asyncio.create_task(self._relay(task_id, self._notify))

    @asynccontextmanager
    async def during_call(self) -> AsyncIterator[None]:
        try:
            yield
            if self._relaying:
                await asyncio.wait([self._relaying], timeout=_CATCH_UP_SECONDS)
        finally:
            if self._relaying:
                self._relaying.cancel()
                # The call itself reports any error.
                self._relaying.add_done_callback(lambda done: done.cancelled() or done.exception())

    async def _relay(self, task_id: str, notify: Notify) -> None:
        """A notification with no message keeps a client from timing out."""
        numbers = count(1)
        async with aclosing(self._backend.follow(task_id)) as changes:
            async for change in changes:
                if isinstance(change, Event):
                    await notify(next(numbers), None, _message_of(change))
                elif not isinstance(change, Task):
                    await notify(next(numbers), None, None)
                elif is_finished_or_asking(change):
                    return


def _message_of(event: Event) -> str | None:
    if event.type == "reset":
        return "\n[The text so far is withdrawn.]\n"
    return event.text or event.message
