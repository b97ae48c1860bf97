"""A listing as the store shows it. Unlike its full view, this costs the same at any size."""

from itertools import islice

from msgspec import Struct

from piecework.server.market.versions import Version
from piecework.server.marketplace import Marketplace
from piecework_routing.router import Capacity
from piecework_routing.scores import scores
from piecework_schemas.listings import ListingStatus
from piecework_schemas.manifests import Capability, Visibility
from piecework_schemas.records import Scores

_CAPABILITIES = 2


class Card(Struct, frozen=True, kw_only=True):
    name: str
    description: str
    status: ListingStatus
    available: bool
    visibility: Visibility
    capabilities: list[Capability]
    #: How many capabilities are left out.
    more: int
    #: Of the most used of those shown.
    scores: Scores


def card_of(market: Marketplace, version: Version) -> Card:
    listing, offers = version.listing, list(islice(version.offers.values(), _CAPABILITIES))
    records = (scores(offer, market.reputation.profiles) for offer in offers)
    return Card(
        name=listing.name,
        description=version.manifest.description,
        status="suspended" if listing.suspension else "paused" if listing.paused else "active",
        available=market.availability.of_version(version) is not Capacity.ABSENT,
        visibility=version.manifest.visibility,
        capabilities=[offer.capability for offer in offers],
        more=len(version.offers) - len(offers),
        scores=max(records, key=lambda record: record.samples),
    )
