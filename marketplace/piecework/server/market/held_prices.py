"""Price rises that wait. The new version serves at once, at the old prices until they are due."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Row, insert, select, true, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.store.tables.billing import price_rises
from piecework.server.store.tables.market import versions
from piecework_metering.rating import ceiling, is_rise
from piecework_schemas import wire
from piecework_schemas.errors import InvalidManifest
from piecework_schemas.manifests import Capability, Manifest
from piecework_schemas.money import require_payable
from piecework_schemas.names import new_id
from piecework_schemas.prices import Price, PriceRise

#: Whoever has paid for a capability within this time is owed notice of a rise.
RECENT = timedelta(days=30)
_VERSIONS_AT_ONCE = 20


async def pending(
    connection: AsyncConnection, listing_ids: Collection[str] | None
) -> defaultdict[str, dict[str, PriceRise]]:
    """By listing id and capability id. Their `agent` is the listing's id."""
    wanted = true() if listing_ids is None else price_rises.c.listing_id.in_(listing_ids)
    found: defaultdict[str, dict[str, PriceRise]] = defaultdict(dict)
    for row in await connection.execute(
        select(price_rises).where(wanted, price_rises.c.is_pending)
    ):
        found[row.listing_id][row.capability_id] = rise_of(row, row.listing_id)
    return found


def rise_of(row: Row[*tuple[Any, ...]], listing: str) -> PriceRise:
    old, new = wire.load(row.old_price, Price), wire.load(row.new_price, Price)
    return PriceRise(row.id, listing, row.capability_id, old, new, row.effective_at)


async def note_rises(
    connection: AsyncConnection,
    listing_id: str,
    manifest: Manifest,
    notice: timedelta,
    now: datetime,
) -> None:
    """Before the manifest is stored. A rise beyond one that is pending waits afresh."""
    waiting = (await pending(connection, [listing_id]))[listing_id]
    capability_ids = {each.id for each in manifest.capabilities}
    last = await _last_prices(connection, listing_id, capability_ids, now - max(RECENT, notice))
    for capability in manifest.capabilities:
        earlier = waiting.get(capability.id)
        if earlier and earlier.new_price == capability.price:
            continue
        if earlier:
            await end_wait(connection, earlier.id)
        old = earlier.old_price if earlier else last.get(capability.id)
        if old and is_rise(old, capability.price):
            is_announced = earlier and not is_rise(earlier.new_price, capability.price)
            effective_at = earlier.effective_at if earlier and is_announced else now + notice
            await _add(connection, listing_id, capability, old, effective_at, now)


async def end_wait(connection: AsyncConnection, rise_id: str) -> None:
    this = price_rises.c.id == rise_id
    await connection.execute(update(price_rises).where(this).values(is_pending=False))


async def _last_prices(
    connection: AsyncConnection, listing_id: str, capability_ids: set[str], since: datetime
) -> dict[str, Price]:
    """Through all the versions that were recently on sale: leaving one out gains nothing."""
    row = versions.c
    mine = select(row.id, row.manifest, row.published_at).where(row.listing_id == listing_id)
    page = newest = mine.order_by(row.id.desc()).limit(_VERSIONS_AT_ONCE)
    prices: dict[str, Price] = {}
    while found := (await connection.execute(page)).all():
        for version in found:
            capabilities = wire.load(version.manifest, Manifest).capabilities
            prices = {each.id: each.price for each in capabilities} | prices
            if prices.keys() >= capability_ids:
                return prices
        if found[-1].published_at < since:
            break
        page = newest.where(row.id < found[-1].id)
    return prices


async def _add(
    connection: AsyncConnection,
    listing_id: str,
    capability: Capability,
    old: Price,
    effective_at: datetime,
    now: datetime,
) -> None:
    try:
        require_payable("the old price at the new caps", ceiling(replace(capability, price=old)))
    except ValueError as fault:
        raise InvalidManifest(f'"{capability.id}": {fault}') from None
    await connection.execute(
        insert(price_rises).values(
            id=new_id("rise", now),
            listing_id=listing_id,
            capability_id=capability.id,
            old_price=wire.encode(old),
            new_price=wire.encode(capability.price),
            effective_at=effective_at,
            is_pending=effective_at > now,
        )
    )
