"""What one request holds of the process, from its arrival to its answer."""

from contextvars import ContextVar
from typing import Literal

from piecework.server.fair_queue import FairSemaphore, FairShares, Permit
from piecework_schemas import limits

#: A sender's lanes queue apart, so that its own flood of orders does not hold up a cancellation.
Lane = Literal["orders", "replays", "probes", "keys", "sessions", "others"]
_BATCHED: tuple[Lane, ...] = ("orders", "replays", "keys")

_current: ContextVar["RequestTicket"] = ContextVar("entry")


class RequestTicket:
    """From `with` on, it is the `current_entry()` of its asyncio task."""

    __slots__ = (
        "_bodies",
        "_open",
        "_orders",
        "_others",
        "_party",
        "_results",
        "_results_room",
        "_room",
        "_turn",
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
        self._turn: Permit | None = None
        self._room: Permit | None = None
        self._results_room: Permit | None = None
        #: The size of its body, if that is a large one.
        self.body_bytes = 0

    def __enter__(self) -> None:
        _current.set(self)

    def __exit__(self, *_: object) -> None:
        self._leave()

    async def take_turn(self, sender: str, lane: Lane) -> None:
        """In place of any that it had, before it was known whose it is."""
        if self._party:
            self._leave()
        if not self._open.fits(party := (sender, lane)):
            raise self._open.refusal(party)
        self._open.take(party)
        self._party = party
        line = self._line_of(lane)
        self._turn = line.take(party) or await line.join(party)

    async def reserve_body_memory(self, account_id: str | None, most_bytes: int) -> None:
        """A large body may be slow in coming, so it gives up its turn for room in memory.

        All who have no account share one part of it, however many addresses they send from.
        """
        if not self._room:
            self.release_slot()
            self._room = await self._bodies.join(account_id, most_bytes)

    async def reserve_result_memory(self, account_id: str, size_bytes: int) -> None:
        """Likewise for large results, which stay in memory until the client has read them."""
        if self._party and not self._results_room:
            self.release_slot()
            amount = min(size_bytes, limits.READ_BYTES_AT_ONCE // 4)
            room = await self._results.join(account_id, amount)
            # Work that a request began may outlive it, and then nobody would leave the room.
            if self._party and not self._results_room:
                self._results_room = room
            else:
                room.leave()

    async def resume(self, body_bytes: int) -> None:
        """Once a large body is whole, the work on it takes a turn like any other."""
        self.body_bytes = body_bytes
        if (party := self._party) and not self._turn:
            self._turn = await self._line_of(party[1]).join(party)

    def release_slot(self) -> None:
        """From here on the request only waits, which keeps nobody else from working."""
        if self._turn:
            self._turn.leave()
            self._turn = None

    def release_slot_and_body(self) -> None:
        """Of its turn and its room, as when its body has become a task and is counted as one."""
        self.release_slot()
        if self._room:
            self._room.leave()
            self._room = None

    def _line_of(self, lane: Lane) -> FairSemaphore:
        return self._orders if lane in _BATCHED else self._others

    def _leave(self) -> None:
        self.release_slot_and_body()
        if self._results_room:
            self._results_room.leave()
            self._results_room = None
        if self._party:
            self._open.give_back(self._party)
            self._party = None


current_ticket = _current.get


def release_slot() -> None:
    """For code that is about to wait a long time, whether or not for a request."""
    if entry := _current.get(None):
        entry.release_slot()


async def reserve_result_memory(account_id: str, size_bytes: int) -> None:
    if entry := _current.get(None):
        await entry.reserve_result_memory(account_id, size_bytes)
