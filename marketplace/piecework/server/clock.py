"""The platform's clock, which tests may replace."""

import time
from datetime import UTC, datetime


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        """Seconds for measuring. Billing uses these, so setting the date cannot change a bill."""
        return time.monotonic()
