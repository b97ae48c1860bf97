"""Trace context propagation, for an agent that uses OpenTelemetry itself."""

import sys
from contextlib import AbstractContextManager, nullcontext

_UNTRACED = nullcontext()


def handler_span(traceparent: str | None, name: str) -> AbstractContextManager[object]:
    """A parent for the handler's spans. It records no exception, since one may quote the input."""
    if not (traceparent and _is_loaded()):
        return _UNTRACED
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return trace.get_tracer("piecework").start_as_current_span(
        name,
        TraceContextTextMapPropagator().extract({"traceparent": traceparent}),
        trace.SpanKind.SERVER,
        record_exception=False,
        set_status_on_exception=False,
    )


def current_traceparent() -> str | None:
    if not _is_loaded():
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    return headers.get("traceparent")


def _is_loaded() -> bool:
    """An agent that has not imported it has nowhere to send a span."""
    return "opentelemetry.trace" in sys.modules
