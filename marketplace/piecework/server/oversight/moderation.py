"""The operator's watch over sellers. Each decision is recorded, and holds on every process."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import accounts
from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change
from piecework.server.catalog import capabilities
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.versions import ListingRecord
from piecework.server.db import recovery_log
from piecework.server.db.pagination import PageRequest, by_name, newest_first
from piecework.server.db.tables import market
from piecework.server.db.tables.operations import decisions
from piecework_routing.offers import Offer
from piecework_routing.ranking.explanations import scores
from piecework_routing.reputation.profiles import Profiles
from piecework_schemas.accounts import Account
from piecework_schemas.errors import Conflict
from piecework_schemas.money import Money, basis_points
from piecework_schemas.names import new_id
from piecework_schemas.oversight import Decision, DecisionAction, HighBiller
from piecework_schemas.pages import Page

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace

#: A listing "usually" bills near its ceiling from this share of bills, and this many attempts.
USUAL_SHARE = 0.5
LEAST_SAMPLES = 5


class OperatorChange(Struct, frozen=True):
    """One change to the market, made by the operator."""

    change: Change
    operator: Caller
    now: datetime

    async def set_account_suspension(self, name: str, reason: str | None) -> Account:
        """No reason reinstates it."""
        account = await accounts.named(self.change.connection, name)
        if account.operator and reason:
            raise Conflict("The operator cannot be suspended. To shut a key out, revoke it.")
        await self.record("suspend" if reason else "reinstate", name, reason)
        await recovery_log.note(self.change.connection, "account_suspension", [account.id], reason)
        return await self._update_account(account, suspension=reason)

    async def set_take_rate(self, name: str, percent: Decimal | None) -> Account:
        """None is the marketplace's usual rate. Tasks under way keep the one that they had."""
        account = await accounts.named(self.change.connection, name)
        await self.record("set_take_rate", name, None if percent is None else f"{percent}%")
        points = None if percent is None else basis_points("take_percent", percent)
        return await self._update_account(account, take_basis_points=points)

    async def set_listing_suspension(self, listing: ListingRecord, reason: str | None) -> None:
        """No reason reinstates it."""
        row = update(market.listings).where(market.listings.c.id == listing.id)
        await self.change.connection.execute(row.values(suspension=reason))
        await self.record("suspend" if reason else "reinstate", listing.name, reason)
        await recovery_log.note(self.change.connection, "listing_suspension", [listing.id], reason)
        await self.change.touch("listing", listing.id)

    async def record(
        self, action: DecisionAction, subject: str, reason: str | None = None, **values: str
    ) -> None:
        """`values` are a setting's `old_value` and `new_value`."""
        id, key_id = new_id("decision", self.now), self.operator.key_id
        decision = Decision(id, action, subject, reason, key_id, self.now, **values)
        await self.change.connection.execute(insert(decisions).values(asdict(decision)))

    async def _update_account(self, account: Account, **values: object) -> Account:
        connection, listings = self.change.connection, market.listings.c
        row = update(market.accounts).where(market.accounts.c.id == account.id)
        await connection.execute(row.values(values))
        owned = await connection.scalars(
            select(listings.id).where(listings.account_id == account.id)
        )
        await self.change.touch("account", account.id)
        await self.change.touch("listing", *owned)
        return await accounts.named(connection, account.name)


class CatalogOperatorChange(OperatorChange, frozen=True):
    """A change that may also admit a seller, whose listings then set contracts."""

    catalog: Catalog

    async def set_admitted(self, name: str, admitted: bool) -> Account:
        account = await accounts.named(self.change.connection, name)
        await self.record("admit" if admitted else "withdraw_admission", name)
        if admitted:
            await capabilities.admit(self.change, self.catalog, account.id)
        return await self._update_account(account, admitted=admitted)


@asynccontextmanager
async def operator_change(
    market: "Marketplace", caller: Caller
) -> AsyncIterator[CatalogOperatorChange]:
    caller.require_operator("manage")
    async with market.cache.change() as change:
        yield CatalogOperatorChange(change, caller, market.clock.now(), market.catalog)


async def page(
    connection: AsyncConnection,
    caller: Caller,
    window: PageRequest,
    account: str | None = None,
    *,
    action: DecisionAction | None = None,
) -> Page[Decision]:
    """With `account`, those about it and its listings."""
    caller.require_operator("read")
    query, id = select(decisions), decisions.c.id
    if action:
        query = query.where(decisions.c.action == action)
    if account:
        query = query.where(func.split_part(decisions.c.subject, "/", 1) == account)
    return await newest_first(connection, query, id, window, lambda row: Decision(**row._asdict()))


def high_billers(
    catalog: Catalog, profiles: Profiles, caller: Caller, window: PageRequest
) -> Page[HighBiller]:
    caller.require_operator("read")
    metered = (
        offer
        for version in catalog.all()
        for offer in version.offers.values()
        if offer.ceiling > offer.capability.price.base
    )
    found = (biller for offer in metered for biller in _if_high(offer, profiles))
    return by_name(found, lambda one: f"{one.agent},{one.capability}", window, lambda one: one)


def _if_high(offer: Offer, profiles: Profiles) -> Iterator[HighBiller]:
    if profiles.get(offer.listing_id, offer.capability.id).samples < LEAST_SAMPLES:
        return
    record = scores(offer, profiles)
    if (share := record.near_ceiling or 0.0) >= USUAL_SHARE:
        yield HighBiller(
            agent=offer.listing,
            capability=offer.capability.id,
            near_ceiling=share,
            mean_charge=record.mean_charge,
            base=offer.capability.price.base,
            ceiling=Money(offer.ceiling),
            samples=record.samples,
        )
