"""Bounded waits that show they are still alive."""

import time
from collections.abc import Callable
from dataclasses import dataclass

Report = Callable[[str], None]

_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Progress:
    report: Report
    reminder_seconds: float = 5

    def wait(self, done: Callable[[], bool], doing: str, most_seconds: float) -> bool:
        """Whether `done` came true in time. A long wait is reported as "Still <doing>"."""
        started = reminded = time.monotonic()
        while not done():
            now = time.monotonic()
            if now - started > most_seconds:
                return False
            if now - reminded >= self.reminder_seconds:
                self.report(f"Still {doing} ({now - started:.0f} s)")
                reminded = now
            time.sleep(_POLL_SECONDS)
        return True
