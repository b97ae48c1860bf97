"""Spreads work on large values over turns of the event loop, so that others run in between."""

import asyncio
from functools import lru_cache

from piecework.server.clock import loop_seconds

#: From this size on, a value is worth handling with care: pacing it, or not copying it.
LARGE_BYTES = 16 * 1024
_TURN_SECONDS = 0.02


async def pace() -> None:
    """Await this before a piece of work that takes milliseconds and may come many at a time.

    It returns at once, unless such work has already filled this turn of the loop.
    """
    turn = _turn_of(asyncio.get_running_loop())
    while turn.is_full():  # noqa: ASYNC110
        await asyncio.sleep(0)


class _Turn:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._began_at: float | None = None

    def is_full(self) -> bool:
        if self._began_at is None:
            self._began_at = loop_seconds()
            self._loop.call_soon(self._end)
        return loop_seconds() - self._began_at > _TURN_SECONDS

    def _end(self) -> None:
        self._began_at = None


_turn_of = lru_cache(maxsize=4)(_Turn)
