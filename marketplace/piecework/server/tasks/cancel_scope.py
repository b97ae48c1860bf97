"""Cancel scopes: a cancellation or a deadline interrupts a task's steps wherever they wait."""

import asyncio
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import Literal

StopReason = Literal["cancelled", "deadline"]

#: Shorter than the five seconds that a cancel request waits, so its response has the outcome.
_GRACE_SECONDS = 4


class CancelScope:
    def __init__(self) -> None:
        self.reason: StopReason | None = None
        self.waits: set[asyncio.Timeout] = set()
        self._for_effects: CancelScope | None = None

    def for_effects(self) -> "CancelScope":
        """The scope for a step with effects that has been sent, which should be allowed to finish.

        A deadline does not interrupt it. A cancellation does, after a grace period.
        """
        if self._for_effects is None:
            self._for_effects = CancelScope()
            if self.reason == "cancelled":
                self._for_effects.request("cancelled")
        return self._for_effects

    def request(self, reason: StopReason) -> None:
        """A cancellation overrides a deadline, since it also stops the steps with effects."""
        if self.reason == "cancelled":
            return
        self.reason = reason
        if reason == "cancelled" and self._for_effects:
            loop = asyncio.get_running_loop()
            loop.call_later(_GRACE_SECONDS, self._for_effects.request, reason)
        for wait in self.waits:
            if not wait.expired():
                wait.reschedule(0)

    def request_after(self, seconds: float) -> asyncio.TimerHandle:
        """Sets a deadline, until the handle is cancelled."""
        if seconds <= 0:
            self.request("deadline")
        return asyncio.get_running_loop().call_later(seconds, self.request, "deadline")

    def within(self, seconds: float) -> "Wait":
        """Like `asyncio.timeout`, but it also expires on a stop. `reason` tells the two apart."""
        return Wait(self, asyncio.timeout(seconds))


class Wait:
    """A time limit, such as `asyncio.timeout` or a stopwatch's, that a stop ends early."""

    def __init__(
        self, stop: CancelScope, limit: AbstractAsyncContextManager[asyncio.Timeout]
    ) -> None:
        self._stop = stop
        self._limit = limit
        self._timeout: asyncio.Timeout | None = None

    def expire(self) -> None:
        """End this one wait now, if it is still going on."""
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(0)

    async def __aenter__(self) -> None:
        self._timeout = await self._limit.__aenter__()
        self._stop.waits.add(self._timeout)
        if self._stop.reason:
            self.expire()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._stop.waits.discard(self._timeout)
        self._timeout = None
        await self._limit.__aexit__(kind, error, traceback)
