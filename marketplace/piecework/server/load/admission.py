"""Who is let in, and when.

A process works on few requests at once, and senders take turns at those places. A late event loop
or a slow commit keeps the places longer, so the queues behind them grow, and the sender with the
longest is the first to be refused. By then nothing has been read, stored or charged.
"""

import asyncio

from piecework.server.clock import Clock, loop_seconds
from piecework.server.load.backlog import Backlog
from piecework.server.load.entries import Entry, current_entry
from piecework.server.load.heavy_jobs import HeavyJobs
from piecework.server.load.lines import Line
from piecework.server.load.rates import Rate
from piecework.server.load.shares import Shares
from piecework.server.load.workplaces import Workplaces
from piecework.server.market.callers import Caller
from piecework.server.settings import Settings
from piecework.server.store.database import Database
from piecework_schemas import limits
from piecework_schemas.errors import RateLimited

_ORDER_SECONDS = 1
_OTHER_SECONDS = 0.1
#: Orders share a commit. Other requests need a connection each, and no sender may have the pool.
_ORDERS_PER_OTHER = 8
#: Each has a few hundred KiB read ahead.
_WAITING_BODIES = 512
_KEYLESS_BURST_SECONDS = 10
_REPLAY_LOOKS_PER_SECOND = 100
_REFUSALS_PER_SECOND = 1_000
_PROMPT_REFUSAL_SECONDS = 0.1
_LATEST_REFUSAL_SECONDS = 1


class Admission:
    def __init__(self, settings: Settings, database: Database, clock: Clock) -> None:
        self.heavy_jobs = HeavyJobs()
        self._backlog = Backlog(database, settings.task_capacity)
        self._open = Shares(limits.OPEN_REQUESTS, "open requests")
        places = limits.REQUESTS_AT_WORK
        self._orders = Workplaces(places, "orders waiting", _ORDER_SECONDS, database)
        self._others = Workplaces(
            places // _ORDERS_PER_OTHER, "requests waiting", _OTHER_SECONDS, database
        )
        self._bodies = Line(
            limits.BODY_BYTES_AT_ONCE, "large requests under way", most_waiting=_WAITING_BODIES
        )
        self._results = Line(limits.READ_BYTES_AT_ONCE, "large results being read")
        now = clock.monotonic
        self._keys = Rate(settings.rate_limit, now)
        self._accounts = Rate(settings.rate_limit * limits.KEY_RATES_PER_ACCOUNT, now)
        self._addresses = Rate(limits.KEYLESS_REQUESTS_PER_SECOND, now, _KEYLESS_BURST_SECONDS)
        self._replay_looks = Rate(_REPLAY_LOOKS_PER_SECOND, loop_seconds)
        self._refusals = Rate(_REFUSALS_PER_SECOND, loop_seconds, _LATEST_REFUSAL_SECONDS)

    def entry(self) -> Entry:
        return Entry(self._open, self._orders, self._others, self._bodies, self._results)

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
        await self._backlog.add(caller.account_id, current_entry().body_bytes)

    def may_look_for_replay(self, account_id: str) -> bool:
        """Telling a replay from a new order takes a query, and a refusal has to stay cheap."""
        return self._replay_looks.allows(account_id)

    async def pace_refusal(self, sender: str) -> None:
        """Or a sender that ignores `Retry-After` would have the process do nothing but refuse."""
        current_entry().step_aside()
        if (seconds := self._refusals.book(sender) - _PROMPT_REFUSAL_SECONDS) > 0:
            await asyncio.sleep(seconds)
