"""Measures event loop stalls, so that they are not counted in an agent's time.

A stall is a time in which the event loop did not run: one callback blocked it, or the process was
paused. An answer that arrives during a stall is read late, and would look slow.
"""

import asyncio
import math
import time
from bisect import bisect_right
from operator import itemgetter
from types import TracebackType

#: How often the loop is probed, and how late a probe must be to count as a stall.
_PROBE_SECONDS = 0.025
#: The running time in which a request surely leaves this process, or an answer is surely read.
_TRANSIT_SECONDS = 0.5
_REMEMBERED_STALLS = 50_000


class Stalls:
    """Counts nothing unless `watch` is running."""

    def __init__(self) -> None:
        self._total_seconds = 0.0
        self._probe_due_at = math.inf
        #: For each stall, the running time at which it came and the total before it.
        self._history: list[tuple[float, float]] = []

    async def watch(self) -> None:
        try:
            while True:
                self._probe_due_at = time.monotonic() + _PROBE_SECONDS
                await asyncio.sleep(_PROBE_SECONDS)
                self._record()
        finally:
            self._probe_due_at = math.inf

    def current_seconds(self) -> float:
        """How long the stall that is not over yet has lasted. Any thread may ask."""
        late_seconds = time.monotonic() - self._probe_due_at
        return late_seconds if late_seconds > _PROBE_SECONDS else 0.0

    def total_seconds(self) -> float:
        return self._total_seconds + self.current_seconds()

    def total_as_of(self, running_time: float) -> float:
        """`running_time` is a reading of the monotonic clock, less the total at that moment."""
        later = bisect_right(self._history, running_time, key=itemgetter(0))
        return self._history[later][1] if later < len(self._history) else self._total_seconds

    def add(self, seconds: float) -> None:
        """Counts the last `seconds`, in which answers waited unread, as a stall."""
        self._history.append(
            (time.monotonic() - seconds - self._total_seconds, self._total_seconds)
        )
        self._total_seconds += seconds
        if len(self._history) > 2 * _REMEMBERED_STALLS:
            del self._history[:_REMEMBERED_STALLS]

    def _record(self) -> None:
        if seconds := self.current_seconds():
            self.add(seconds)


class Stopwatch:
    """Times the other side of a call, from now.

    With `is_one_exchange`, the other side works by itself between one request and one answer.
    Then a stall counts only if it may have delayed one of those two messages.
    """

    __slots__ = ("_stalled_before", "_stalls", "_started_at", "is_one_exchange")

    def __init__(self, stalls: Stalls, *, is_one_exchange: bool = False) -> None:
        self.is_one_exchange = is_one_exchange
        self._stalls = stalls
        self._started_at = time.monotonic()
        self._stalled_before = stalls.total_seconds()

    def delay_seconds(self) -> float:
        """How much of the elapsed time may be due to this process's stalls."""
        stalls, before = self._stalls, self._stalled_before
        total = stalls.total_seconds()
        if total > before and self.is_one_exchange:
            sent_by = self._started_at - before + _TRANSIT_SECONDS
            read_from = time.monotonic() - total - _TRANSIT_SECONDS
            if sent_by < read_from:
                total -= stalls.total_as_of(read_from) - stalls.total_as_of(sent_by)
        return max(0.0, total - before)

    def seconds_with_stalls(self) -> float:
        return time.monotonic() - self._started_at

    def seconds(self) -> float:
        return self.seconds_with_stalls() - self.delay_seconds()

    def timeout(self, seconds: float) -> "_Timeout":
        """Like `asyncio.timeout`, but it expires when this stopwatch shows `seconds`."""
        return _Timeout(self, seconds)


class _Timeout:
    __slots__ = ("_seconds", "_stopwatch", "_timeout", "_timer")

    def __init__(self, stopwatch: Stopwatch, seconds: float) -> None:
        self._stopwatch = stopwatch
        self._seconds = seconds
        self._timeout = asyncio.Timeout(None)

    async def __aenter__(self) -> asyncio.Timeout:
        # Stalls only make the stopwatch show less, so this first check is never late.
        self._check_after(self._seconds - self._stopwatch.seconds_with_stalls())
        return await self._timeout.__aenter__()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._timer.cancel()
        await self._timeout.__aexit__(kind, error, traceback)

    def _check_after(self, seconds: float) -> None:
        self._timer = asyncio.get_running_loop().call_later(max(0, seconds), self._check)

    def _check(self) -> None:
        if self._timeout.expired():
            return
        if (seconds_left := self._seconds - self._stopwatch.seconds()) <= 0:
            self._timeout.reschedule(0)
        else:
            # A recent stall stops counting once it is clear that no answer was waiting behind it.
            self._check_after(min(seconds_left + 0.001, _TRANSIT_SECONDS))
