"""What a process has done since it started.

These are plain numbers, because one event loop writes them all. The locks and label look-ups of
prometheus-client's own counters would cost a paid call several times as much.
"""

from bisect import bisect_left
from collections import defaultdict
from functools import partial

#: The upper bounds of buckets: seconds of the marketplace's own work, of agents' work, and sizes.
QUICK_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
SLOW_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600)
SIZES = (1, 4, 16, 64, 256)


class Histogram:
    __slots__ = ("bounds", "buckets", "sum")

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = bounds
        #: Not cumulative. The last is for what exceeds every bound.
        self.buckets = [0] * (len(bounds) + 1)
        self.sum = 0.0

    def add(self, value: float) -> None:
        self.buckets[bisect_left(self.bounds, value)] += 1
        self.sum += value


class BatchCounts:
    def __init__(self) -> None:
        self.sizes = Histogram(SIZES)
        self.waits = Histogram(QUICK_SECONDS)
        self.writes = Histogram(QUICK_SECONDS)

    def add(self, size: int, wait_seconds: float, write_seconds: float) -> None:
        self.sizes.add(size)
        self.waits.add(wait_seconds)
        self.writes.add(write_seconds)


class Counts:
    def __init__(self) -> None:
        slow = partial(Histogram, SLOW_SECONDS)
        #: By method, route and status.
        self.requests: defaultdict[tuple[str, str, int], Histogram] = defaultdict(slow)
        #: By the error's code.
        self.refusals: defaultdict[str, int] = defaultdict(int)
        #: By the status that they ended with.
        self.tasks: defaultdict[str, Histogram] = defaultdict(slow)
        #: By outcome.
        self.attempts: defaultdict[str, Histogram] = defaultdict(slow)
        self.charged = 0
        self.cut = 0
        self.openings = BatchCounts()
        self.progress = BatchCounts()
        self.loop_lags = Histogram(QUICK_SECONDS)
