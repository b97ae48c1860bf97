"""What to expect of an offer, and how a preference weighs it."""

from math import log

from msgspec import Struct

from piecework_routing.offers import Offer
from piecework_routing.profiles import INHERITED, Profile
from piecework_routing.tallies import UNNOTICED_SECONDS, Tally
from piecework_schemas.preferences import Preference, Preset, Weights

#: Quality spans tenths where price and time span multiples, so its ratios count this many times.
QUALITY_POWER = 4.0

PRESETS: dict[Preset, Weights] = {
    "balanced": Weights(speed=1 / 3, quality=1 / 3, cost=1 / 3),
    "speed": Weights(speed=0.92, quality=0.04, cost=0.04),
    "quality": Weights(speed=0.04, quality=0.92, cost=0.04),
    "cost": Weights(speed=0.04, quality=0.04, cost=0.92),
}


class Estimate(Struct, frozen=True, gc=False):
    """What one attempt is expected to bring."""

    #: The bill for a verified result, in micro-units.
    cost: int
    seconds: float
    #: The chance that the result verifies.
    success: float
    #: From 0 to 1: that chance, times what judges and customers made of the results.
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


def penalty_of(weights: Weights, estimate: Estimate) -> float:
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
