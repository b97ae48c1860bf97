"""Metrics: what `/metrics` reports, and the start-up of tracing.

Label values never contain users' text. Backlog gauges come from the database, and so are the same
from every process.
"""

import asyncio
import os
from collections.abc import Mapping
from contextlib import AsyncExitStack
from datetime import datetime
from typing import Any, get_args

from sqlalchemy import Column, ColumnElement, RowMapping, func, literal, select

from piecework.server.bus.connection import Bus
from piecework.server.bus.instances import Instances
from piecework.server.clock import Clock, loop_seconds
from piecework.server.counters import (
    BatchCounts,
    Counts,
    Family,
    Histogram,
    Readings,
    counter,
    counters,
    gauge,
    gauges,
    histograms,
)
from piecework.server.db.database import Database, IgnoringOutage
from piecework.server.db.tables.quarantines import quarantines
from piecework.server.db.tables.tasks import failed_undos, tasks
from piecework.server.db.tables.webhooks import deliveries
from piecework.server.engine.instrumentation import TaskRecorder
from piecework.server.engine.runner import Runner
from piecework.server.jobs import BackgroundJobs
from piecework.server.monitoring.worker_group import WorkerGroup
from piecework.server.settings import needs_extra
from piecework.server.telemetry.context import current_process
from piecework_metering.stripe.tables import stripe_events
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.money import MICROS_PER_UNIT
from piecework_schemas.tasks import FINISHED, Outcome

_QUERY_SECONDS = 2
#: Each count stops here, so that a scrape stays cheap when a backlog is at its worst.
_MOST_COUNTED = 10_000
_QUEUES = {"webhooks": deliveries.c.due_at, "stripe_events": stripe_events.c.due_at}
_UP = "Whether PostgreSQL answered this scrape."
_LAG_SAMPLE_SECONDS = 0.25
_OTEL_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class Monitor:
    def __init__(
        self,
        process_id: str,
        database: Database,
        bus: Bus,
        instances: Instances,
        runner: Runner,
        recorder: TaskRecorder,
        clock: Clock,
    ) -> None:
        self._process_id = process_id
        self._database = database
        self._bus = bus
        self._instances = instances
        self._runner = runner
        self._recorder = recorder
        self._clock = clock
        self.workers = WorkerGroup(bus, self._read)

    def open(self, stack: AsyncExitStack) -> None:
        """Call this before other parts start, so that their last spans are sent when they stop."""
        current_process.set(self._process_id)
        if _wants_traces():
            self._open_traces(stack)

    def start(self, background: BackgroundJobs) -> None:
        self._background = background
        background.spawn(self._measure_lag())

    async def scrape(self) -> bytes:
        from piecework.server.monitoring.prometheus import as_text

        shared, answers = await asyncio.gather(
            _backlog_metrics(self._database, self._clock.now()), self.workers.gather()
        )
        workers = {
            number: [gauge("worker_up", "Whether it answered.", bool(answer)), *(answer or ())]
            for number, answer in answers.items()
        }
        return await asyncio.to_thread(as_text, shared, workers)

    def _open_traces(self, stack: AsyncExitStack) -> None:
        try:
            from piecework.server.engine.spans import Spans

            spans = Spans(self._process_id)
        except ValueError as fault:
            raise InvalidRequest(f"One of the OTEL_ variables is wrong: {fault}") from None
        except ImportError:
            raise InvalidRequest(
                f"{needs_extra('Tracing', 'otel')} Or unset {_OTEL_ENDPOINTS[0]}."
            ) from None
        self._recorder.spans = spans
        stack.push_async_callback(asyncio.to_thread, spans.close)

    def _read(self) -> Readings:
        from piecework.server.monitoring.prometheus import of_process

        counts = self._recorder.counts
        return [
            *_request_metrics(counts),
            *_task_metrics(counts),
            *_commit_metrics({"opening": counts.openings, "progress": counts.progress}),
            *self._read_gauges(),
            *_job_metrics(self._background),
            *of_process(),
        ]

    def _read_gauges(self) -> Readings:
        runner, database, nats = self._runner, self._database, self._bus.client
        online = sum(not self._instances.is_overdue(each) for each in self._instances)
        lags = self._recorder.counts.loop_lags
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

    async def _measure_lag(self) -> None:
        while True:
            due_at = loop_seconds() + _LAG_SAMPLE_SECONDS
            await asyncio.sleep(_LAG_SAMPLE_SECONDS)
            self._recorder.counts.loop_lags.add(max(0, loop_seconds() - due_at))


def _wants_traces() -> bool:
    """OpenTelemetry's variables are not settings: its SDK reads the rest of them itself."""
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    is_unwanted = os.environ.get("OTEL_TRACES_EXPORTER", "").lower() == "none"
    return any(map(os.environ.get, _OTEL_ENDPOINTS)) and not (is_disabled or is_unwanted)


def _request_metrics(counts: Counts) -> Readings:
    requests: dict[tuple[str, ...], Histogram] = {
        (method, route, str(status)): each
        for (method, route, status), each in counts.requests.items()
    }
    labels = ("method", "route", "status")
    return [
        histograms("request_seconds", "Requests, until the answer begins.", labels, requests),
        counters("refusals", "Errors that callers were given.", "code", counts.refusals),
    ]


def _task_metrics(counts: Counts) -> Readings:
    """Every series starts at 0, because `rate` would miss the first event of a new series."""
    tasks = {str(status): counts.tasks[status] for status in sorted(FINISHED)}
    attempts = {outcome: counts.attempts[outcome] for outcome in get_args(Outcome)}
    charged, cut = counts.charged / MICROS_PER_UNIT, counts.cut / MICROS_PER_UNIT
    return [
        _histograms_by(
            "status", "task_seconds", "Tasks that have ended, from order to end.", tasks
        ),
        _histograms_by("outcome", "attempt_seconds", "Attempts, by the agent's time.", attempts),
        counter("charged", "Charges for steps, in the currency.", charged),
        counter("cut", "The operator's part of those charges.", cut),
    ]


def _commit_metrics(batches: Mapping[str, BatchCounts]) -> Readings:
    sizes = {kind: each.sizes for kind, each in batches.items()}
    waits = {kind: each.waits for kind, each in batches.items()}
    writes = {kind: each.writes for kind, each in batches.items()}
    return [
        _histograms_by("kind", "commit_tasks", "Tasks in each commit.", sizes),
        _histograms_by(
            "kind", "commit_wait_seconds", "How long each commit's first task queued.", waits
        ),
        _histograms_by(
            "kind", "commit_seconds", "How long PostgreSQL took over each commit.", writes
        ),
    ]


def _job_metrics(background: BackgroundJobs) -> Readings:
    failures, failing = background.failures, background.failing
    return [
        counters("chore_failures", "Runs of a chore that failed.", "chore", failures),
        gauges("chore_failing", "Whether a chore's last run failed.", "chore", failing),
    ]


def _histograms_by(label: str, name: str, help: str, each: Mapping[str, Histogram]) -> Family:
    return histograms(name, help, (label,), {(key,): one for key, one in each.items()})


async def _backlog_metrics(database: Database, now: datetime) -> Readings:
    with IgnoringOutage():
        async with asyncio.timeout(_QUERY_SECONDS), database.connection() as connection:
            found = (await connection.execute(select(*_backlog_columns()))).mappings().one()
        return _backlog_gauges(found, now)
    return [gauge("database_up", _UP, False)]


def _backlog_gauges(found: RowMapping, now: datetime) -> Readings:
    waiting = {name: found[name] for name in ("tasks", *_QUEUES)}
    late = {name: max(0, (now - (found[f"{name}_due"] or now)).total_seconds()) for name in _QUEUES}
    return [
        gauge("database_up", _UP, True),
        gauges("backlog", "What waits to be run, sent or handled.", "queue", waiting),
        gauges("backlog_overdue_seconds", "How long the next try has been due.", "queue", late),
        gauge("failed_undos", "Failed undos that wait for the operator.", found["undos"]),
        gauge("quarantines_waiting", "Quarantines to decide on.", found["quarantines"]),
    ]


def _backlog_columns() -> list[ColumnElement[Any]]:
    """Each uses a partial index, except the failed undos and quarantines, which are few."""
    return [
        _count(tasks.c.finished_at.is_(None) & tasks.c.owner.is_(None)).label("tasks"),
        _count(failed_undos.c.resolved_at.is_(None)).label("undos"),
        _count(quarantines.c.needs_decision).label("quarantines"),
        *(_count(due_at.is_not(None)).label(name) for name, due_at in _QUEUES.items()),
        *(_earliest(due_at).label(f"{name}_due") for name, due_at in _QUEUES.items()),
    ]


def _count(which: ColumnElement[bool]) -> ColumnElement[int]:
    some = select(literal(1)).where(which).limit(_MOST_COUNTED).subquery()
    return select(func.count()).select_from(some).scalar_subquery()


def _earliest(due_at: Column[datetime]) -> ColumnElement[datetime]:
    return select(func.min(due_at)).where(due_at.is_not(None)).scalar_subquery()
