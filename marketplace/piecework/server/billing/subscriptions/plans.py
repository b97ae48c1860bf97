"""The monthly plans that sellers offer on their listings."""

from datetime import datetime

from sqlalchemy import ColumnElement, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.billing.context import BillingContext
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog.catalog import Catalog, no_such_listing
from piecework.server.catalog.publishing import own_listing
from piecework.server.catalog.versions import Version
from piecework.server.db.pagination import PageRequest, newest_first
from piecework_metering import ledger
from piecework_metering.subscriptions.periods import AnyRow, PeriodTerms
from piecework_metering.subscriptions.tables import plans
from piecework_schemas import limits
from piecework_schemas.errors import Conflict, NotFound, TooLarge, quoted
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page
from piecework_schemas.shared_settings import SharedSettings
from piecework_schemas.subscriptions import Plan, PlanRequest


class Plans:
    def __init__(self, context: BillingContext, catalog: Catalog, cache: ReplicatedCache) -> None:
        self._context = context
        self._catalog = catalog
        self._cache = cache

    async def create(self, caller: Caller, asked: PlanRequest) -> Plan:
        """Idempotent: if an identical plan is on sale already, that one is returned."""
        await self._cache.refresh()
        async with self._context.database.transaction() as connection:
            return await _create(
                connection, self._catalog, caller, asked, self._context.clock.now()
            )

    async def page(self, caller: Caller | None, listing: str, window: PageRequest) -> Page[Plan]:
        catalog = self._catalog
        if not (version := catalog.named(listing)).is_readable_by(caller):
            raise no_such_listing(listing)
        query = select(plans).where(*_on_sale(version.listing.id))
        async with self._context.database.connection() as connection:
            return await newest_first(
                connection, query, plans.c.id, window, lambda row: view(row, catalog)
            )

    async def on_sale(self, caller: Caller | None, listing: str) -> list[Plan]:
        """All of a listing's plans, newest first."""
        return (await self.page(caller, listing, PageRequest(None, limits.PLANS_PER_LISTING))).items

    async def retire(self, caller: Caller, id: str) -> None:
        """Takes a plan off sale. Its subscribers keep the months that they have paid for."""
        caller.require("sell")
        mine = update(plans).where(plans.c.id == id, plans.c.seller_id == caller.account_id)
        retired = mine.values(
            retired_at=func.coalesce(plans.c.retired_at, self._context.clock.now())
        )
        async with self._context.database.transaction() as connection:
            if not (await connection.execute(retired)).rowcount:
                raise NotFound(f"This account has no plan {quoted(id)}.")


async def for_sale_to(
    connection: AsyncConnection, catalog: Catalog, caller: Caller, id: str
) -> tuple[AnyRow, Version]:
    plan = (await connection.execute(select(plans).where(plans.c.id == id))).first()
    version = catalog.of_listing(plan.listing_id) if plan else None
    if not (plan and version and version.may_be_pinned_by(caller.account_id)):
        raise NotFound(f"There is no plan {quoted(id)}.")
    if plan.retired_at:
        raise Conflict(f"This plan is retired. See the other plans of {version.listing.name}.")
    if plan.seller_id == caller.account_id:
        raise Conflict("This plan is on your own listing, so you cannot subscribe to it.")
    if version.listing.is_stopped:
        raise Conflict(f"{version.listing.name} takes no tasks now. Subscribe once it does.")
    if version.is_quarantined:
        raise Conflict(f"{version.listing.name} is in quarantine, and takes no subscriptions.")
    return plan, version


def view(plan: AnyRow, catalog: Catalog) -> Plan:
    version = catalog.of_listing(plan.listing_id)
    return Plan(
        id=plan.id,
        agent=version.listing.name if version else plan.listing_id,
        name=plan.name,
        price=Money(plan.price),
        included_calls=plan.included_calls,
        created_at=plan.created_at,
        retired_at=plan.retired_at,
    )


def terms_of(version: Version, settings: SharedSettings) -> PeriodTerms:
    prices = {id: offer.capability.price for id, offer in version.offers.items()}
    return PeriodTerms(settings.take_basis_points(version.listing.take_basis_points), prices)


async def _create(
    connection: AsyncConnection, catalog: Catalog, caller: Caller, asked: PlanRequest, now: datetime
) -> Plan:
    caller.require("sell")
    name = asked.agent if "/" in asked.agent else f"{caller.account_name}/{asked.agent}"
    listing = own_listing(catalog, caller, name).listing
    await ledger.lock_wallet(connection, caller.account_id)
    on_sale = (await connection.execute(select(plans).where(*_on_sale(listing.id)))).all()
    if namesake := next((plan for plan in on_sale if plan.name == asked.name), None):
        if (namesake.price, namesake.included_calls) == (asked.price, asked.included_calls):
            return view(namesake, catalog)
        raise Conflict(
            f"{name} has a plan {quoted(asked.name)} with other terms, and plans never change. "
            "Retire it, or choose another name."
        )
    if len(on_sale) >= limits.PLANS_PER_LISTING:
        raise TooLarge(f"A listing may have {limits.PLANS_PER_LISTING} plans. Retire one first.")
    row = insert(plans).values(
        id=new_id("plan", now),
        seller_id=caller.account_id,
        listing_id=listing.id,
        name=asked.name,
        price=int(asked.price),
        included_calls=asked.included_calls,
        created_at=now,
    )
    return view((await connection.execute(row.returning(plans))).one(), catalog)


def _on_sale(listing_id: str) -> tuple[ColumnElement[bool], ...]:
    return plans.c.listing_id == listing_id, plans.c.retired_at.is_(None)
