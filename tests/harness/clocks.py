"""Clocks that a test moves."""

from datetime import timedelta

from piecework.server.clock import Clock


class SkippingClock(Clock):
    """A stopwatch that stands still until `seconds` is raised. The date moves on by as much."""

    seconds = 0.0

    def now(self):
        return super().now() + timedelta(seconds=self.seconds)

    def monotonic(self):
        return self.seconds

    async def watch_for_stalls(self):
        """A stall does not move this stopwatch, so there is nothing to take off its readings."""


class SetClock(Clock):
    """A calendar that runs on from wherever it was last set."""

    def __init__(self, moment):
        self.set(moment)

    def set(self, moment):
        self._ahead = moment - super().now()

    def now(self):
        return super().now() + self._ahead
