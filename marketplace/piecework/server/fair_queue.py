"""Fair queuing: sharing a limited resource among parties, such as accounts or addresses.

Each party has its own queue, and the queues are served round-robin. A party may take more only
while it holds less than is free. So one party alone gets half, two get a third each, and there is
always room for a newcomer.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import NamedTuple

from piecework.server.clock import loop_seconds
from piecework_schemas import limits
from piecework_schemas.errors import RateLimited, TryLater

#: Once a party's oldest waiter has waited this long, its new requests are refused at once rather
#: than after a wait.
_BACKED_UP_SECONDS = 10


class FairShares:
    """Counts what each party holds, and applies the rule above."""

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
        """429 for a party that holds more than `apart_from`, and otherwise 503."""
        if self._held.get(party, 0) > apart_from:
            return RateLimited(f"You have too many {self._what}. Slow down, and try again.")
        return TryLater(f"The marketplace has too many {self._what}. Try again shortly.")


class Permit:
    """A share of a semaphore. Releasing it more than once is harmless."""

    __slots__ = ("_semaphore", "amount", "party", "since")

    def __init__(self, semaphore: "FairSemaphore", party: Hashable, amount: int) -> None:
        self._semaphore = semaphore
        self.party = party
        self.amount = amount
        self.since = loop_seconds()

    def release(self) -> None:
        self._semaphore.release(self)

    def __enter__(self) -> None:
        """For `with await semaphore.join(party):`."""

    def __exit__(self, *_: object) -> None:
        self.release()


class _Waiter(NamedTuple):
    amount: int
    since: float


class FairSemaphore:
    """A weighted semaphore that serves its waiting parties round-robin."""

    def __init__(self, capacity: int, what: str, *, most_waiting: int | None = None) -> None:
        self._shares = FairShares(capacity, what)
        self._waiting = FairShares(most_waiting or limits.WAITING_REQUESTS, what)
        self._taken: dict[Permit, None] = {}
        self._queues: OrderedDict[Hashable, OrderedDict[asyncio.Future[Permit], _Waiter]]
        self._queues = OrderedDict()

    def take(self, party: Hashable, amount: int = 1) -> Permit | None:
        """Returns a permit if one is available without waiting."""
        if party in self._queues or not self._shares.fits(party, amount):
            return None
        return self._give(party, amount)

    async def join(self, party: Hashable, amount: int = 1) -> Permit:
        """Waits for a permit, or raises: at once if the party's queue is full, else on timeout."""
        if permit := self.take(party, amount):
            return permit
        if not self._waiting.fits(party) or self._is_backed_up(party):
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
        """Waits without a limit.

        This is for work that was already accepted, which is bounded and must not be refused.
        """
        if permit := self.take(party, amount):
            return permit
        turn: asyncio.Future[Permit] = asyncio.get_running_loop().create_future()
        self._queues.setdefault(party, OrderedDict())[turn] = _Waiter(amount, loop_seconds())
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self._dequeue(party, turn)
                self._serve()
            else:
                turn.result().release()
            raise

    def release(self, permit: Permit) -> None:
        if permit in self._taken:
            del self._taken[permit]
            self._shares.give_back(permit.party, permit.amount)
            if self._queues:
                self._serve()

    def _give(self, party: Hashable, amount: int) -> Permit:
        self._shares.take(party, amount)
        self._taken[permit := Permit(self, party, amount)] = None
        return permit

    def _serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        for party, queue in self._queues.items():
            turn, waiter = next(iter(queue.items()))
            if self._shares.fits(party, waiter.amount):
                self._queues.move_to_end(party)
                self._dequeue(party, turn)
                if not turn.cancelled():
                    turn.set_result(self._give(party, waiter.amount))
                return True
        return False

    def _dequeue(self, party: Hashable, turn: asyncio.Future[Permit]) -> None:
        if (queue := self._queues.get(party)) and queue.pop(turn, None) and not queue:
            del self._queues[party]

    def _is_backed_up(self, party: Hashable) -> bool:
        if not (queue := self._queues.get(party)):
            return False
        return loop_seconds() - next(iter(queue.values())).since > _BACKED_UP_SECONDS


class RoundRobinQueue:
    """Wakes waiters one party at a time, so that one party's thousands barely delay another."""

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

    def drop_expired(self) -> None:
        """Drops waiters that timed out. All have similar timeouts, so those are at the front."""
        for party, queue in list(self._queues.items()):
            while queue and queue[0].done():
                queue.popleft()
            if not queue:
                del self._queues[party]
