"""Audits, reports and the like: a few at a time, and with rests while tasks are being ordered."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from piecework.server.clock import loop_seconds
from piecework.server.load.entries import step_aside
from piecework.server.load.lines import Line
from piecework_schemas import limits

_REST_PER_SECOND = 4
_LONGEST_REST_SECONDS = 5
#: Fewer orders a second than this leave time to spare.
_BUSY_ORDERS_PER_SECOND = 20


class HeavyJobs:
    def __init__(self) -> None:
        self._line = Line(limits.HEAVY_JOBS_AT_ONCE, "reports and other long jobs under way")
        #: How many tasks have been ordered here.
        self.orders = 0

    @asynccontextmanager
    async def turn(self, party: str, *, is_begun: bool = False) -> AsyncIterator[None]:
        """The rest comes afterwards, so it delays only the next. A job that `is_begun` waits on."""
        step_aside()
        place = await (self._line.wait if is_begun else self._line.join)(party)
        orders_before = self.orders
        try:
            yield
        finally:
            seconds = loop_seconds() - place.since
            if self.orders - orders_before > seconds * _BUSY_ORDERS_PER_SECOND:
                rest_seconds = min(seconds * _REST_PER_SECOND, _LONGEST_REST_SECONDS)
                asyncio.get_running_loop().call_later(rest_seconds, place.leave)
            else:
                place.leave()
