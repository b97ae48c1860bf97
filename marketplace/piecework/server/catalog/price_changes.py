"""Notice periods for price rises. Until one is due, the new version has the old price."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import asdict, replace
from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    Row,
    Select,
    and_,
    func,
    insert,
    select,
    true,
    tuple_,
    union_all,
    update,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.catalog import set_prices
from piecework.server.db.tables.billing import price_rises
from piecework.server.db.tables.market import listings, versions
from piecework_metering.rating import ceiling, is_rise
from piecework_metering.subscriptions.tables import subscriptions
from piecework_metering.tables import charges
from piecework_schemas import wire
from piecework_schemas.manifests import Capability, Manifest
from piecework_schemas.names import new_id
from piecework_schemas.prices import BilledLimits, Price, PriceRise

#: Whoever has paid for a capability within this time is owed notice of a rise.
_RECENT = timedelta(days=30)
_VERSIONS_AT_ONCE = 20


async def pending(
    connection: AsyncConnection, listing_ids: Collection[str] | None
) -> defaultdict[str, dict[str, PriceRise]]:
    """The rises not yet due, by listing id and capability id. `agent` is the listing's id."""
    wanted = true() if listing_ids is None else price_rises.c.listing_id.in_(listing_ids)
    found: defaultdict[str, dict[str, PriceRise]] = defaultdict(dict)
    for row in await connection.execute(
        select(price_rises).where(wanted, price_rises.c.is_pending)
    ):
        found[row.listing_id][row.capability_id] = rise_of(row, row.listing_id)
    return found


def rise_of(row: Row[*tuple[Any, ...]], listing: str) -> PriceRise:
    old, new = wire.load(row.old_price, Price), wire.load(row.new_price, Price)
    old_limits, new_limits = (
        wire.load(stored, BilledLimits) if stored else None
        for stored in (row.old_limits, row.new_limits)
    )
    return PriceRise(
        row.id,
        listing,
        row.capability_id,
        old,
        new,
        row.effective_at,
        old_limits,
        new_limits,
        row.unpinned_only,
        row.replaces,
    )


def before_rise(capability: Capability, rise: PriceRise) -> Capability:
    """The capability at its old price, and within the old limits on what that price bills for."""
    price, held = rise.old_price, replace(capability, price=rise.old_price)
    if limits := rise.old_limits:
        if price.per_second:
            held.timeout_seconds = min(held.timeout_seconds, limits.timeout_seconds)
        if price.per_tool_call:
            held.max_tool_calls = min(held.max_tool_calls, limits.max_tool_calls)
    return held


def customers_of(
    seller_id: str, listing_id: str | None, capability_id: str, now: datetime
) -> CompoundSelect[str]:
    """The ids of the accounts that are owed notice. With no listing, of any of the seller's."""
    buyers = select(charges.c.payer_id).where(_recently_paid(seller_id, now))
    buyers = buyers.where(charges.c.capability_id == capability_id)
    if listing_id:
        buyers = buyers.where(charges.c.listing_id.in_(_namesakes(listing_id)))
    subscribers = select(subscriptions.c.owner_id).where(
        subscriptions.c.listing_id == listing_id, subscriptions.c.status != "ended"
    )
    return union_all(buyers, subscribers)


def _namesakes(listing_id: str) -> Select[str]:
    """A listing and the deleted ones that had its name, so that deleting avoids no notice."""
    row, this = listings.c, listings.alias().c
    is_namesake = func.coalesce(row.former_name, row.name) == this.name
    return select(row.id).where(
        this.id == listing_id, row.account_id == this.account_id, is_namesake | (row.id == this.id)
    )


async def inherit(connection: AsyncConnection, listing_id: str) -> None:
    """Gives a new listing the rises that its deleted namesakes were waiting out."""
    theirs = price_rises.c.listing_id.in_(_namesakes(listing_id)), price_rises.c.is_pending
    await connection.execute(update(price_rises).where(*theirs).values(listing_id=listing_id))


async def end_wait(connection: AsyncConnection, rise_id: str) -> None:
    this = price_rises.c.id == rise_id
    await connection.execute(update(price_rises).where(this).values(is_pending=False))


@dataclass(frozen=True)
class RiseCheck:
    """Finds and records what a listing's current version makes dearer for existing customers."""

    connection: AsyncConnection
    seller_id: str
    listing_id: str
    manifest: Manifest
    notice: timedelta
    now: datetime
    #: Whether `want` could choose this capability in place of that id, which is withdrawn.
    can_replace: Callable[[Capability, str], bool]

    async def after_release(self, previous: Manifest | None) -> None:
        """`previous` is the version that this one has just replaced."""
        ids = {each.id for each in self.manifest.capabilities}
        last = await self._last_offered(self.listing_id, ids)
        await self._compare(self.manifest.capabilities, last, previous)

    async def after_repricing(self, old: Capability, new: Capability) -> None:
        await self._compare([new], {old.id: old}, self.manifest)

    async def _compare(
        self, offered: Iterable[Capability], last: dict[str, Capability], previous: Manifest | None
    ) -> None:
        waiting = (await pending(self.connection, [self.listing_id]))[self.listing_id]
        unsold = []
        for new in offered:
            old = last.get(new.id)
            if earlier := waiting.get(new.id):
                await self._revise(earlier, new)
            elif old and is_dearer(old, new) and await self._has_customers(new.id):
                await self._add(old, new, self.now + self.notice)
            elif not old or is_dearer(old, new) or self._reaches_more(previous, new.id):
                unsold.append(new)
        await self._compare_with_other_listings(unsold)

    async def after_withdrawal(self, capability_ids: Collection[str]) -> None:
        """The seller has withdrawn these, which may leave their customers to this listing."""
        waiting = (await pending(self.connection, [self.listing_id]))[self.listing_id]
        left = (
            each
            for each in self.manifest.capabilities
            if any(id == each.id or self.can_replace(each, id) for id in capability_ids)
        )
        await self._compare_with_other_listings([each for each in left if each.id not in waiting])

    async def _revise(self, earlier: PriceRise, new: Capability) -> None:
        """Adjusts a pending rise. Raising it further starts the notice period again."""
        announced = _on_terms(new, earlier.new_price, earlier.new_limits)
        if announced == new:
            return
        await end_wait(self.connection, earlier.id)
        if is_dearer(old := _on_terms(new, earlier.old_price, earlier.old_limits), new):
            due, unpinned_only = earlier.effective_at, earlier.unpinned_only
            if is_dearer(announced, new):
                due = self.now + self.notice
                unpinned_only = unpinned_only and not await self._has_customers(new.id)
            if unpinned_only and earlier.replaces:
                old.id = earlier.replaces
            await self._add(old, new, due, unpinned_only=unpinned_only)

    async def _compare_with_other_listings(self, unsold: list[Capability]) -> None:
        """Moving work to a dearer listing or id is a rise for those who do not name it."""
        if not unsold or not (self.manifest.visibility == "public" or self.manifest.shared_with):
            return
        paid = select(charges.c.listing_id, charges.c.capability_id).distinct()
        paid = paid.where(_recently_paid(self.seller_id, self.now))
        sold: defaultdict[str, list[Capability]] = defaultdict(list)
        for listing_id, id in (await self.connection.execute(paid)).all():
            successors = [
                new.id
                for new in unsold
                if (listing_id != self.listing_id if new.id == id else self.can_replace(new, id))
            ]
            if successors and (
                old := (await self._last_offered(listing_id, {id}, public=True)).get(id)
            ):
                rise = (await pending(self.connection, [listing_id]))[listing_id].get(id)
                for successor in successors:
                    sold[successor].append(before_rise(old, rise) if rise else old)
        for new in unsold:
            olds = [old for old in sold[new.id] if old.id == new.id] or sold[new.id]
            if olds and all(is_dearer(old, new) for old in olds):
                due = self.now + self.notice
                await self._add(max(olds, key=ceiling), new, due, unpinned_only=True)

    def _reaches_more(self, before: Manifest | None, capability_id: str) -> bool:
        """Whether customers may be routed to it who could not be under the previous version."""
        after = self.manifest
        if not before or all(each.id != capability_id for each in before.capabilities):
            return True
        return (before.visibility, before.shared_with) != (after.visibility, after.shared_with)

    async def _has_customers(self, capability_id: str) -> bool:
        customers = customers_of(self.seller_id, self.listing_id, capability_id, self.now)
        return bool(await self.connection.scalar(customers.limit(1)))

    async def _last_offered(
        self, listing_id: str, capability_ids: set[str], *, public: bool = False
    ) -> dict[str, Capability]:
        """Each capability as it was last offered.

        It searches all versions that have lately served, so that leaving it out of one does not
        avoid the notice.
        """
        row, since = versions.c, self.now - max(_RECENT, self.notice)
        mine = select(row.id, row.manifest, row.live_at, listings.c.prices).join(listings)
        mine = mine.where(row.listing_id.in_(_namesakes(listing_id)), row.live_at.is_not(None))
        if listing_id == self.listing_id:
            mine = mine.where(
                (row.version != self.manifest.version) | (row.listing_id != listing_id)
            )
        page = newest = mine.order_by(row.live_at.desc(), row.id.desc()).limit(_VERSIONS_AT_ONCE)
        last: dict[str, Capability] = {}
        while found := (await self.connection.execute(page)).all():
            for version in found:
                prices = set_prices.load(version.prices)
                manifest = set_prices.all_priced(wire.load(version.manifest, Manifest), prices)
                if manifest.visibility == "public" or not public:
                    last = {each.id: each for each in manifest.capabilities} | last
                if last.keys() >= capability_ids:
                    return last
            if found[-1].live_at < since:
                break
            page = newest.where(tuple_(row.live_at, row.id) < (found[-1].live_at, found[-1].id))
        return last

    async def _add(
        self, old: Capability, new: Capability, due: datetime, *, unpinned_only: bool = False
    ) -> None:
        await self.connection.execute(
            insert(price_rises).values(
                id=new_id("rise", self.now),
                listing_id=self.listing_id,
                capability_id=new.id,
                old_price=wire.encode(old.price),
                new_price=wire.encode(new.price),
                old_limits=wire.encode(BilledLimits(old.timeout_seconds, old.max_tool_calls)),
                new_limits=wire.encode(BilledLimits(new.timeout_seconds, new.max_tool_calls)),
                unpinned_only=unpinned_only,
                replaces=old.id if old.id != new.id else None,
                effective_at=due,
                is_pending=due > self.now,
            )
        )


def is_dearer(old: Capability, new: Capability) -> bool:
    return is_rise(old.price, new.price) or ceiling(new) > ceiling(old)


def _on_terms(capability: Capability, price: Price, limits: BilledLimits | None) -> Capability:
    return replace(capability, price=price, **(asdict(limits) if limits else {}))


def _recently_paid(seller_id: str, now: datetime) -> ColumnElement[bool]:
    row = charges.c
    return and_(
        row.payee_number == func.number_of(seller_id),
        row.charged_at > now - _RECENT,
        row.payer_id != seller_id,
    )
