"""Waiting for a share of something. Each party queues by itself, and the parties take turns.

MERGED:
How everything scarce is shared: a party may take more while it holds less than is free.

So one party alone gets half, two get a third each, and there is room left for a newcomer.
Waiters who are woken a party at a time, so that one party's thousands delay another little.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import NamedTuple

from piecework.server.clock import loop_seconds
from piecework_schemas import limits
from piecework_schemas.errors import RateLimited, TryLater

#: Once a party's queue stands this long, a refusal now serves it better than one after a wait.
_STANDING_SECONDS = 10


class FairShares:
    def __init__(self, total: int, what: str) -> None:
        self._what = what
        self._free = total
        self._held: dict[Hashable, int] = {}

    def fits(self, party: Hashable, amount: int = 1) -> bool:
        return amount <= self._free and self._held.get(party, 0) < self._free

    def take(self, party: Hashable, amount: int = 1) -> None:
        self._free -= amount
        self._held[party] = self._held.get(party, 0) + amount

    def give_back(self, party: Hashable, amount: int = 1) -> None:
        self._free += amount
        if left := self._held[party] - amount:
            self._held[party] = left
        else:
            del self._held[party]

    def refusal(self, party: Hashable, *, apart_from: int = 0) -> TryLater:
        """Only a party that holds some, `apart_from` what is being refused, can be to blame."""
        if self._held.get(party, 0) > apart_from:
            return RateLimited(f"You have too many {self._what}. Slow down, and try again.")
        return TryLater(f"The marketplace has too many {self._what}. Try again shortly.")


class Permit:
    """What a party has been given. It may be left more than once."""

    __slots__ = ("_line", "amount", "party", "since")

    def __init__(self, line: "FairSemaphore", party: Hashable, amount: int) -> None:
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


class _Waiter(NamedTuple):
    amount: int
    since: float


class FairSemaphore:
    def __init__(self, places: int, what: str, *, most_waiting: int | None = None) -> None:
        self._places = FairShares(places, what)
        self._waiting = FairShares(most_waiting or limits.WAITING_REQUESTS, what)
        self._taken: dict[Permit, None] = {}
        self._queues: OrderedDict[Hashable, OrderedDict[asyncio.Future[Permit], _Waiter]]
        self._queues = OrderedDict()

    def take(self, party: Hashable, amount: int = 1) -> Permit | None:
        """A place, if there is no need to wait."""
        if party in self._queues or not self._places.fits(party, amount):
            return None
        return self._give(party, amount)

    async def join(self, party: Hashable, amount: int = 1) -> Permit:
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

    async def wait(self, party: Hashable, amount: int = 1) -> Permit:
        """For work that has been accepted already, and so is bounded and is never refused."""
        if place := self.take(party, amount):
            return place
        turn: asyncio.Future[Permit] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(party, OrderedDict())[turn] = _Waiter(amount, loop_seconds())
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._strike(party, turn)
                self._serve()
            else:
                turn.result().leave()
            raise

    def vacate(self, place: Permit) -> None:
        if place in self._taken:
            del self._taken[place]
            self._places.give_back(place.party, place.amount)
            if self._queues:
                self._serve()

    def _give(self, party: Hashable, amount: int) -> Permit:
        self._places.take(party, amount)
        self._taken[place := Permit(self, party, amount)] = None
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

    def _strike(self, party: Hashable, turn: asyncio.Future[Permit]) -> None:
        if (queue := self._queues.get(party)) and queue.pop(turn, None) and not queue:
            del self._queues[party]

    def _is_standing(self, party: Hashable) -> bool:
        if not (queue := self._queues.get(party)):
            return False
        return loop_seconds() - next(iter(queue.values())).since > _STANDING_SECONDS


class RoundRobinQueue:
    def __init__(self) -> None:
        self._queues: OrderedDict[str, deque[asyncio.Future[None]]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._queues)

    def join(self, party: str) -> asyncio.Future[None]:
        turn = asyncio.get_running_loop().create_future()
        self._queues.setdefault(party, deque()).append(turn)
        return turn

    def wake(self, count: int) -> None:
        while self._queues and count:
            party, queue = self._queues.popitem(last=False)
            if not (turn := queue.popleft()).done():
                turn.set_result(None)
                count -= 1
            if queue:
                self._queues[party] = queue

    def wake_all(self) -> None:
        self.wake(sum(map(len, self._queues.values())))

    def drop_the_gone(self) -> None:
        """All wait about as long, so those that have given up are at the front."""
        for party, queue in list(self._queues.items()):
            while queue and queue[0].done():
                queue.popleft()
            if not queue:
                del self._queues[party]
