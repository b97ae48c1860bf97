"""The platform's clock, which tests may replace."""

import asyncio
import time
from datetime import UTC, datetime


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        """Seconds for measuring. Billing uses these, so setting the date cannot change a bill."""
        return time.monotonic()


def loop_seconds() -> float:
    """For waits, which must keep to the same time as `asyncio.timeout`."""
    return asyncio.get_running_loop().time()
