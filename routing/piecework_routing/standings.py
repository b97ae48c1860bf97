"""Where a seller's offer ranks, and what would move it. Made from public records alone."""

from collections.abc import Collection
from math import exp

from msgspec import structs

from piecework_routing.estimates import PRESETS, QUALITY_POWER, success_power
from piecework_routing.gaps import NEGLIGIBLE, duration
from piecework_routing.offers import Offer
from piecework_routing.rankings import Capacity, Ranked
from piecework_routing.router import Router
from piecework_routing.tallies import UNNOTICED_SECONDS
from piecework_routing.wishes import Wishes
from piecework_schemas.money import Money
from piecework_schemas.preferences import Preset, Weights
from piecework_schemas.records import Standing

_OFFLINE = "It is cooling down after three failures in a row. One verified probe brings it back."
_UNADMITTED = "It gets only pinned tasks until the operator admits its seller."
_UNTIMED = "It has no verified result yet, so it counts as slow until a trial measures it."


def standing(offer: Offer, rivals: Collection[Offer], router: Router, now: float) -> list[Standing]:
    """The offer's place under each preset. `rivals` may include it."""
    own = offer if offer.admitted else structs.replace(offer, admitted=True)
    offers = [*(rival for rival in rivals if rival.listing_id != offer.listing_id), own]
    notes = [] if offer.admitted else [_UNADMITTED]
    return [_place(own, offers, preset, notes, router, now) for preset in PRESETS]


def _place(
    offer: Offer, offers: list[Offer], preset: Preset, notes: list[str], router: Router, now: float
) -> Standing:
    wishes = Wishes(customer_id="", prefer=preset, trials=False)
    ranked = router.rank(offers, wishes, lambda _: Capacity.FREE, now).ranked
    for place, entry in enumerate(ranked):
        if entry.offer is offer:
            advice = _advice(entry, ranked[place - 1], PRESETS[preset]) if place else ["It leads."]
            return Standing(preset, place + 1, len(ranked), notes + advice)
    return Standing(preset, None, len(ranked), [*notes, _OFFLINE])


def _advice(entry: Ranked, ahead: Ranked, weights: Weights) -> list[str]:
    if not entry.timed:
        return [_UNTIMED]
    gap = entry.penalty - ahead.penalty
    if gap < NEGLIGIBLE:
        return [f"It is level with {ahead.offer.listing}."]
    changes = [change for lever in _LEVERS if (change := lever(entry, gap, weights))]
    return [f"{change} would pass {ahead.offer.listing}." for change in changes] or [
        f"No one change would pass {ahead.offer.listing}; it needs to gain on several measures."
    ]


def _lower_bill(entry: Ranked, gap: float, weights: Weights) -> str | None:
    cost = entry.estimate.cost
    target = int((cost + 1) * exp(-gap / weights.cost)) - 1
    if target <= cost / 20:
        return None
    return f"A mean bill under {Money(target)} (now {Money(cost)})"


def _less_time(entry: Ranked, gap: float, weights: Weights) -> str | None:
    seconds = entry.estimate.seconds
    target = (seconds + UNNOTICED_SECONDS) * exp(-gap / weights.speed) - UNNOTICED_SECONDS
    if target <= seconds / 20:
        return None
    return f"Answering within {duration(target)} (now {duration(seconds)})"


def _fewer_failures(entry: Ranked, gap: float, weights: Weights) -> str | None:
    success = entry.estimate.success
    target = success * exp(gap / success_power(weights))
    return f"A verified rate above {target:.1%} (now {success:.1%})" if target < 0.995 else None


def _better_marks(entry: Ranked, gap: float, weights: Weights) -> str | None:
    grade = entry.estimate.quality / entry.estimate.success
    target = grade * exp(gap / (weights.quality * QUALITY_POWER))
    if target >= 1:
        return None
    return f"Scores and ratings above {20 * target - 10:.1f} of 10 (now {20 * grade - 10:.1f})"


_LEVERS = (_lower_bill, _less_time, _fewer_failures, _better_marks)
