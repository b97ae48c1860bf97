"""Tells a seller that a listing is down: no instance of it runs, or its calls keep failing."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import func, literal, or_, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.billing.context import BillingContext
from piecework.server.bus.connection import Bus
from piecework.server.catalog.availability import Availability
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.versions import Version
from piecework.server.db.database import among
from piecework.server.db.tables.market import listings, outages
from piecework.server.jobs import BackgroundJobs
from piecework.server.pacing import pace
from piecework_routing.ranking.results import Capacity
from piecework_routing.reputation.circuit_breaker import FAILURES_IN_A_ROW
from piecework_routing.reputation.profiles import Profiles
from piecework_schemas.webhooks import OutageNotice

_POLL_SECONDS = 60
#: A restart is no outage.
_GRACE = timedelta(minutes=5)
#: A listing that comes and goes is not reported more often than this.
_QUIET = timedelta(hours=6)


@dataclass(frozen=True)
class Outages:
    context: BillingContext
    catalog: Catalog
    availability: Availability
    profiles: Profiles
    bus: Bus

    def start(self, background: BackgroundJobs) -> None:
        background.every(_POLL_SECONDS, self.run_once, name="Outages.look")

    async def run_once(self) -> None:
        # While NATS is down, an agent's silence is not its own fault.
        if self.bus.link_monitor.outage_count() is None:
            return
        causes, context = await self._causes(), self.context
        async with context.database.transaction() as connection:
            for id, since in await _record(connection, list(causes), context.clock.now()):
                if version := self.catalog.of_listing(id):
                    listing = version.listing
                    notice = OutageNotice(listing.name, since, causes[id])
                    await context.webhooks.emit(
                        connection, listing.seller_id, "listing.down", notice
                    )

    async def _causes(self) -> dict[str, str]:
        """By the id of each listing that is down."""
        causes = {}
        for version in list(self.catalog.all()):
            await pace()
            if cause := self._cause(version):
                causes[version.listing.id] = cause
        return causes

    def _cause(self, version: Version) -> str | None:
        if version.listing.paused or version.listing.suspension:
            return None
        if self.availability.of_version(version) is Capacity.ABSENT:
            return "No instance of it is running."
        profiles = (self.profiles.get(version.listing.id, id) for id in version.offers)
        called = [each for each in profiles if each.version_id == version.id]
        if called and all(each.cooldown.failures >= FAILURES_IN_A_ROW for each in called):
            return f"Its last {FAILURES_IN_A_ROW} calls or more have failed."
        return None


async def _record(
    connection: AsyncConnection, down: list[str], now: datetime
) -> list[tuple[str, datetime]]:
    """Returns the listings to report now, and since when each is down."""
    row, is_down = outages.c, among(outages.c.listing_id, down)
    if not await connection.scalar(
        select(func.pg_try_advisory_xact_lock(func.hashtext("outages")))
    ):
        return []
    await connection.execute(
        update(outages).where(row.since.is_not(None), ~is_down).values(since=None)
    )
    begun = insert(outages).from_select(
        ["listing_id", "since"],
        select(listings.c.id, literal(now)).where(among(listings.c.id, down)),
    )
    await connection.execute(
        begun.on_conflict_do_update(
            index_elements=["listing_id"], set_={"since": now}, where=row.since.is_(None)
        )
    )
    is_untold = or_(row.told_at.is_(None), row.told_at < func.least(row.since, now - _QUIET))
    told = update(outages).where(row.since <= now - _GRACE, is_untold).values(told_at=now)
    return [
        (id, since)
        for id, since in await connection.execute(told.returning(row.listing_id, row.since))
    ]
