"""A circuit breaker: what keeps failing is left alone for a while."""

import time
from collections.abc import Callable


class Breaker:
    """Opens after `failures` in a row. Then it lets one call try every `pause_seconds`.

    Each skill has its own. Give one to several skills that depend on the same service.
    """

    def __init__(
        self,
        *,
        failures: int = 5,
        pause_seconds: float = 30,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._most_failures = failures
        self._pause_seconds = pause_seconds
        self._clock = clock
        self._failures = 0
        self._paused_at = 0.0

    def _admits(self) -> bool:
        if self._failures < self._most_failures:
            return True
        if self._clock() - self._paused_at < self._pause_seconds:
            return False
        self._paused_at = self._clock()
        return True

    def _hear(self, *, failed: bool) -> None:
        self._failures = self._failures + 1 if failed else 0
        self._paused_at = self._clock()
