"""Keeping the sums up to date, and closing months. Any number of processes may do both."""

import asyncio
from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy import select

from piecework.server.background import Background
from piecework.server.billing.rounds import Round
from piecework.server.market.callers import Caller
from piecework.server.store.tables.market import accounts
from piecework_metering.ledger import Book
from piecework_metering.statements import months, sums
from piecework_schemas.errors import TryLater
from piecework_schemas.statements import Closing

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace

_SUM_SECONDS = 5
#: How often to see whether a new hour has begun. An hourly timer would not survive restarts.
_LOOK_SECONDS = 60
_SETTLING_PAUSES_SECONDS = (0.005, 0.02, 0.05, 0.1, 0.25, 0.5, 1.0)
_ACCOUNTS_AT_ONCE = 500


class Statements:
    def __init__(self, market: "Marketplace") -> None:
        self._market = market
        self._closed_in_hour: datetime | None = None

    def start(self, background: Background) -> None:
        background.every(_SUM_SECONDS, self.catch_up, name="Statements.catch_up")
        background.every(_LOOK_SECONDS, self.close_hourly, name="Statements.close_hourly")

    async def catch_up(self) -> bool:
        """Sum every entry so far. It gives up, and says so, where a commit is slow to end."""
        database = self._market.database
        async with database.connection() as connection:
            if not (horizon := await sums.horizon(connection)):
                return True
        if not await self._settles(horizon):
            return False
        more = True
        while more:
            async with database.transaction() as connection:
                more = await sums.advance(connection, horizon)
        return True

    async def close_hourly(self) -> None:
        now = self._market.clock.now()
        hour = now.replace(minute=0, second=0, microsecond=0)
        if hour != self._closed_in_hour and await self.catch_up():
            await self._close_all(now)
            self._closed_in_hour = hour

    async def close(self, caller: Caller) -> Closing:
        """Close every month that is over, without waiting for the hour."""
        caller.require_operator("manage")
        now = self._market.clock.now()
        if not await self.catch_up():
            raise TryLater("A transaction that moves money is slow to end. Try again shortly.")
        return Closing(await self._close_all(now))

    async def _settles(self, horizon: sums.Horizon) -> bool:
        if not horizon.writers:
            return True
        for seconds in _SETTLING_PAUSES_SECONDS:
            await asyncio.sleep(seconds)
            async with self._market.database.connection() as connection:
                if await sums.is_settled(connection, horizon):
                    return True
        return False

    async def _close_all(self, now: datetime) -> int:
        closed, zones = 0, await self._time_zones(after="")
        with Round() as each:
            while zones:
                for book in await self._due(zones, now, each):
                    with each.turn(book.owner_id):
                        while await self._close_next(book, zones[book.owner_id], now):
                            closed += 1
                zones = await self._time_zones(after=next(reversed(zones)))
        if closed:
            self._market.notices.sender.wake()
        return closed

    async def _due(self, zones: dict[str, str], now: datetime, each: Round) -> list[Book]:
        """Zone by zone, as one that another machine accepted may be unknown to this one."""
        due = []
        async with self._market.database.connection() as connection:
            for zone in set(zones.values()):
                with each.turn(zone):
                    there = {id: zone for id, own in zones.items() if own == zone}
                    due += await months.due(connection, there, now)
        return due

    async def _time_zones(self, after: str) -> dict[str, str]:
        query = select(accounts.c.id, accounts.c.time_zone).where(accounts.c.id > after)
        async with self._market.database.connection() as connection:
            rows = await connection.execute(query.order_by(accounts.c.id).limit(_ACCOUNTS_AT_ONCE))
        return {row.id: row.time_zone for row in rows}

    async def _close_next(self, book: Book, time_zone: str, now: datetime) -> bool:
        async with self._market.database.transaction() as connection:
            if summary := await months.close_next(connection, book, time_zone, now):
                notices = self._market.notices
                await notices.tell(connection, book.owner_id, "statement.closed", summary)
        return summary is not None
