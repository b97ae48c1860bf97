"""OpenTelemetry spans, created after the commit of what they describe. They hold no payloads.

This module is imported only when tracing is on. Its provider is not made the global one, because
libraries would then add their own spans, with addresses and error messages.
"""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, StatusCode, TraceFlags

from piecework.server.tasks.live import AttemptRow, LiveTask, PendingWrites
from piecework.server.tasks.state import TaskState
from piecework.server.telemetry.context import TraceContext, span_id
from piecework_schemas.tasks import Event, Step

_NON_ERROR_OUTCOMES = frozenset({"verified", "undone", "input_required", "cancelled"})
_Period = tuple[datetime, datetime]


class _ChosenIds(RandomIdGenerator):
    """The SDK's only way to give a span an id that was already sent in a `traceparent` header."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Spans:
    def __init__(self, process_id: str) -> None:
        own = {
            "service.name": "piecework",
            "service.version": version("piecework"),
            "service.instance.id": process_id,
        }
        resource = Resource.create(own).merge(OTELResourceDetector().detect())
        # The sampler that the operator chose is asked once, when a task is ordered.
        self._sampler = TracerProvider(resource=resource, shutdown_on_exit=False).sampler
        self._ids = _ChosenIds()
        self._provider = TracerProvider(
            ALWAYS_ON, resource, shutdown_on_exit=False, id_generator=self._ids
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("piecework")

    def close(self) -> None:
        """Blocks while the last spans are sent."""
        self._provider.shutdown()

    def begin(self, callers: TraceContext | None) -> TraceContext:
        context = callers or TraceContext(
            f"{RandomIdGenerator().generate_trace_id():032x}", None, False
        )
        sampling = self._sampler.should_sample(
            _parent_context(context), int(context.trace_id, 16), "task"
        )
        return context._replace(is_sampled=sampling.decision is Decision.RECORD_AND_SAMPLE)

    def report(
        self, task: LiveTask, context: TraceContext, changes: PendingWrites, *, is_last: bool
    ) -> None:
        if changes.attempts:
            ends = _ends_of_attempts(task.state)
            for row, _, _ in changes.attempts:
                self._report_attempt(task, context, row, ends[row.id])
        if is_last:
            moves = _events_by_step(task.state, "step")
            for step in task.state.steps:
                self._report_step(task, context, step.shown, moves[step.shown.name])
            self._report_task(task, context)

    def _report_task(self, task: LiveTask, context: TraceContext) -> None:
        order, state = task.order, task.state
        facts = {
            "task.id": task.id,
            "account.id": order.account_id,
            "status": state.status,
            "charge": str(state.charge().total),
        }
        period = (order.created_at, state.finished_at or order.created_at)
        error = state.error.code if state.error and state.status != "cancelled" else None
        self._send("task", SpanKind.SERVER, task.id, context, period, facts, error)

    def _report_step(
        self, task: LiveTask, context: TraceContext, step: Step, moves: list[Event]
    ) -> None:
        facts = {
            "step.id": step.id,
            "capability": step.capability,
            "status": step.status,
            "charge": str(step.charge.total),
        }
        times = [move.at for move in moves] or [task.order.created_at]
        parent = context._replace(parent_id=span_id(task.id))
        name, error = f"step {step.capability}", step.error.code if step.error else None
        self._send(name, SpanKind.INTERNAL, step.id, parent, (times[0], times[-1]), facts, error)

    def _report_attempt(
        self, task: LiveTask, context: TraceContext, row: AttemptRow, ended_at: datetime
    ) -> None:
        facts: dict[str, str | int] = {
            "attempt.id": row.id,
            "agent": task.versions[row.version_id].listing.name,
            "outcome": row.outcome,
            "tool_calls": row.tool_calls,
        }
        parent = context._replace(parent_id=span_id(row.step_id))
        error = None if row.outcome in _NON_ERROR_OUTCOMES else row.outcome
        name, period = f"attempt {row.capability_id}", (row.started_at, ended_at)
        self._send(name, SpanKind.CLIENT, row.id, parent, period, facts, error)

    def _send(
        self,
        name: str,
        kind: SpanKind,
        id: str,
        context: TraceContext,
        period: _Period,
        facts: Mapping[str, str | int],
        error: str | None,
    ) -> None:
        self._ids.trace_id, self._ids.span_id = int(context.trace_id, 16), int(span_id(id), 16)
        began_ns, ended_ns = (round(at.timestamp() * 1e6) * 1000 for at in period)
        attributes = {f"piecework.{key}": fact for key, fact in facts.items()}
        span = self._tracer.start_span(
            name, _parent_context(context), kind, attributes, start_time=began_ns
        )
        if error:
            span.set_attribute("error.type", error)
            span.set_status(StatusCode.ERROR)
        span.end(max(began_ns, ended_ns))


def _parent_context(context: TraceContext) -> Context:
    if not context.parent_id:
        return Context()
    ids, flags = (int(context.trace_id, 16), int(context.parent_id, 16)), int(context.is_sampled)
    parent = SpanContext(*ids, is_remote=True, trace_flags=TraceFlags(flags))
    return trace.set_span_in_context(NonRecordingSpan(parent), Context())


def _ends_of_attempts(state: TaskState) -> dict[str, datetime]:
    """A step has one event for each of its attempts, in the same order."""
    ends = _events_by_step(state, "attempt")
    return {
        attempt.id: end.at
        for step in state.steps
        for attempt, end in zip(step.shown.attempts, ends[step.shown.name], strict=False)
    }


def _events_by_step(state: TaskState, kind: str) -> defaultdict[str | None, list[Event]]:
    events = defaultdict(list)
    for event in state.events:
        if event.type == kind:
            events[event.step].append(event)
    return events
