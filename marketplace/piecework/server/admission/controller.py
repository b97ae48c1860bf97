"""Admission control and load shedding: which requests are served, delayed or refused.

A process works on a few requests at once, and senders get those slots round-robin. A slow event
loop or commit holds the slots longer, so queues grow, and the sender with the longest queue is
refused first. By then nothing has been read, stored or charged.
"""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager

from sqlalchemy import text

from piecework.server.accounts.callers import Caller
from piecework.server.admission.rate_limit import RateLimiter
from piecework.server.admission.tickets import RequestTicket, current_ticket, release_slot
from piecework.server.clock import Clock, loop_seconds
from piecework.server.db.database import Database
from piecework.server.fair_queue import FairSemaphore, FairShares, Permit
from piecework.server.settings import Settings
from piecework_schemas import limits
from piecework_schemas.errors import RateLimited

_CHECK_SECONDS = 0.05
#: In a busy process every request is slow, and admitting more would make it worse, so slots are
#: kept at least this long.
_BUSY_SECONDS = 5
#: The approximate memory of a task, without its input.
_TASK_BYTES = 32 * limits.KIB
#: Tasks are recounted whenever 1/N of the capacity has been admitted since the last count.
_UNCOUNTED_PART = 8
_FRESH_SECONDS = 0.5
_RECOUNT_SECONDS = 0.1
_WHAT = "unfinished tasks"
_PROCESSES = text("SELECT greatest(count(*), 1) FROM leases WHERE expires_at >= now()")
_UNFINISHED = text(
    f"""
    SELECT account_id, sum(1 + octet_length("order") / {_TASK_BYTES}) FROM tasks
    WHERE finished_at IS NULL GROUP BY account_id
    """  # noqa: S608
)
_PAUSE_PER_SECOND = 4
_LONGEST_PAUSE_SECONDS = 5
#: Below this rate the process has spare time, and heavy jobs need no pause.
_BUSY_ORDERS_PER_SECOND = 20
_ORDER_SECONDS = 1
_OTHER_SECONDS = 0.1
#: Orders share a group commit, and polls a group read. Other requests need a connection each, and
#: get fewer slots so that no sender can take the whole pool.
_ORDERS_PER_OTHER = 8
#: Each waiting body has a few hundred KiB buffered.
_WAITING_BODIES = 512
_KEYLESS_BURST_SECONDS = 10
_REPLAY_LOOKS_PER_SECOND = 100
_REFUSALS_PER_SECOND = 1_000
_PROMPT_REFUSAL_SECONDS = 0.1
_LATEST_REFUSAL_SECONDS = 1


class Admission:
    def __init__(self, settings: Settings, database: Database, clock: Clock) -> None:
        self.heavy_jobs = HeavyJobs()
        self._backlog = TaskBacklog(database, settings.task_capacity)
        self._open = FairShares(limits.OPEN_REQUESTS, "open requests")
        slots = limits.REQUESTS_AT_WORK
        self._orders = ConcurrencyLimiter(slots, "orders waiting", _ORDER_SECONDS, database)
        self._others = ConcurrencyLimiter(
            slots // _ORDERS_PER_OTHER, "requests waiting", _OTHER_SECONDS, database
        )
        self._bodies = FairSemaphore(
            limits.BODY_BYTES_AT_ONCE, "large requests under way", most_waiting=_WAITING_BODIES
        )
        self._results = FairSemaphore(limits.READ_BYTES_AT_ONCE, "large results being read")
        now = clock.monotonic
        self._keys = RateLimiter(settings.rate_limit, now)
        self._accounts = RateLimiter(settings.rate_limit * limits.KEY_RATES_PER_ACCOUNT, now)
        self._addresses = RateLimiter(
            limits.KEYLESS_REQUESTS_PER_SECOND, now, _KEYLESS_BURST_SECONDS
        )
        self._replay_looks = RateLimiter(_REPLAY_LOOKS_PER_SECOND, loop_seconds)
        self._refusals = RateLimiter(_REFUSALS_PER_SECOND, loop_seconds, _LATEST_REFUSAL_SECONDS)

    def ticket(self) -> RequestTicket:
        return RequestTicket(self._open, self._orders, self._others, self._bodies, self._results)

    def count_key(self, key_id: str, account_id: str) -> None:
        if not self._keys.allows(key_id):
            raise RateLimited(f"A key may send {self._keys.per_second:,} requests a second.")
        if not self._accounts.allows(account_id):
            raise RateLimited(
                f"An account's keys together may send {self._accounts.per_second:,} "
                "requests a second."
            )

    def count_keyless(self, address: str) -> None:
        if not self._addresses.allows(address):
            raise RateLimited(
                f"Without a valid key, an address may send {self._addresses.per_second:,} "
                "requests a second."
            )

    async def count_task(self, caller: Caller) -> None:
        self.heavy_jobs.orders += 1
        await self._backlog.add(caller.account_id, current_ticket().body_bytes)

    def may_look_for_replay(self, account_id: str) -> bool:
        """Limits look-ups of idempotency keys for refused orders. Refusals must stay cheap."""
        return self._replay_looks.allows(account_id)

    async def pace_refusal(self, sender: str) -> None:
        """Delays refusals.

        Otherwise a sender that ignores `Retry-After` could keep the process busy with nothing but
        refusing.
        """
        current_ticket().release_slot()
        if (seconds := self._refusals.book(sender) - _PROMPT_REFUSAL_SECONDS) > 0:
            await asyncio.sleep(seconds)


class ConcurrencyLimiter(FairSemaphore):
    """Limits concurrent requests. A request that is only waiting loses its slot.

    One that holds a slot for over `usual_seconds` is assumed to wait for a model or its client.
    """

    def __init__(self, slots: int, what: str, usual_seconds: float, database: Database) -> None:
        super().__init__(slots, what)
        self._usual_seconds = usual_seconds
        self._database = database
        self._is_checking = False

    async def wait(self, party: Hashable, amount: int = 1) -> Permit:
        if not self._is_checking:
            self._check_later()
        return await super().wait(party, amount)

    def _check_later(self) -> None:
        self._is_checking, due_at = True, loop_seconds() + _CHECK_SECONDS
        asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._evict, due_at)

    def _evict(self, due_at: float) -> None:
        now, database = loop_seconds(), self._database
        is_busy = now - due_at > _CHECK_SECONDS or database.connections_in_use >= database.pool_size
        long_ago = now - max(self._usual_seconds, _BUSY_SECONDS if is_busy else 0)
        for permit in [permit for permit in self._taken if permit.since < long_ago]:
            permit.release()
        self._is_checking = False
        if self._queues:
            self._check_later()


class TaskBacklog:
    """Limits each account's unfinished tasks, across all processes.

    Any process may end a task that this one admitted, so only the database has the true count.
    Between two counts every new task is assumed to be running, and only a fresh count can refuse.
    """

    def __init__(self, database: Database, capacity: int) -> None:
        self._database = database
        self._capacity = capacity
        self._shares = FairShares(capacity, _WHAT)
        self._uncounted = 0
        self._counted_at = 0.0
        self._counting: asyncio.Task[None] | None = None

    async def add(self, account_id: str, input_bytes: int) -> None:
        if self._is_count_due(account_id):
            self._counting = self._counting or asyncio.create_task(self._count())
            await asyncio.shield(self._counting)
        if not self._shares.fits(account_id):
            raise self._shares.refusal(account_id)
        weight = 1 + input_bytes // _TASK_BYTES
        self._shares.take(account_id, weight)
        self._uncounted += weight

    def _is_count_due(self, account_id: str) -> bool:
        if self._shares.fits(account_id):
            return self._uncounted * _UNCOUNTED_PART > self._capacity and not self._counting
        return bool(self._uncounted) or loop_seconds() - self._counted_at > _FRESH_SECONDS

    async def _count(self) -> None:
        try:
            await asyncio.sleep(self._counted_at + _RECOUNT_SECONDS - loop_seconds())
            async with self._database.connection() as connection:
                shares = FairShares(self._capacity * await connection.scalar(_PROCESSES), _WHAT)
                for account_id, weight in await connection.execute(_UNFINISHED):
                    shares.take(account_id, weight)
            self._shares, self._uncounted, self._counted_at = shares, 0, loop_seconds()
        finally:
            self._counting = None


class HeavyJobs:
    """Runs audits and reports a few at a time, with pauses while tasks are being ordered."""

    def __init__(self) -> None:
        self._semaphore = FairSemaphore(
            limits.HEAVY_JOBS_AT_ONCE, "reports and other long jobs under way"
        )
        #: How many tasks have been ordered here.
        self.orders = 0

    async def in_turns(self, party: str, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Each piece is admitted separately, so a slow download holds no slot."""
        while True:
            async with self.turn(party, is_begun=True):
                piece = await anext(pieces, None)
            if piece is None:
                return
            yield piece

    @asynccontextmanager
    async def turn(self, party: str, *, is_begun: bool = False) -> AsyncIterator[None]:
        """Runs a job in its turn. The pause comes afterwards, so it delays only the next job.

        A job that `is_begun` waits as long as it must, and is never refused.
        """
        release_slot()
        permit = await (self._semaphore.wait if is_begun else self._semaphore.join)(party)
        orders_before = self.orders
        try:
            yield
        finally:
            seconds = loop_seconds() - permit.since
            if self.orders - orders_before > seconds * _BUSY_ORDERS_PER_SECOND:
                pause_seconds = min(seconds * _PAUSE_PER_SECOND, _LONGEST_PAUSE_SECONDS)
                asyncio.get_running_loop().call_later(pause_seconds, permit.release)
            else:
                permit.release()
