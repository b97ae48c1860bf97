"""The periodic job that renews subscriptions, and refunds days on which a listing was down."""

from collections.abc import Awaitable, Callable
from functools import partial

from sqlalchemy import ColumnElement, func, select

from piecework.server.billing.context import BillingContext
from piecework.server.billing.subscriptions.operations import read_subscription
from piecework.server.billing.subscriptions.plans import terms_of
from piecework.server.bus.connection import Bus
from piecework.server.catalog.availability import Availability
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.versions import Version
from piecework.server.db.tables.market import accounts, listings
from piecework.server.db.tables.tasks import attempts
from piecework.server.jobs import BackgroundJobs, BatchRun
from piecework_metering.subscriptions import lifecycle, periods
from piecework_metering.subscriptions.periods import AnyRow
from piecework_metering.subscriptions.tables import subscriptions
from piecework_routing.ranking.results import Capacity
from piecework_routing.reputation.circuit_breaker import FAILURES_IN_A_ROW
from piecework_routing.reputation.profiles import Profile, Profiles
from piecework_schemas.webhooks import EventType

_POLL_SECONDS = 60
#: A listing whose last attempts failed counts as failing for this long, if nobody tries it again.
_FAILING_SECONDS = 7_200
_EVENTS: dict[lifecycle.Renewal, EventType] = {
    "renewed": "subscription.renewed",
    "renewal_failed": "subscription.renewal_failed",
    "ended": "subscription.ended",
}


class Renewals:
    def __init__(
        self,
        context: BillingContext,
        catalog: Catalog,
        availability: Availability,
        profiles: Profiles,
        bus: Bus,
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._availability = availability
        self._profiles = profiles
        self._bus = bus
        #: On its first run, a process has not yet had time to hear from the agents.
        self._has_run = False

    def start(self, background: BackgroundJobs) -> None:
        """Runs at once too, or servers that never last a minute would renew nothing."""
        background.every(_POLL_SECONDS, self.run_once, name="Renewals.look")()

    async def run_once(self) -> None:
        """Downtime is recorded first, while a subscription on its last day is still active."""
        has_run, self._has_run = self._has_run, True
        await self.end_those_of_deleted_listings()
        with BatchRun() as batch:
            # While NATS is down, an agent's silence does not count as its downtime.
            if has_run and self._bus.link_monitor.outage_count() is not None:
                for live in await self._live():
                    with batch.item(live.id):
                        await self._record_availability(live)
            soon = self._context.clock.now() + lifecycle.RENEW_AHEAD
            for due in await self._live(subscriptions.c.paid_until <= soon):
                with batch.item(due.id):
                    await self._renew(due)

    async def end_those_of_deleted_listings(self) -> None:
        deleted = select(listings.c.id).where(listings.c.former_name.is_not(None))
        terminate = partial(lifecycle.terminate, reason="Its listing was deleted.")
        with BatchRun() as batch:
            for live in await self._live(subscriptions.c.listing_id.in_(deleted)):
                with batch.item(live.id):
                    await self._advance(live, terminate)

    async def _live(self, *conditions: ColumnElement[bool]) -> list[AnyRow]:
        row = subscriptions.c
        query = select(*row["id", "owner_id", "listing_id", "away_at"], accounts.c.suspension)
        query = query.join_from(subscriptions, accounts, accounts.c.id == row.owner_id)
        async with self._context.database.connection() as connection:
            return list(await connection.execute(query.where(row.status != "ended", *conditions)))

    async def _record_availability(self, live: AnyRow) -> None:
        if not ((is_down := await self._is_down(live)) or live.away_at):
            return
        async with self._context.database.transaction() as connection:
            if subscription := await lifecycle.locked(connection, live.owner_id, live.id):
                now = self._context.clock.now()
                await lifecycle.record_availability(connection, subscription, now, is_down=is_down)

    async def _renew(self, due: AnyRow) -> None:
        context = self._context
        version = None if due.suspension else self._on_sale(due)
        terms = terms_of(version, context.shared.current) if version else None
        await self._advance(due, partial(lifecycle.renew, terms=terms))

    async def _advance(
        self, due: AnyRow, move: Callable[..., Awaitable[lifecycle.Renewal | None]]
    ) -> None:
        context = self._context
        async with context.database.transaction() as connection:
            subscription = await lifecycle.locked(connection, due.owner_id, due.id)
            now = context.clock.now()
            if subscription and (outcome := await move(connection, subscription, now=now)):
                shown = await read_subscription(connection, self._catalog, due.owner_id, due.id)
                await context.webhooks.emit(connection, due.owner_id, _EVENTS[outcome], shown)
        context.webhooks.sender.wake()

    def _on_sale(self, subscription: AnyRow) -> Version | None:
        """The listing's current version, unless it has been withdrawn from this customer."""
        version = self._catalog.of_listing(subscription.listing_id)
        if not version or version.is_quarantined or not version.routable_offers():
            return None
        return version if version.may_be_pinned_by(subscription.owner_id) else None

    async def _is_down(self, subscription: AnyRow) -> bool:
        if not (version := self._on_sale(subscription)):
            return True
        if self._availability.of_version(version) is Capacity.ABSENT:
            return True
        if not self._is_failing(version, subscription.owner_id):
            return False
        if not version.manifest.is_over_nats and await self._was_unreachable(version):
            return True
        return await self._has_a_day_unused(subscription)

    def _is_failing(self, version: Version, customer_id: str) -> bool:
        """Whether some capabilities have been called lately, and all of those are failing."""
        context = self._context
        since = context.clock.now().timestamp() - _FAILING_SECONDS
        profiles = (self._profiles.get(version.listing.id, id) for id in version.offers)
        called = [p for p in profiles if p.version_id == version.id and p.updated_at > since]
        return bool(called) and all(_fails_for(customer_id, profile) for profile in called)

    async def _has_a_day_unused(self, subscription: AnyRow) -> bool:
        """A subscriber's own input can cause errors, so only unused calls are refunded."""
        async with self._context.database.connection() as connection:
            running = await periods.running(connection, subscription.id, self._context.clock.now())
            return bool(running) and await periods.has_a_day_unused(connection, running[0])

    async def _was_unreachable(self, version: Version) -> bool:
        """Whether the agent was unreachable at its last attempt."""
        own = (
            attempts.c.seller_number == func.number_of(version.listing.seller_id),
            attempts.c.version_id == version.id,
        )
        last = select(attempts.c.outcome).where(*own).order_by(attempts.c.uuid.desc()).limit(1)
        async with self._context.database.connection() as connection:
            outcome: str | None = await connection.scalar(last)
        return outcome == "unavailable"


def _fails_for(customer_id: str, profile: Profile) -> bool:
    """One stranger's failed calls are not enough, or a rival could cause the refunds."""
    own = profile.customers.get(customer_id)
    is_cooling_down = profile.cooldown.open or (own is not None and own.cooldown.open)
    return is_cooling_down and profile.cooldown.failures >= FAILURES_IN_A_ROW
