"""Waiting for a share of something. Each party queues by itself, and the parties take turns."""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable
from typing import NamedTuple

from piecework.server.clock import loop_seconds
from piecework.server.load.shares import Shares
from piecework_schemas import limits

#: Once a party's queue stands this long, a refusal now serves it better than one after a wait.
_STANDING_SECONDS = 10


class Place:
    """What a party has been given. It may be left more than once."""

    __slots__ = ("_line", "amount", "party", "since")

    def __init__(self, line: "Line", party: Hashable, amount: int) -> None:
        self._line = line
        self.party = party
        self.amount = amount
        self.since = loop_seconds()

    def leave(self) -> None:
        self._line.vacate(self)

    def __enter__(self) -> None:
        """For `with await line.join(party):`."""

    def __exit__(self, *_: object) -> None:
        self.leave()


class _Wish(NamedTuple):
    amount: int
    since: float


class Line:
    def __init__(self, places: int, what: str, *, most_waiting: int | None = None) -> None:
        self._places = Shares(places, what)
        self._waiting = Shares(most_waiting or limits.WAITING_REQUESTS, what)
        self._taken: dict[Place, None] = {}
        self._queues: OrderedDict[Hashable, OrderedDict[asyncio.Future[Place], _Wish]]
        self._queues = OrderedDict()

    def take(self, party: Hashable, amount: int = 1) -> Place | None:
        """A place, if there is no need to wait."""
        if party in self._queues or not self._places.fits(party, amount):
            return None
        return self._give(party, amount)

    async def join(self, party: Hashable, amount: int = 1) -> Place:
        """A place, or a refusal: at once if the party's queue is too long, else after a wait."""
        if place := self.take(party, amount):
            return place
        if not self._waiting.fits(party) or self._is_standing(party):
            raise self._waiting.refusal(party)
        self._waiting.take(party)
        try:
            async with asyncio.timeout(limits.TURN_SECONDS):
                return await self.wait(party, amount)
        except TimeoutError:
            raise self._waiting.refusal(party, apart_from=1) from None
        finally:
            self._waiting.give_back(party)

    async def wait(self, party: Hashable, amount: int = 1) -> Place:
        """For work that has been accepted already, and so is bounded and is never refused."""
        if place := self.take(party, amount):
            return place
        turn: asyncio.Future[Place] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(party, OrderedDict())[turn] = _Wish(amount, loop_seconds())
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._strike(party, turn)
                self._serve()
            else:
                turn.result().leave()
            raise

    def vacate(self, place: Place) -> None:
        if place in self._taken:
            del self._taken[place]
            self._places.give_back(place.party, place.amount)
            if self._queues:
                self._serve()

    def _give(self, party: Hashable, amount: int) -> Place:
        self._places.take(party, amount)
        self._taken[place := Place(self, party, amount)] = None
        return place

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        for party, queue in self._queues.items():
            turn, wish = next(iter(queue.items()))
            if self._places.fits(party, wish.amount):
                self._queues.move_to_end(party)
                self._strike(party, turn)
                if not turn.cancelled():
                    turn.set_result(self._give(party, wish.amount))
                return True
        return False

    def _strike(self, party: Hashable, turn: asyncio.Future[Place]) -> None:
        if (queue := self._queues.get(party)) and queue.pop(turn, None) and not queue:
            del self._queues[party]

    def _is_standing(self, party: Hashable) -> bool:
        if not (queue := self._queues.get(party)):
            return False
        return loop_seconds() - next(iter(queue.values())).since > _STANDING_SECONDS
