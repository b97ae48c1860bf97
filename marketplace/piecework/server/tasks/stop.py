"""How a cancellation or a deadline reaches a task's steps, wherever they are waiting."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Literal

StopReason = Literal["cancelled", "deadline"]


class Stop:
    def __init__(self) -> None:
        self.reason: StopReason | None = None
        self.waits: set[asyncio.Timeout] = set()

    def request(self, reason: StopReason) -> None:
        self.reason = self.reason or reason
        for wait in self.waits:
            if not wait.expired():
                wait.reschedule(0)

    @contextmanager
    def at_deadline(self, seconds: float | None) -> Iterator[None]:
        if seconds is None:
            yield
            return
        if seconds <= 0:
            self.request("deadline")
        timer = asyncio.get_running_loop().call_later(seconds, self.request, "deadline")
        try:
            yield
        finally:
            timer.cancel()

    def within(self, seconds: float) -> "_Wait":
        """Like `asyncio.timeout`, but a stop ends the wait too. `reason` then tells which."""
        return _Wait(self, asyncio.timeout(0 if self.reason else seconds))


class _Wait:
    def __init__(self, stop: Stop, timeout: asyncio.Timeout) -> None:
        self._stop = stop
        self._timeout = timeout

    async def __aenter__(self) -> None:
        self._stop.waits.add(await self._timeout.__aenter__())

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._stop.waits.discard(self._timeout)
        await self._timeout.__aexit__(kind, error, traceback)
