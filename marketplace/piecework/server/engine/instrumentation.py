"""Task metrics and traces. They are recorded after each commit, so nothing counts twice."""

import logging
from typing import TYPE_CHECKING

from piecework.server.counters import Counts
from piecework.server.tasks.live import LiveTask, PendingWrites
from piecework.server.telemetry.context import TraceContext, request_header

if TYPE_CHECKING:
    from piecework.server.engine.spans import Spans

log = logging.getLogger(__name__)


class TaskRecorder:
    def __init__(self) -> None:
        self.counts = Counts()
        #: None unless traces are switched on.
        self.spans: Spans | None = None

    def trace_context_for(self, traceparent: str | None) -> TraceContext | None:
        """For a new task. Unless it is a hire, its caller's trace is in the request's header."""
        if not self.spans:
            return None
        return self.spans.begin(TraceContext.parse(traceparent or request_header(b"traceparent")))

    def note_commit(self, task: LiveTask, changes: PendingWrites, *, is_last: bool) -> None:
        counts, order, state = self.counts, task.order, task.state
        for row, _, _ in changes.attempts:
            counts.attempts[row.outcome].add(row.elapsed_ms / 1000)
        for posting in changes.postings:
            counts.charged += posting.base + posting.overage
            counts.cut += posting.cut
        if is_last and state.finished_at and not order.probe_for:
            counts.tasks[state.status].add((state.finished_at - order.created_at).total_seconds())
            log.debug("The task has ended as %s", state.status)
        if self.spans and order.trace_context and order.trace_context.is_sampled:
            self.spans.report(task, order.trace_context, changes, is_last=is_last)
