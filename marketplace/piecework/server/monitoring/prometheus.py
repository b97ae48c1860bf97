"""Prometheus's text format. This module loads at the first scrape."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from prometheus_client import Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from piecework.server.counters import Family, Readings, Series


class _Gathered(Collector):
    def __init__(self) -> None:
        self._metrics: dict[str, Metric] = {}

    def add(self, readings: Readings, labels: dict[str, str]) -> None:
        for family in readings:
            name = family.name
            metric = self._metrics.setdefault(name, Metric(name, family.help, family.kind))
            for series in family.series:
                own = labels | dict(zip(family.labels, series.labels, strict=True))
                for suffix, more, value in _samples(family, series):
                    metric.add_sample(name + suffix, own | more, value)

    def collect(self) -> Iterable[Metric]:
        return self._metrics.values()


def as_text(shared: Readings, workers: Mapping[int, Readings]) -> bytes:
    """Workers' counts are kept apart: a sum would fall, and look reset, when one restarts."""
    gathered = _Gathered()
    gathered.add(shared, {})
    for number, readings in workers.items():
        gathered.add(readings, {"worker": str(number)})
    return generate_latest(gathered)


def of_process() -> Readings:
    """Memory, CPU and open files, under their usual names. Empty where there is no /proc."""
    return [
        Family(
            "counter" if metric.type == "counter" else "gauge",
            metric.name,
            metric.documentation,
            labels=(),
            series=[Series((), float(metric.samples[0].value))],
        )
        for metric in ProcessCollector(registry=None).collect()
    ]


def _samples(family: Family, series: Series) -> Iterator[tuple[str, dict[str, str], float]]:
    if family.kind != "histogram":
        yield "_total" if family.kind == "counter" else "", {}, series.value
        return
    bounds = [*(str(float(bound)) for bound in family.bounds), "+Inf"]
    for bound, count in zip(bounds, accumulate(series.buckets), strict=True):
        yield "_bucket", {"le": bound}, count
    yield "_count", {}, sum(series.buckets)
    yield "_sum", {}, series.value
