"""An offer's public record."""

from math import ceil

from msgspec import Struct

from piecework_routing.estimates import estimate_from, tally_of
from piecework_routing.offers import Offer
from piecework_routing.profiles import Profiles
from piecework_schemas.money import MICROS_PER_UNIT, Money

#: What scores a half. The scales are fixed, so a score moves only when its own listing does.
_MIDDLING_SECONDS = 2.0
_MIDDLING_COST = MICROS_PER_UNIT // 20


class Scores(Struct, frozen=True, kw_only=True):
    """Three scores from 0 to 1, where more is better, and the figures behind them.

    A figure is None until there is something to measure it on.
    """

    speed: float | None
    quality: float
    cost: float
    p50_seconds: float | None
    p95_seconds: float | None
    verified_rate: float | None
    mean_charge: Money | None
    #: The share of bills that had overage and came within a tenth of the ceiling.
    near_ceiling: float | None
    samples: int
    ratings: int


def scores(offer: Offer, profiles: Profiles) -> Scores:
    profile = profiles.get(offer.listing_id, offer.capability.id)
    tally = tally_of(offer, profile, customer_id="")
    estimate = estimate_from(offer, tally)
    latencies = sorted(ms for one in profile.customers.values() for ms in one.latencies_ms)
    speed = _score(estimate.seconds / estimate.success, _MIDDLING_SECONDS)
    return Scores(
        speed=speed if tally.timed else None,
        quality=round(estimate.quality, 3),
        cost=_score(estimate.cost / estimate.success, _MIDDLING_COST),
        p50_seconds=_quantile(latencies, 0.5),
        p95_seconds=_quantile(latencies, 0.95),
        verified_rate=_share(tally.verified, tally.attempts),
        mean_charge=Money(estimate.cost) if tally.timed else None,
        near_ceiling=_share(tally.near_ceiling, tally.verified),
        samples=profile.samples,
        ratings=profile.ratings,
    )


def _score(value: float, middling: float) -> float:
    return round(middling / (middling + value), 3)


def _quantile(sorted_ms: list[int], share: float) -> float | None:
    return sorted_ms[ceil(share * len(sorted_ms)) - 1] / 1000 if sorted_ms else None


def _share(part: float, whole: float) -> float | None:
    return round(min(1.0, max(0.0, part / whole)), 3) if whole > 1e-6 else None
