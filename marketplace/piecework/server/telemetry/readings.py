"""One process's metrics. Every label's values are the marketplace's own words."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, get_args

from piecework.server.background import Background
from piecework.server.telemetry.counts import BatchCounts, Counts, Histogram
from piecework.server.telemetry.families import (
    Family,
    Readings,
    counter,
    counters,
    gauge,
    gauges,
    histograms,
)
from piecework_schemas.money import MICROS_PER_UNIT
from piecework_schemas.tasks import FINISHED, Outcome

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace


def of_requests(counts: Counts) -> Readings:
    requests: dict[tuple[str, ...], Histogram] = {
        (method, route, str(status)): each
        for (method, route, status), each in counts.requests.items()
    }
    labels = ("method", "route", "status")
    return [
        histograms("request_seconds", "Requests, until the answer begins.", labels, requests),
        counters("refusals", "Errors that callers were given.", "code", counts.refusals),
    ]


def of_tasks(counts: Counts) -> Readings:
    """A series that began at 1 would hide its first event from `rate`, so all are there from 0."""
    tasks = {str(status): counts.tasks[status] for status in sorted(FINISHED)}
    attempts = {outcome: counts.attempts[outcome] for outcome in get_args(Outcome)}
    charged, cut = counts.charged / MICROS_PER_UNIT, counts.cut / MICROS_PER_UNIT
    return [
        _by("status", "task_seconds", "Tasks that have ended, from order to end.", tasks),
        _by("outcome", "attempt_seconds", "Attempts, by the agent's time.", attempts),
        counter("charged", "Charges for steps, in the currency.", charged),
        counter("cut", "The operator's part of those charges.", cut),
    ]


def of_commits(batches: Mapping[str, BatchCounts]) -> Readings:
    sizes = {kind: each.sizes for kind, each in batches.items()}
    waits = {kind: each.waits for kind, each in batches.items()}
    writes = {kind: each.writes for kind, each in batches.items()}
    return [
        _by("kind", "commit_tasks", "Tasks in each commit.", sizes),
        _by("kind", "commit_wait_seconds", "How long each commit's first task queued.", waits),
        _by("kind", "commit_seconds", "How long PostgreSQL took over each commit.", writes),
    ]


def of_parts(market: "Marketplace") -> Readings:
    runner, database, nats = market.runner, market.database, market.bus.client
    instances = market.exchange.instances
    online = sum(not instances.is_overdue(each) for each in instances)
    lags = market.recorder.counts.loop_lags
    return [
        gauge("tasks_in_flight", "Tasks that this worker runs.", runner.tasks_in_flight),
        counter("adoptions", "Tasks taken over for want of a living owner.", runner.adoptions),
        gauge("instances_online", "Agents' instances that this worker hears.", online),
        gauge("nats_up", "Whether this worker is connected to NATS.", nats.is_connected),
        counter("nats_reconnects", "Times that it connected again.", nats.stats["reconnects"]),
        gauge("pool_connections", "The size of its pool for PostgreSQL.", database.pool_size),
        gauge("pool_connections_in_use", "Those that are taken.", database.connections_in_use),
        histograms("loop_lag_seconds", "How late the event loop ran a timer.", (), {(): lags}),
    ]


def of_chores(background: Background) -> Readings:
    failures, failing = background.failures, background.failing
    return [
        counters("chore_failures", "Runs of a chore that failed.", "chore", failures),
        gauges("chore_failing", "Whether a chore's last run failed.", "chore", failing),
    ]


def _by(label: str, name: str, help: str, each: Mapping[str, Histogram]) -> Family:
    return histograms(name, help, (label,), {(key,): one for key, one in each.items()})
