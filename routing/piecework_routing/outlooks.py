"""An offer's profile as one customer sees it, worked out once for each change of the profile."""

from math import hypot, inf, log

from msgspec import Struct

from piecework_routing.cooldowns import FAILURES_IN_A_ROW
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
#: A listing that passes fewer of a customer's checks than this gets no trials from them.
_USUAL_PASS_RATE = 0.75


class Outlook(Struct, frozen=True, gc=False):
    """An estimate, its penalty under one preference, and what trials need to know."""

    profile: Profile
    #: How much evidence the profile had then.
    revision: int
    estimate: Estimate
    #: None until it has given a verified result.
    usual_seconds: float | None
    penalty: float
    #: The standard error of the penalty.
    error: float
    #: Its penalty before a turn for the worse, if it has had one.
    heyday_penalty: float
    offline_until: float
    #: Whether its last attempts failed, so that the next one is a probe.
    failing: bool
    #: Whether this version has yet to be timed, and still has attempts left to be.
    untried: bool
    #: Whether its results have lately failed this customer's own checks.
    fails_checks: bool


class Outlooks:
    """A cache of outlooks. Customers with nothing of their own to add to a profile share one."""

    def __init__(self, profiles: Profiles) -> None:
        self._profiles = profiles
        self._cache: dict[tuple[Offer, Preference, str, bool], Outlook] = {}

    def of(self, offer: Offer, wishes: Wishes) -> Outlook:
        profile = self._profiles.get(offer.listing_id, offer.capability.id)
        viewer = wishes.customer_id if profile.is_personal(wishes.customer_id) else ""
        key = offer, wishes.prefer, viewer, offer.listing_id in wishes.waived
        known, revision = self._cache.get(key), profile.samples + profile.ratings + profile.checks
        if known is not None and known.profile is profile and known.revision == revision:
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
    if (passing := profile.check_pass_rate(customer_id)) < 1:
        success, quality = estimate.success * passing, estimate.quality * passing
        estimate = Estimate(estimate.cost, estimate.seconds, success, quality)
    heyday = profile.heyday
    attempts = 0 if offer.version_id > profile.version_id else profile.version_samples
    error = hypot(
        success_power(weights) * tally.success_error,
        weights.quality * QUALITY_POWER * tally.grade_error,
        weights.speed * (_COLD_START if attempts < 2 else tally.speed_error),
    )
    return Outlook(
        profile,
        profile.samples + profile.ratings + profile.checks,
        estimate,
        tally.usual_seconds if tally.timed else None,
        penalty_of(weights, estimate),
        error,
        penalty_of(weights, estimate_from(offer, heyday, waived=waived)) if heyday else inf,
        *_cooldown(profile, customer_id) if attempts else (0.0, False),
        untried=attempts < (1 if tally.timed else FAILURES_IN_A_ROW),
        fails_checks=passing < _USUAL_PASS_RATE,
    )


def _cooldown(profile: Profile, customer_id: str) -> tuple[float, bool]:
    """When the longer of the two cool-downs ends, and whether either awaits a probe."""
    shared, own = profile.cooldown, profile.customers.get(customer_id)
    if own is None:
        return shared.until, shared.open
    return max(shared.until, own.cooldown.until), shared.open or own.cooldown.open
