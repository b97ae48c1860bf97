"""The platform's clock, which tests may replace."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property, partial

from piecework_adapters.net.loop_stalls import Stalls


class Clock:
    now: Callable[[], datetime] = staticmethod(partial(datetime.now, UTC))
    #: Seconds for measuring durations. Billing uses these, so a change of the system date cannot
    #: change a bill.
    monotonic: Callable[[], float] = staticmethod(time.monotonic)

    def running(self) -> float:
        """Like `monotonic`, but it stands still while this process is stalled."""
        return self.monotonic() - self.stalls.total_seconds()

    @cached_property
    def stalls(self) -> Stalls:
        return Stalls()

    async def watch_for_stalls(self) -> None:
        await self.stalls.watch()


#: For timeouts, which must follow the event loop's time even when a test replaces the `Clock`.
loop_seconds = time.monotonic
