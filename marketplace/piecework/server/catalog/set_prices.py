"""Prices that a seller sets without publishing a version.

Each replaces one price of a manifest, in every version that has that price. So it outlasts
restarts and releases of the agent, until a manifest names another price.
"""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.tables.market import listings
from piecework_schemas import wire
from piecework_schemas.errors import InvalidRequest, did_you_mean, quoted
from piecework_schemas.manifests import Capability, Manifest
from piecework_schemas.prices import Price, PriceChange


class SetPrice(Struct, frozen=True):
    price: Price
    replaces: Price


#: By capability id.
SetPrices = Mapping[str, SetPrice]


def load(stored: bytes | None) -> dict[str, SetPrice]:
    return wire.load(stored, dict[str, SetPrice]) if stored else {}


async def store(connection: AsyncConnection, listing_id: str, prices: SetPrices) -> None:
    this = update(listings).where(listings.c.id == listing_id)
    await connection.execute(this.values(prices=wire.encode(prices)))


def priced(capability: Capability, prices: SetPrices) -> Capability:
    found = prices.get(capability.id)
    is_replaced = found and found.replaces == capability.price
    return replace(capability, price=found.price) if found and is_replaced else capability


def all_priced(manifest: Manifest, prices: SetPrices) -> Manifest:
    if not prices:
        return manifest
    return replace(manifest, capabilities=tuple(priced(c, prices) for c in manifest.capabilities))


def kept_by(new: Manifest, last: Manifest, prices: SetPrices) -> dict[str, SetPrice]:
    """Without those whose replaced price the new manifest has deliberately gone back to."""
    before = {each.id: each.price for each in last.capabilities}
    changed = {c.id: c.price for c in new.capabilities if before.get(c.id, c.price) != c.price}
    return {id: each for id, each in prices.items() if changed.get(id) != each.replaces}


def changed(price: Price, asked: PriceChange) -> Price:
    """The agent counts its meters by name, so only a manifest can add or remove one."""
    plain, parts = wire.to_plain(price), wire.to_plain(asked)
    for name, amount in parts.pop("meters").items():
        if name not in price.meters:
            hint = did_you_mean(name, price.meters)
            raise InvalidRequest(f"meters: this price has no meter {quoted(name)}.{hint}")
        plain["meters"][name]["price"] = amount
    return wire.convert(plain | parts, Price)
