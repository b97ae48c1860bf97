"""How a cancellation or a deadline reaches a task's steps, wherever they are waiting."""

import asyncio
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

    def request_after(self, seconds: float) -> asyncio.TimerHandle:
        """Sets a deadline, until the handle is cancelled."""
        if seconds <= 0:
            self.request("deadline")
        return asyncio.get_running_loop().call_later(seconds, self.request, "deadline")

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
