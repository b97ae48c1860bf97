"""An offer's profile as one customer sees it, worked out once for each change of the profile."""

from math import log

from msgspec import Struct

from piecework_routing.estimates import QUALITY_POWER, Estimate, estimate_from, tally_of
from piecework_routing.offers import Offer
from piecework_routing.profiles import Profile, Profiles
from piecework_routing.tallies import Tally, log_seconds
from piecework_routing.wishes import Wishes

#: A version is measured this many times as soon as it could be the best.
EARLY_SAMPLES = 2
_CACHED_OUTLOOKS = 50_000


class Outlook(Struct, frozen=True, gc=False):
    """An estimate, the three terms of its `penalty`, and the state of its cool-downs."""

    profile: Profile
    #: How many observations and ratings the profile had then.
    revision: int
    tally: Tally
    estimate: Estimate
    timed: bool
    cost_term: float
    speed_term: float
    quality_term: float
    offline_until: float
    #: Whether it is new, due a probe or on the mend, and so should be tried soon.
    unsettled: bool


class Outlooks:
    """A cache of outlooks. Customers who have no record of their own with a listing share one."""

    def __init__(self, profiles: Profiles) -> None:
        self._profiles = profiles
        self._cache: dict[Offer | tuple[Offer, str, bool], Outlook] = {}

    def of(self, offer: Offer, wishes: Wishes) -> Outlook:
        profile = self._profiles.get(offer.listing_id, offer.capability.id)
        customer_id, waived = wishes.customer_id, offer.listing_id in wishes.waived
        key = (offer, customer_id, waived) if waived or customer_id in profile.customers else offer
        known = self._cache.get(key)
        if (
            known
            and known.profile is profile
            and known.revision == profile.samples + profile.ratings
        ):
            return known
        if len(self._cache) >= _CACHED_OUTLOOKS:
            self._cache.clear()
        outlook = self._cache[key] = _outlook(offer, profile, customer_id, waived)
        return outlook


def _outlook(offer: Offer, profile: Profile, customer_id: str, waived: bool) -> Outlook:
    tally = tally_of(offer, profile, customer_id)
    estimate = estimate_from(offer, tally, waived=waived)
    log_success = log(estimate.success)
    return Outlook(
        profile,
        profile.samples + profile.ratings,
        tally,
        estimate,
        tally.timed,
        log(estimate.cost + 1) - log_success,
        log_seconds(estimate.seconds) - log_success,
        -QUALITY_POWER * log(estimate.quality),
        *_condition(offer, profile, customer_id),
    )


def _condition(offer: Offer, profile: Profile, customer_id: str) -> tuple[float, bool]:
    if offer.version_id > profile.version_id:
        return 0.0, True
    until = profile.cooldown.until
    unsettled = (
        profile.version_samples < EARLY_SAMPLES or profile.improving or profile.cooldown.tripped
    )
    if dealings := profile.customers.get(customer_id):
        return max(until, dealings.cooldown.until), unsettled or dealings.cooldown.tripped
    return until, unsettled
