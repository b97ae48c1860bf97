"""Metrics as plain data, which one worker can send to another."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from piecework.server.telemetry.counts import Histogram


class Series(Struct, frozen=True, array_like=True):
    labels: tuple[str, ...]
    #: Of a histogram, its sum.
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
