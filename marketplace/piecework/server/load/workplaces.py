"""The line for working on requests, in which one that only waits loses its place."""

import asyncio
from collections.abc import Hashable

from piecework.server.clock import loop_seconds
from piecework.server.load.lines import Line, Place
from piecework.server.store.database import Database

_LOOK_SECONDS = 0.05
#: In a busy process every request is slow, and letting more in would make it worse.
_BUSY_SECONDS = 5


class Workplaces(Line):
    """What takes over `usual_seconds` is waiting for something else: a model, or its client."""

    def __init__(self, places: int, what: str, usual_seconds: float, database: Database) -> None:
        super().__init__(places, what)
        self._usual_seconds = usual_seconds
        self._database = database
        self._is_looking = False

    async def wait(self, party: Hashable, amount: int = 1) -> Place:
        if not self._is_looking:
            self._look_later()
        return await super().wait(party, amount)

    def _look_later(self) -> None:
        self._is_looking, due_at = True, loop_seconds() + _LOOK_SECONDS
        asyncio.get_running_loop().call_later(_LOOK_SECONDS, self._evict, due_at)

    def _evict(self, due_at: float) -> None:
        now, database = loop_seconds(), self._database
        is_busy = now - due_at > _LOOK_SECONDS or database.connections_in_use >= database.pool_size
        long_ago = now - max(self._usual_seconds, _BUSY_SECONDS if is_busy else 0)
        for place in [place for place in self._taken if place.since < long_ago]:
            place.leave()
        self._is_looking = False
        if self._queues:
            self._look_later()
