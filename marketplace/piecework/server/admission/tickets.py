"""A request's ticket: the concurrency slot and memory it holds, from arrival to response."""

from contextvars import ContextVar
from typing import Literal

from piecework.server.fair_queue import FairSemaphore, FairShares, Permit
from piecework_schemas import limits

#: A sender has a separate queue for each lane, so that its own flood of orders does not delay its
#: cancellations.
Lane = Literal["orders", "polls", "replays", "probes", "keys", "sessions", "others"]
_BATCHED: tuple[Lane, ...] = ("orders", "polls", "replays", "keys")

_current: ContextVar["RequestTicket"] = ContextVar("ticket")


class RequestTicket:
    """Entering it makes it the `current_ticket()` of the asyncio task."""

    __slots__ = (
        "_bodies",
        "_body_memory",
        "_open",
        "_orders",
        "_others",
        "_party",
        "_result_memory",
        "_results",
        "_slot",
        "body_bytes",
    )

    def __init__(
        self,
        open_requests: FairShares,
        orders: FairSemaphore,
        others: FairSemaphore,
        bodies: FairSemaphore,
        results: FairSemaphore,
    ) -> None:
        self._open = open_requests
        self._orders = orders
        self._others = others
        self._bodies = bodies
        self._results = results
        self._party: tuple[str, Lane] | None = None
        self._slot: Permit | None = None
        self._body_memory: Permit | None = None
        self._result_memory: Permit | None = None
        #: The size of its body, if that is a large one.
        self.body_bytes = 0

    def __enter__(self) -> None:
        _current.set(self)

    def __exit__(self, *_: object) -> None:
        self._release_all()

    async def take_turn(self, sender: str, lane: Lane) -> None:
        """Waits for a slot. This replaces any slot taken before the sender was authenticated."""
        if self._party:
            self._release_all()
        if not self._open.fits(party := (sender, lane)):
            raise self._open.refusal(party)
        self._open.take(party)
        self._party = party
        limiter = self._limiter_of(lane)
        self._slot = limiter.take(party) or await limiter.join(party)

    async def reserve_body_memory(self, account_id: str | None, most_bytes: int) -> None:
        """Exchanges the slot for a share of memory, because a large body may arrive slowly.

        All anonymous senders share one share, however many addresses they send from.
        """
        if not self._body_memory:
            self.release_slot()
            self._body_memory = await self._bodies.join(account_id, most_bytes)

    async def reserve_result_memory(self, account_id: str, size_bytes: int) -> None:
        """The same for large results, which stay in memory until the client has read them."""
        if self._party and not self._result_memory:
            self.release_slot()
            amount = min(size_bytes, limits.READ_BYTES_AT_ONCE // 4)
            permit = await self._results.join(account_id, amount)
            # Work may outlive the request that began it, and then nobody would release this.
            if self._party and not self._result_memory:
                self._result_memory = permit
            else:
                permit.release()

    async def resume(self, body_bytes: int) -> None:
        """Waits for a slot again once a large body has been read."""
        self.body_bytes = body_bytes
        if (party := self._party) and not self._slot:
            self._slot = await self._limiter_of(party[1]).join(party)

    def release_slot(self) -> None:
        """Call this when the request will only wait from now on, so that others can work."""
        if self._slot:
            self._slot.release()
            self._slot = None

    def release_slot_and_body(self) -> None:
        """For when the body has become a task, which is counted in the backlog instead."""
        self.release_slot()
        if self._body_memory:
            self._body_memory.release()
            self._body_memory = None

    def _limiter_of(self, lane: Lane) -> FairSemaphore:
        return self._orders if lane in _BATCHED else self._others

    def _release_all(self) -> None:
        self.release_slot_and_body()
        if self._result_memory:
            self._result_memory.release()
            self._result_memory = None
        if self._party:
            self._open.give_back(self._party)
            self._party = None


current_ticket = _current.get


def release_slot() -> None:
    """Call this before a long wait. It does nothing outside a request."""
    if ticket := _current.get(None):
        ticket.release_slot()


async def reserve_result_memory(account_id: str, size_bytes: int) -> None:
    if ticket := _current.get(None):
        await ticket.reserve_result_memory(account_id, size_bytes)
