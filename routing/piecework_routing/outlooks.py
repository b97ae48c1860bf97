"""An offer's profile as one customer sees it, worked out once for each change of the profile."""

from math import hypot, log

from msgspec import Struct

from piecework_routing.estimates import (
    QUALITY_POWER,
    Estimate,
    estimate_from,
    penalty_of,
    success_power,
    tally_of,
    weights_of,
)
from piecework_routing.offers import Offer
from piecework_routing.profiles import Profile, Profiles
from piecework_routing.wishes import Wishes
from piecework_schemas.preferences import Preference

#: A first call is often slow, so one sample leaves room for an agent this much quicker.
_COLD_START = log(10)
_CACHED_OUTLOOKS = 50_000


class Outlook(Struct, frozen=True, gc=False):
    """An estimate, its penalty under one preference, and what trials need to know."""

    profile: Profile
    revision: int
    estimate: Estimate
    #: None until it has given a verified result.
    usual_seconds: float | None
    penalty: float
    #: The standard error of the penalty.
    error: float
    offline_until: float
    #: Whether it is new, due a probe or on the mend, so that its record says little.
    unsettled: bool


class Outlooks:
    """A cache of outlooks. Customers with nothing of their own to add to a profile share one."""

    def __init__(self, profiles: Profiles) -> None:
        self._profiles = profiles
        self._cache: dict[tuple[Offer, Preference, str, bool], Outlook] = {}

    def of(self, offer: Offer, wishes: Wishes) -> Outlook:
        profile = self._profiles.get(offer.listing_id, offer.capability.id)
        own = profile.customers.get(wishes.customer_id)
        personal = own is not None and (own.sway < 1 or own.cooldown.failures)
        viewer = wishes.customer_id if personal else ""
        key = offer, wishes.prefer, viewer, offer.listing_id in wishes.waived
        known = self._cache.get(key)
        if known is not None and known.profile is profile and known.revision == profile.revision:
            return known
        if len(self._cache) >= _CACHED_OUTLOOKS:
            self._cache.clear()
        known = self._cache[key] = _outlook(profile, *key)
        return known


def _outlook(
    profile: Profile, offer: Offer, prefer: Preference, customer_id: str, waived: bool
) -> Outlook:
    tally, weights = tally_of(offer, profile, customer_id), weights_of(prefer)
    estimate = estimate_from(offer, tally, waived=waived)
    error = hypot(
        success_power(weights) * tally.success_error,
        weights.quality * QUALITY_POWER * tally.grade_error,
        weights.speed * (_COLD_START if profile.version_samples < 2 else tally.speed_error),
    )
    return Outlook(
        profile,
        profile.revision,
        estimate,
        tally.usual_seconds if tally.timed else None,
        penalty_of(weights, estimate),
        error,
        *_condition(offer, profile, customer_id),
    )


def _condition(offer: Offer, profile: Profile, customer_id: str) -> tuple[float, bool]:
    if offer.version_id > profile.version_id:
        return 0.0, True
    shared, own = profile.cooldown, profile.customers.get(customer_id)
    unsettled = not profile.version_samples or profile.improving or shared.tripped
    if own is None:
        return shared.until, unsettled
    return max(shared.until, own.cooldown.until), unsettled or own.cooldown.tripped
