"""The platform's clock, which tests may replace."""

import time
from datetime import UTC, datetime


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        """Seconds for measuring. Billing uses these, so setting the date cannot change a bill."""
        return time.monotonic()


#: For waits, which must keep to the event loop's time whatever a test does to the `Clock`.
loop_seconds = time.monotonic
