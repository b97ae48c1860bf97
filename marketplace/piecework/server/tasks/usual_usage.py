"""What a listing usually needs to finish a step, which a cap and a deadline must leave it."""

from collections.abc import Mapping

from msgspec import Struct

from piecework.server.tasks.agreed_prices import claim_on
from piecework_metering.rating import NO_USAGE, Usage, least_charge
from piecework_metering.waivers import Waiver
from piecework_routing.offers import Offer
from piecework_routing.profiles import Profiles
from piecework_schemas import wire


def size_of(input: Mapping[str, object]) -> int:
    """Roughly its bytes. Texts are not encoded, so that this costs an ordinary order nothing."""
    return sum([len(v if isinstance(v, str) else wire.encode(v)) for v in input.values()])


class UsualUsage(Struct, frozen=True):
    """The listings' records as one customer sees them at one moment."""

    profiles: Profiles
    customer_id: str
    input_size: int
    now: float
    #: By listing id, the customer's subscriptions, whose rates may be lower than the listed ones.
    waivers: Mapping[str, Waiver] = {}

    def of(self, offer: Offer) -> Usage:
        """Nothing, for a version that has no recent results."""
        profile = self.profiles.get(offer.listing_id, offer.capability.id)
        work = profile.usual_work(self.customer_id, offer.version_id, self.input_size, self.now)
        return Usage(work.elapsed_ms, work.tool_calls, work.meters) if work else NO_USAGE

    def overage(self, offer: Offer) -> int:
        price = offer.capability.price
        if offer.ceiling == price.base:
            return 0
        if waiver := self.waivers.get(offer.listing_id):
            price = claim_on(waiver, offer, 1).price
        return least_charge(price, self.of(offer)) - price.base

    def seconds(self, offer: Offer) -> float:
        return self.of(offer).elapsed_ms / 1000
