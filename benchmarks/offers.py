"""Made-up offers for the routing simulations and tests."""

from collections.abc import Iterable
from typing import Any

from piecework_routing.offers import Offer, OfferIndex
from piecework_schemas.manifests import Capability
from piecework_schemas.money import Money
from piecework_schemas.prices import Price


def make_offer(
    name: str,
    base: int = 10_000,
    *,
    ceiling: int | None = None,
    version: int = 1,
    admitted: bool = True,
    **capability: Any,
) -> Offer:
    """The listing NAME/agent. Other keywords go to its capability."""
    described: dict[str, Any] = {
        "id": "text.summarize",
        "inputs": ("text",),
        "outputs": ("summary",),
    }
    described |= capability
    return Offer(
        listing_id=name,
        listing=f"{name}/agent",
        seller_id=name,
        version_id=f"version_{version:04d}",
        version=f"{version}.0.0",
        capability=Capability(description=name, price=Price(Money(base)), **described),
        ceiling=base if ceiling is None else ceiling,
        admitted=admitted,
    )


def make_index(offers: Iterable[Offer]) -> OfferIndex:
    index = OfferIndex()
    for offer in offers:
        index.put(offer.listing_id, [*index.listed(offer.listing_id), offer])
    return index
