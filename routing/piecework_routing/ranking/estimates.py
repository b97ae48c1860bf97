"""Estimates of an offer's cost, time and quality, and the penalty by which offers are ranked."""

from math import hypot, inf, log

from msgspec import Struct

from piecework_routing.accuracy.listing_record import ListingRecord
from piecework_routing.offers import Offer
from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_routing.reputation.circuit_breaker import FAILURES_IN_A_ROW
from piecework_routing.reputation.observations import UNNOTICED_SECONDS, Tally
from piecework_routing.reputation.profiles import INHERITED, Profile, Profiles
from piecework_schemas.requests import Preference, Preset, Weights

#: Qualities differ by tenths where prices and times differ by multiples, so quality is raised to
#: this power.
QUALITY_POWER = 4.0

PRESETS: dict[Preset, Weights] = {
    "balanced": Weights(speed=1 / 3, quality=1 / 3, cost=1 / 3),
    "speed": Weights(speed=0.92, quality=0.04, cost=0.04),
    "quality": Weights(speed=0.04, quality=0.92, cost=0.04),
    "cost": Weights(speed=0.04, quality=0.04, cost=0.92),
}
#: A first call is often slow, so after one sample an agent may still be this much faster.
_COLD_START = log(10)
_CACHED_ESTIMATES = 50_000
#: A listing that passes fewer of a customer's checks than this gets no trials from them.
_USUAL_PASS_RATE = 0.75


class Estimate(Struct, frozen=True, gc=False):
    """What one attempt is expected to bring."""

    #: The bill for a verified result, in micro-units.
    cost: int
    seconds: float
    #: The chance that the result verifies.
    success: float
    #: From 0 to 1: that chance, times its accuracy and what judges and customers made of it.
    quality: float


def weights_of(prefer: Preference) -> Weights:
    """The preference as weights that add up to 1."""
    if isinstance(prefer, str):
        return PRESETS[prefer]
    total = prefer.speed + prefer.quality + prefer.cost
    return Weights(prefer.speed / total, prefer.quality / total, prefer.cost / total)


def penalty(weights: Weights, cost: float, seconds: float, success: float, quality: float) -> float:
    """Cost and time per verified result, and quality, as one number. Less is better.

    It is a sum of logarithms, so only ratios count and no rival changes the order of two others.
    """
    return (
        weights.cost * log((cost + 1) / success)
        + weights.speed * log((seconds + UNNOTICED_SECONDS) / success)
        - weights.quality * QUALITY_POWER * log(quality)
    )


def _penalty_of(weights: Weights, estimate: Estimate) -> float:
    return penalty(weights, estimate.cost, estimate.seconds, estimate.success, estimate.quality)


def success_power(weights: Weights) -> float:
    """The verified rate divides cost and time, and is a factor of quality too."""
    return weights.cost + weights.speed + weights.quality * QUALITY_POWER


def tally_of(offer: Offer, profile: Profile, customer_id: str) -> Tally:
    tally = profile.tally_for(customer_id)
    if offer.version_id > profile.version_id:
        tally.scale(INHERITED)
    return tally


def estimate_from(offer: Offer, tally: Tally, *, waived: bool = False) -> Estimate:
    base = offer.capability.price.base
    overage = round(tally.overage_share * (offer.ceiling - base)) if offer.ceiling > base else 0
    success = tally.success
    cost = overage if waived else base + overage
    return Estimate(cost, tally.seconds, success, success * tally.grade)


class ScoredEstimate(Struct, frozen=True, gc=False):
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
    #: Its penalty before it got worse, or infinity if it has not.
    earlier_penalty: float
    offline_until: float
    #: Whether its last attempts failed, so that the next one is a probe.
    failing: bool
    #: Whether this version has no latency sample, and has had too few attempts to give up on it.
    untried: bool
    #: Whether its results have lately failed this customer's own checks.
    fails_checks: bool
    #: Its record of accuracy, and how much evidence that had then.
    accuracy: ListingRecord | None
    accuracy_revision: int
    #: The part of the penalty that is due to wrong answers.
    inaccuracy_penalty: float
    #: Whether its answers have lately been found wrong, as far as this customer should believe.
    is_suspect: bool


class EstimateCache:
    """Caches each estimate until its profile changes. Customers with the shared view share one."""

    def __init__(self, profiles: Profiles) -> None:
        self._profiles = profiles
        self._cache: dict[tuple[Offer, Preference, str, bool], ScoredEstimate] = {}

    def of(self, offer: Offer, constraints: RoutingConstraints) -> ScoredEstimate:
        profile = self._profiles.get(offer.listing_id, offer.capability.id)
        accuracy, customer_id = self._profiles.accuracy.of(offer), constraints.customer_id
        is_personal = profile.is_personal(customer_id) or (
            accuracy is not None and customer_id in accuracy.customers
        )
        customer_key = customer_id if is_personal else ""
        key = offer, constraints.prefer, customer_key, offer.listing_id in constraints.waived
        known, revision = self._cache.get(key), profile.samples + profile.ratings + profile.checks
        if (
            known is not None
            and known.profile is profile
            and known.revision == revision
            and known.accuracy is accuracy
            and (accuracy is None or known.accuracy_revision == accuracy.revision)
        ):
            return known
        if len(self._cache) >= _CACHED_ESTIMATES:
            self._cache.clear()
        known = self._cache[key] = _scored_estimate(profile, accuracy, *key)
        return known


def _scored_estimate(
    profile: Profile,
    accuracy: ListingRecord | None,
    offer: Offer,
    prefer: Preference,
    customer_id: str,
    waived: bool,
) -> ScoredEstimate:
    tally, weights = tally_of(offer, profile, customer_id), weights_of(prefer)
    estimate = estimate_from(offer, tally, waived=waived)
    passing = profile.check_pass_rate(customer_id)
    right = accuracy.accuracy_for(customer_id) if accuracy else 1.0
    if (usable := passing * right) < 1:
        success, quality = estimate.success * usable, estimate.quality * usable
        estimate = Estimate(estimate.cost, estimate.seconds, success, quality)
    best_record = profile.best_record
    attempts = 0 if offer.version_id != profile.version_id else profile.version_samples
    error = hypot(
        success_power(weights) * tally.success_error,
        weights.quality * QUALITY_POWER * tally.grade_error,
        weights.speed * (_COLD_START if attempts < 2 else tally.speed_error),
    )
    return ScoredEstimate(
        profile,
        profile.samples + profile.ratings + profile.checks,
        estimate,
        tally.usual_seconds if tally.timed else None,
        _penalty_of(weights, estimate),
        error,
        _penalty_of(weights, estimate_from(offer, best_record, waived=waived))
        if best_record
        else inf,
        *_cooldown(profile, customer_id) if attempts else (0.0, False),
        untried=attempts < (1 if tally.timed else FAILURES_IN_A_ROW),
        fails_checks=passing < _USUAL_PASS_RATE,
        accuracy=accuracy,
        accuracy_revision=accuracy.revision if accuracy else 0,
        inaccuracy_penalty=-success_power(weights) * log(right),
        is_suspect=right < _USUAL_PASS_RATE,
    )


def _cooldown(profile: Profile, customer_id: str) -> tuple[float, bool]:
    """When the longer of the two cool-downs ends, and whether either awaits a probe."""
    shared, own = profile.cooldown, profile.customers.get(customer_id)
    if own is None:
        return shared.until, shared.open
    return max(shared.until, own.cooldown.until), shared.open or own.cooldown.open
