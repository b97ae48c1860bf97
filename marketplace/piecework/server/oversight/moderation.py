"""Moderation: the operator's decisions about sellers and listings, and their audit log."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from msgspec import Struct
from sqlalchemy import func, select, update

from piecework.server.accounts import accounts
from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.catalog import capabilities
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.versions import Version
from piecework.server.clock import Clock
from piecework.server.db import audit_log, recovery_log
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, by_name, newest_first
from piecework.server.db.tables import market
from piecework.server.db.tables.operations import decisions
from piecework.server.dictionary.dictionary import Dictionary
from piecework_routing.offers import Offer
from piecework_routing.ranking.explanations import scores
from piecework_routing.reputation.profiles import Profiles
from piecework_schemas.accounts import Account
from piecework_schemas.catalog import ContractTerms
from piecework_schemas.errors import Conflict
from piecework_schemas.money import Money, basis_points
from piecework_schemas.oversight import Decision, DecisionAction, HighBiller
from piecework_schemas.pages import Page

#: A listing "usually" bills near its ceiling from this share of bills, and this many attempts.
_USUAL_SHARE = 0.5
_LEAST_SAMPLES = 5


class OperatorChange(Struct, frozen=True):
    """A change that the operator makes, and so one that goes into the audit log."""

    change: Change
    operator: Caller
    now: datetime

    async def record(self, action: DecisionAction, subject: str, reason: str | None = None) -> None:
        connection, key_id = self.change.connection, self.operator.key_id
        await audit_log.record(connection, key_id, self.now, action, subject, reason)


@dataclass(frozen=True)
class Moderation:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    catalog: Catalog
    dictionary: Dictionary
    profiles: Profiles

    async def set_admitted(self, caller: Caller, name: str, *, admitted: bool) -> Account:
        """An admitted seller's public listings set the contracts that are still free."""
        async with operator_change(self.cache, self.clock, caller) as decision:
            account = await accounts.named(decision.change.connection, name)
            await decision.record("admit" if admitted else "withdraw_admission", name)
            if admitted:
                await capabilities.admit(decision.change, self.catalog, account.id)
            return await _update_account(decision.change, account, admitted=admitted)

    async def set_take_rate(self, caller: Caller, name: str, percent: Decimal | None) -> Account:
        """None is the marketplace's usual rate. Tasks under way keep the one that they had."""
        async with operator_change(self.cache, self.clock, caller) as decision:
            account = await accounts.named(decision.change.connection, name)
            await decision.record("set_take_rate", name, None if percent is None else f"{percent}%")
            points = None if percent is None else basis_points("take_percent", percent)
            return await _update_account(decision.change, account, take_basis_points=points)

    async def set_account_suspension(
        self, caller: Caller, name: str, reason: str | None
    ) -> Account:
        """Suspends the account, or reinstates it if there is no reason."""
        async with operator_change(self.cache, self.clock, caller) as decision:
            connection = decision.change.connection
            account = await accounts.named(connection, name)
            accounts.require_open(account)
            if account.operator and reason:
                raise Conflict("The operator cannot be suspended. To shut a key out, revoke it.")
            await decision.record("suspend" if reason else "reinstate", name, reason)
            await recovery_log.note(connection, "account_suspension", [account.id], reason)
            return await _update_account(decision.change, account, suspension=reason)

    async def set_listing_suspension(
        self, caller: Caller, name: str, reason: str | None
    ) -> Version:
        """Suspends the listing, or reinstates it if there is no reason."""
        async with operator_change(self.cache, self.clock, caller) as decision:
            connection, id = decision.change.connection, self.catalog.named(name).listing.id
            row = update(market.listings).where(market.listings.c.id == id)
            await connection.execute(row.values(suspension=reason))
            await decision.record("suspend" if reason else "reinstate", name, reason)
            await recovery_log.note(connection, "listing_suspension", [id], reason)
            await decision.change.touch("listing", id)
        return self.catalog.named(name)

    async def set_contract(self, caller: Caller, id: str, terms: ContractTerms) -> None:
        async with operator_change(self.cache, self.clock, caller) as decision:
            await capabilities.set_contract(
                decision.change, self.catalog, self.dictionary, id, terms
            )
            await decision.record("set_contract", id)

    async def decisions(
        self,
        caller: Caller,
        window: PageRequest,
        account: str | None = None,
        *,
        action: DecisionAction | None = None,
    ) -> Page[Decision]:
        """The audit log, newest first. With `account`, what concerns it and its listings."""
        caller.require_operator("read")
        query, id = select(decisions), decisions.c.id
        if action:
            query = query.where(decisions.c.action == action)
        if account:
            query = query.where(func.split_part(decisions.c.subject, "/", 1) == account)
        async with self.database.connection() as connection:
            return await newest_first(
                connection, query, id, window, lambda row: Decision(**row._asdict())
            )

    def high_billers(self, caller: Caller, window: PageRequest) -> Page[HighBiller]:
        caller.require_operator("read")
        metered = (
            offer
            for version in self.catalog.all()
            for offer in version.offers.values()
            if offer.ceiling > offer.capability.price.base
        )
        found = (biller for offer in metered for biller in _if_high(offer, self.profiles))
        return by_name(found, lambda one: f"{one.agent},{one.capability}", window, lambda one: one)


@asynccontextmanager
async def operator_change(
    cache: ReplicatedCache, clock: Clock, caller: Caller
) -> AsyncIterator[OperatorChange]:
    caller.require_operator("manage")
    async with cache.change() as change:
        yield OperatorChange(change, caller, clock.now())


async def _update_account(change: Change, account: Account, **values: object) -> Account:
    connection, listings = change.connection, market.listings.c
    row = update(market.accounts).where(market.accounts.c.id == account.id)
    await connection.execute(row.values(values))
    owned = await connection.scalars(select(listings.id).where(listings.account_id == account.id))
    await change.touch("account", account.id)
    await change.touch("listing", *owned)
    return await accounts.named(connection, account.name)


def _if_high(offer: Offer, profiles: Profiles) -> Iterator[HighBiller]:
    if profiles.get(offer.listing_id, offer.capability.id).samples < _LEAST_SAMPLES:
        return
    record = scores(offer, profiles)
    if (share := record.near_ceiling or 0.0) >= _USUAL_SHARE:
        yield HighBiller(
            agent=offer.listing,
            capability=offer.capability.id,
            near_ceiling=share,
            mean_charge=record.mean_charge,
            base=offer.capability.price.base,
            ceiling=Money(offer.ceiling),
            samples=record.samples,
        )
