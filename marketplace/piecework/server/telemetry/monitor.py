"""Starts a process's telemetry, and answers a scrape."""

import asyncio
import os
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from piecework.server.background import Background
from piecework.server.clock import loop_seconds
from piecework.server.extras import needs_extra
from piecework.server.telemetry import readings
from piecework.server.telemetry.backlogs import of_database
from piecework.server.telemetry.families import Readings, gauge
from piecework.server.telemetry.surroundings import current_process
from piecework.server.telemetry.team import Team
from piecework_schemas.errors import InvalidRequest

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace

_LAG_SAMPLE_SECONDS = 0.25
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class Monitor:
    def __init__(self, market: "Marketplace") -> None:
        self._market = market
        self.team = Team(market.bus, self._read)

    def open(self, stack: AsyncExitStack) -> None:
        """Before all other parts start, so that their last spans are sent when they stop."""
        current_process.set(self._market.process_id)
        if _wants_traces():
            self._open_traces(stack)

    def start(self, background: Background) -> None:
        self._background = background
        background.spawn(self._measure_lag())

    async def scrape(self) -> bytes:
        from piecework.server.telemetry.exposition import as_text

        market = self._market
        shared, answers = await asyncio.gather(
            of_database(market.database, market.clock.now()), self.team.gather()
        )
        workers = {
            number: [gauge("worker_up", "Whether it answered.", bool(answer)), *(answer or ())]
            for number, answer in answers.items()
        }
        return await asyncio.to_thread(as_text, shared, workers)

    def _open_traces(self, stack: AsyncExitStack) -> None:
        try:
            from piecework.server.telemetry.spans import Spans

            spans = Spans(self._market.process_id)
        except ValueError as fault:
            raise InvalidRequest(f"One of the OTEL_ variables is wrong: {fault}") from None
        except ImportError:
            raise InvalidRequest(
                f"{needs_extra('Tracing', 'otel')} Or unset {_ENDPOINTS[0]}."
            ) from None
        self._market.recorder.spans = spans
        stack.push_async_callback(asyncio.to_thread, spans.close)

    def _read(self) -> Readings:
        from piecework.server.telemetry.exposition import of_process

        counts = self._market.recorder.counts
        return [
            *readings.of_requests(counts),
            *readings.of_tasks(counts),
            *readings.of_commits({"opening": counts.openings, "progress": counts.progress}),
            *readings.of_parts(self._market),
            *readings.of_chores(self._background),
            *of_process(),
        ]

    async def _measure_lag(self) -> None:
        while True:
            due_at = loop_seconds() + _LAG_SAMPLE_SECONDS
            await asyncio.sleep(_LAG_SAMPLE_SECONDS)
            self._market.recorder.counts.loop_lags.add(max(0, loop_seconds() - due_at))


def _wants_traces() -> bool:
    """OpenTelemetry's variables are not settings: its SDK reads the rest of them itself."""
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    is_unwanted = os.environ.get("OTEL_TRACES_EXPORTER", "").lower() == "none"
    return any(map(os.environ.get, _ENDPOINTS)) and not (is_disabled or is_unwanted)
