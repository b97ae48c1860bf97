"""What a listing usually needs to finish a step, and whether a task's limits leave it that."""

from msgspec import Struct

from piecework_metering.rating import NO_USAGE, Usage
from piecework_routing.offers import Offer
from piecework_routing.profiles import Profiles


class UsualUsage(Struct, frozen=True):
    """The listings' records as one customer sees them at one moment."""

    profiles: Profiles
    customer_id: str
    now: float

    def of(self, offer: Offer) -> Usage:
        """Nothing, for a version that has no recent results."""
        profile = self.profiles.get(offer.listing_id, offer.capability.id)
        work = profile.usual_work(self.customer_id, offer.version_id, self.now)
        return Usage(work.elapsed_ms, work.tool_calls, work.meters) if work else NO_USAGE
