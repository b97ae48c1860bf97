"""An offer's public record."""

from math import ceil

from piecework_routing.estimates import estimate_from, tally_of
from piecework_routing.offers import Offer
from piecework_routing.profiles import Profiles
from piecework_schemas.money import MICROS_PER_UNIT, Money
from piecework_schemas.records import Scores

#: What scores a half. The scales are fixed, so a score moves only when its own listing does.
_MIDDLING_SECONDS = 2.0
_MIDDLING_COST = MICROS_PER_UNIT // 20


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
