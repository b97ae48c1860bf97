"""Metric counters and histograms, and their snapshots.

The counters are plain numbers, because one event loop writes them all. The locks and label look-ups
of prometheus-client's counters would cost a paid call several times as much. A snapshot is a list
of `Family`, which one worker can send to another.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Literal

from msgspec import Struct

#: Upper bounds of histogram buckets: for the server's own work, for agents' work, and for sizes.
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


class Series(Struct, frozen=True, array_like=True):
    labels: tuple[str, ...]
    #: For a histogram, this is the sum.
    value: float
    buckets: list[int] = []


class Family(Struct, frozen=True, array_like=True):
    kind: Literal["counter", "gauge", "histogram"]
    name: str
    help: str
    labels: tuple[str, ...]
    series: list[Series]
    bounds: tuple[float, ...] = ()


Readings = list[Family]


def gauge(name: str, help: str, value: float) -> Family:
    return Family("gauge", f"piecework_{name}", help, (), [Series((), float(value))])


def counter(name: str, help: str, value: float) -> Family:
    return Family("counter", f"piecework_{name}", help, (), [Series((), float(value))])


def gauges(name: str, help: str, label: str, values: Mapping[str, float]) -> Family:
    return Family("gauge", f"piecework_{name}", help, (label,), _series(values))


def counters(name: str, help: str, label: str, values: Mapping[str, float]) -> Family:
    return Family("counter", f"piecework_{name}", help, (label,), _series(values))


def histograms(
    name: str, help: str, labels: tuple[str, ...], each: Mapping[tuple[str, ...], Histogram]
) -> Family:
    series = [Series(key, one.sum, list(one.buckets)) for key, one in each.items()]
    bounds = next((one.bounds for one in each.values()), ())
    return Family("histogram", f"piecework_{name}", help, labels, series, bounds)


def _series(values: Mapping[str, float]) -> list[Series]:
    return [Series((key,), float(value)) for key, value in values.items()]
