"""Price rises: notifies a listing's recent customers, and applies each rise when it is due."""

from typing import Any

from sqlalchemy import Row, Select, insert, select, update

from piecework.server.accounts.callers import Caller
from piecework.server.billing.context import BillingContext
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog import price_changes
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.versions import ListingRecord, Version
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.billing import price_notices, price_rises
from piecework.server.jobs import BackgroundJobs, BatchRun
from piecework_schemas.pages import Page
from piecework_schemas.prices import PriceRise

_POLL_SECONDS = 5
_RISES_AT_ONCE = 100


class PriceRises:
    def __init__(self, context: BillingContext, catalog: Catalog, cache: ReplicatedCache) -> None:
        self._context = context
        self._catalog = catalog
        self._cache = cache

    def start(self, background: BackgroundJobs) -> None:
        background.every(_POLL_SECONDS, self.run_once, name="PriceRises.look")

    async def run_once(self) -> None:
        context, row = self._context, price_rises.c
        some = select(row.id, row.listing_id).order_by(row.id).limit(_RISES_AT_ONCE)
        async with context.database.connection() as connection:
            unannounced = list(await connection.execute(some.where(~row.is_announced)))
            is_due = row.is_pending, row.effective_at <= context.clock.now()
            due = list(await connection.execute(some.where(*is_due)))
        if unannounced:
            await self._cache.refresh()
        with BatchRun() as batch:
            for rise in unannounced:
                if version := self._catalog.of_listing(rise.listing_id):
                    with batch.item(rise.id):
                        await self._announce(rise.id, version)
            if due:
                async with self._cache.change() as change:
                    for rise in due:
                        await price_changes.end_wait(change.connection, rise.id)
                    await change.touch("listing", *{rise.listing_id for rise in due})

    async def page(self, caller: Caller, window: PageRequest) -> Page[PriceRise]:
        caller.require("read")
        notified = select(price_rises).join(price_notices)
        mine = notified.where(price_notices.c.account_id == caller.account_id)
        async with self._context.database.connection() as connection:
            return await newest_first(connection, mine, price_rises.c.id, window, self._view)

    async def _announce(self, rise_id: str, version: Version) -> None:
        """If the listing has become private, only accounts that may still use it are notified."""
        context = self._context
        unannounced = update(price_rises).where(
            price_rises.c.id == rise_id, ~price_rises.c.is_announced
        )
        async with context.database.transaction() as connection:
            taken = await connection.execute(
                unannounced.values(is_announced=True).returning(price_rises)
            )
            if not (row := taken.first()):
                return
            rise = self._view(row)
            customers = await connection.scalars(self._customers_of(version.listing, rise))
            for account_id in filter(version.may_be_pinned_by, customers.all()):
                notified = insert(price_notices).values(account_id=account_id, rise_id=rise_id)
                await connection.execute(notified)
                await context.webhooks.emit(connection, account_id, "price.rising", rise)
        context.webhooks.sender.wake()

    def _customers_of(self, listing: ListingRecord, rise: PriceRise) -> Select[str]:
        listing_id, now = None if rise.unpinned_only else listing.id, self._context.clock.now()
        bought = rise.replaces or rise.capability
        customers = price_changes.customers_of(listing.seller_id, listing_id, bought, now)
        return select(*customers.subquery().c).distinct()

    def _view(self, row: Row[*tuple[Any, ...]]) -> PriceRise:
        version = self._catalog.of_listing(row.listing_id)
        return price_changes.rise_of(row, version.listing.name if version else row.listing_id)
