"""Releases: moves a listing's traffic between its versions.

One version serves. At most one is upcoming, and at most one stands by. The seller's own commands
are here. `oversight/rollouts.py` makes the moves that happen by themselves.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sqlalchemy import select, update

from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.catalog.availability import Availability
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.publishing import Publisher, own_listing
from piecework.server.catalog.versions import Version
from piecework.server.clock import Clock, loop_seconds
from piecework.server.db.database import Database
from piecework.server.db.tables.market import listings, versions
from piecework_adapters.net.outbound import Outbound
from piecework_schemas.errors import Conflict, NotFound
from piecework_schemas.releases import Withdrawal

_VERDICT_SECONDS, _VERDICT_POLL_SECONDS = 20, 0.01
_BY_SELLER = "Its seller rolled it back."


@dataclass(frozen=True, kw_only=True)
class Releases:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    catalog: Catalog
    publisher: Publisher
    availability: Availability
    outbound: Outbound

    async def roll_back(self, caller: Caller, name: str, number: str | None) -> Version:
        """Without a number, it undoes the latest release: the upcoming one, or the serving one."""
        current = await self._own(caller, name)
        if number:
            target = await self._numbered(current, number)
        else:
            target = current if current.upcoming else await self._previous(current)
        await self._require_running(target, current)
        async with self._unchanged(current) as change:
            for later in (current, current.upcoming):
                if later and later.id > target.id:
                    await self.withdraw(change, later, "rolled_back", _BY_SELLER)
            await self._serve_by_choice(change, target)
        return self.catalog.named(name)

    async def promote(self, caller: Caller, name: str, number: str | None) -> Version:
        """Without a number, it takes the upcoming version, or else the last one published."""
        current = await self._own(caller, name)
        if number or not current.upcoming:
            target = await self._numbered(current, number)
        else:
            target = current.upcoming
        await self._require_running(target, current)
        async with self._unchanged(current) as change:
            await self._serve_by_choice(change, target)
        return self.catalog.named(name)

    async def retire(self, caller: Caller, name: str, number: str) -> Version:
        current = await self._own(caller, name)
        if (target := await self._numbered(current, number)).id == current.id:
            raise Conflict(f"{number} is serving. Pause {name}, or roll it back first.")
        async with self._unchanged(current) as change:
            await self.withdraw(change, target, "retired", None)
        return self.catalog.named(name)

    async def set_canary(self, caller: Caller, name: str, percent: int) -> Version:
        current = await self._own(caller, name)
        async with self._unchanged(current) as change:
            await set_listing(change, current, canary_percent=percent or None)
            if not percent and current.canary:
                await self.serve(change, current.canary)
        return self.catalog.named(name)

    async def await_verdict(self, name: str) -> None:
        """Waits a while for a new endpoint's checks, so that a call can follow its publishing."""
        give_up_at = loop_seconds() + _VERDICT_SECONDS
        while self._is_being_checked(name) and loop_seconds() < give_up_at:  # noqa: ASYNC110
            await asyncio.sleep(_VERDICT_POLL_SECONDS)

    def _is_being_checked(self, name: str) -> bool:
        new = (current := self.catalog.find(name)) and current.upcoming
        return bool(new and new.endpoint and not (new.record.canary_at or new.record.reason))

    async def note_start(self, name: str, number: str) -> None:
        """A version's agent has been started again. It never displaces a version that runs."""
        current = self.catalog.named(name)
        if number == current.manifest.version:
            return
        started = await self._numbered(current, number)
        async with self.cache.change() as change:
            current, withdrawal = self.catalog.named(name), started.record.withdrawal
            if started.id == current.id or withdrawal == "retired":
                return
            if started.manifest.is_over_nats and not self.availability.may_be_running(current):
                await self.take_over(change, started)
            elif _is_due_a_check(started, current):
                # The code behind the manifest may have been fixed.
                await set_listing(change, current, upcoming_version_id=started.id)
                await set_version(change, started, withdrawal=None, reason=None, checked_until=None)
            elif self._may_stand_by(started, current):
                await set_listing(change, current, standby_version_id=started.id)

    def _may_stand_by(self, started: Version, current: Version) -> bool:
        if current.standby and self.availability.may_be_running(current.standby):
            return False
        record = started.record
        return started.manifest.is_over_nats and bool(record.live_at) and not record.withdrawal

    async def is_running(self, version: Version) -> bool:
        """Whether an instance of it is up, or its endpoint accepts a connection."""
        if url := version.endpoint:
            return await self.outbound.can_connect(url)
        return self.availability.may_be_running(version)

    async def serve(self, change: Change, version: Version) -> None:
        listing = version.listing
        await self.publisher.serve(
            change, listing.seller_id, listing.id, version.id, version.manifest, self.clock.now()
        )

    async def take_over(self, change: Change, version: Version) -> None:
        """The serving version is not running. It gets its traffic back when it runs again."""
        absent = self.catalog.named(version.listing.name)
        await self.serve(change, version)
        if version.record.live_at and not (absent.upcoming or absent.record.withdrawal):
            reason = f"It stopped running, so {version.manifest.version} serves until it is back."
            await set_listing(change, absent, upcoming_version_id=absent.id)
            await set_version(change, absent, reason=reason, checked_until=None)

    async def withdraw(
        self, change: Change, version: Version, withdrawal: Withdrawal, reason: str | None
    ) -> None:
        await set_version(change, version, withdrawal=withdrawal, reason=reason, canary_at=None)
        for pointer in (listings.c.upcoming_version_id, listings.c.standby_version_id):
            points_here = listings.c.id == version.listing.id, pointer == version.id
            await change.connection.execute(
                update(listings).where(*points_here).values({pointer: None})
            )

    async def _serve_by_choice(self, change: Change, version: Version) -> None:
        await set_version(change, version, withdrawal=None, reason=None)
        if not self.catalog.current(version.id):
            await self.serve(change, version)

    async def _own(self, caller: Caller, name: str) -> Version:
        caller.require("sell")
        await self.cache.refresh()
        return own_listing(self.catalog, caller, name)

    @asynccontextmanager
    async def _unchanged(self, current: Version) -> AsyncIterator[Change]:
        async with self.cache.change() as change:
            if not current.has_same_releases(self.catalog.find(current.listing.name)):
                raise Conflict(
                    f"Another version of {current.listing.name} has just been released. "
                    "Look at its versions, and try again."
                )
            yield change

    async def _require_running(self, target: Version, current: Version) -> None:
        if target.id == current.id or await self.is_running(target):
            return
        if await self.is_running(current):
            raise Conflict(
                f"{target.listing.name} {target.manifest.version} is not running, so the listing "
                f"would be offline. Start it beside {current.manifest.version}, and try again."
            )

    async def _numbered(self, current: Version, number: str | None) -> Version:
        """Without a number, the last one published."""
        async with self.database.connection() as connection:
            ids = await self.catalog.history(connection, current.listing.id)
            if not (id := ids.get(number) if number else max(ids.values())):
                raise NotFound(f"{current.listing.name} has no version {number}.")
            return (await self.catalog.load(connection, [id]))[id]

    async def _previous(self, current: Version) -> Version:
        row = versions.c
        earlier = select(row.id).where(
            row.listing_id == current.listing.id,
            row.id < current.id,
            row.live_at.is_not(None),
            row.withdrawal.is_(None),
        )
        async with self.database.connection() as connection:
            latest = earlier.order_by(row.live_at.desc(), row.id.desc()).limit(1)
            if not (id := await connection.scalar(latest)):
                raise Conflict(
                    f"No version of {current.listing.name} served before "
                    f"{current.manifest.version} and is still in use. Name the one to go back to."
                )
            return (await self.catalog.load(connection, [id]))[id]


def _is_due_a_check(started: Version, current: Version) -> bool:
    if current.upcoming:
        return current.upcoming.id == started.id and started.record.reason is not None
    return started.record.withdrawal == "failed" and started.id > current.id


async def set_listing(change: Change, version: Version, **values: object) -> None:
    this = listings.c.id == version.listing.id
    await change.connection.execute(update(listings).where(this).values(**values))
    await change.touch("listing", version.listing.id)


async def set_version(change: Change, version: Version, **values: object) -> None:
    this = versions.c.id == version.id
    await change.connection.execute(update(versions).where(this).values(**values))
    await change.touch("listing", version.listing.id)
