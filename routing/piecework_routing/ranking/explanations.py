"""Explains rankings: why each agent won or lost, where a listing stands, and its public scores.

A seller's standing and scores are made from the shared record alone.
"""

from collections.abc import Collection
from math import ceil, exp, log
from typing import Literal, NamedTuple

from msgspec import structs

from piecework_routing.offers import Offer
from piecework_routing.ranking.constraints import ExclusionReason, RoutingConstraints
from piecework_routing.ranking.estimates import (
    PRESETS,
    QUALITY_POWER,
    Estimate,
    estimate_from,
    success_power,
    tally_of,
    weights_of,
)
from piecework_routing.ranking.results import Capacity, Considered, Ranked, RankingSummary
from piecework_routing.ranking.router import Router
from piecework_routing.reputation.observations import UNNOTICED_SECONDS, Tally, log_seconds
from piecework_routing.reputation.opinions import COMPLAINED_OF
from piecework_routing.reputation.profiles import Profiles
from piecework_schemas.accuracy import AccuracyCounts
from piecework_schemas.listings import Scores, Standing
from piecework_schemas.money import MICROS_PER_UNIT, Money
from piecework_schemas.quotes import Verdict
from piecework_schemas.requests import Preset, Weights

_Measure = Literal["cost", "speed", "reliability", "marks"]
#: A gap in penalty of less than this is too small to name.
_NEGLIGIBLE = 0.005
EXCLUSIONS: dict[ExclusionReason, str] = {
    "not_pinned": "The task is pinned to another agent.",
    "other_version": "It does not offer the version that the task is pinned to.",
    "not_admitted": "Its seller has not been admitted, so it gets only tasks that name it.",
    "quarantined": "Its seller is in quarantine for this work, so it gets only tasks that name it.",
    "denied": "It is on the task's deny list.",
    "not_allowed": "It is not on the task's allow list.",
    "above_max_price": "Its base fee or usual bill is above max_price.",
    "high_ceiling": (
        "It could cost over ten times as much as a rival. To allow it, set max_price or accept a "
        "quote."
    ),
    "past_deadline": "It usually takes longer than deadline_seconds.",
    "too_slow": "It usually takes longer than max_latency_seconds.",
    "low_quality": "Its quality score is below min_quality.",
    "absent": "No instance of its current version is running.",
    "cooling_down": "It is cooling down after three failures in a row.",
}
_WORSE: dict[_Measure, str] = {
    "cost": "It costs more than",
    "speed": "It is slower than",
    "reliability": "It has a weaker record of completed tasks than",
    "marks": "It has lower scores and ratings than",
}
_BETTER: dict[_Measure, str] = {
    "cost": "It costs less than",
    "speed": "It is faster than",
    "reliability": "It has a better record of completed tasks than",
    "marks": "It has higher scores and ratings than",
}
_OFFLINE = "It is cooling down after three failures in a row. One verified probe brings it back."
_UNADMITTED = "It gets only tasks that name it until the operator admits its seller."
_SUSPECT = "Its answers have lately been found wrong. Right ones bring it back."
_UNTIMED = "It has no verified result yet, so it counts as slow until a trial measures it."
#: The time and the cost that score 0.5. The scales are fixed, so a rival cannot change a listing's
#: score.
_HALF_SCORE_SECONDS = 2.0
_HALF_SCORE_COST = MICROS_PER_UNIT // 20


def verdicts(summary: RankingSummary) -> list[Verdict]:
    """Who was considered, best first, and then who was left out."""
    ranked = [
        Verdict(entry.listing, rank, f"{_judgement(entry, summary)} {_expectation(entry)}")
        for rank, entry in enumerate(summary.ranked, 1)
    ]
    return ranked + [Verdict(name, None, EXCLUSIONS[reason]) for name, reason in summary.excluded]


def _judgement(entry: Considered, summary: RankingSummary) -> str:
    if entry.trial:
        return "It was given a trial, as it might be the best. Set trials to false to decline."
    best, *rest = (other for other in summary.ranked if not other.trial)
    if entry is not best:
        return _loss(entry, best, summary)
    if best is not summary.ranked[0]:
        return "It had the best record, and stood by in case the trial failed."
    return _win(best, rest[0], summary) if rest else "It was the only agent that could be used."


def _win(best: Considered, second: Considered, summary: RankingSummary) -> str:
    if second.demotion == COMPLAINED_OF > best.demotion:
        return f"You rated the runner-up, {second.listing}, poorly, or won a dispute over it."
    if second.demotion > best.demotion:
        return f"It has the better record on your own cases than the runner-up, {second.listing}."
    if best.prepaid and not second.prepaid:
        return "Your subscription to it has included calls left."
    if second.ignores_checks and not best.ignores_checks:
        return f"It accepts your checks, and the runner-up, {second.listing}, does not."
    if fault := _fault(second, best):
        return fault[0]
    if measure := _deciding(second, best, summary):
        return f"{_BETTER[measure]} the runner-up, {second.listing}."
    if second.busy and not best.busy:
        return f"It had room, and the runner-up, {second.listing}, was busy."
    return f"It was about level with the runner-up, {second.listing}."


def _loss(entry: Considered, best: Considered, summary: RankingSummary) -> str:
    if entry.demotion == COMPLAINED_OF > best.demotion:
        return "You rated it poorly, or won a dispute over it."
    if entry.demotion > best.demotion:
        return f"{best.listing} has the better record on your own cases."
    if best.prepaid and not entry.prepaid:
        return f"Your subscription to {best.listing} has included calls left."
    if entry.ignores_checks and not best.ignores_checks:
        return f"It is paid even if it fails your checks, and {best.listing} is not."
    if fault := _fault(entry, best):
        return fault[1]
    busy = entry.busy and not best.busy
    if measure := _deciding(entry, best, summary):
        return f"{_WORSE[measure]} {best.listing}{', and it was busy' if busy else ''}."
    return "It was busy." if busy else f"It was about level with {best.listing}."


def _fault(behind: Considered, ahead: Considered) -> tuple[str, str] | None:
    """A fault of the one behind alone, as it is said of the runner-up, and of the offer itself."""
    if behind.is_suspect and not ahead.is_suspect:
        wrong = "have lately been found wrong."
        return f"Answers of the runner-up, {behind.listing}, {wrong}", f"Its answers {wrong}"
    if behind.fails_examples and not ahead.fails_examples:
        fault = "fails its own examples."
    elif behind.fails_checks and not ahead.fails_checks:
        fault = "has lately failed your checks."
    elif behind.on_probation and not ahead.on_probation:
        fault = "had yet to pass a probe after a cool-down."
    else:
        return None
    return f"The runner-up, {behind.listing}, {fault}", f"It {fault}"


def _deciding(behind: Considered, ahead: Considered, summary: RankingSummary) -> _Measure | None:
    parts = _penalty_gaps(_estimate(behind), _estimate(ahead), weights_of(summary.prefer))
    if behind.milliseconds is None or ahead.milliseconds is None:
        del parts["speed"]
    measure = max(parts, key=parts.__getitem__)
    return measure if parts[measure] > _NEGLIGIBLE else None


def _estimate(entry: Considered) -> Estimate:
    success, quality = max(entry.success_percent, 1) / 100, max(entry.quality_percent, 1) / 100
    return Estimate(entry.cost, (entry.milliseconds or 0) / 1000, success, quality)


def _expectation(entry: Considered) -> str:
    if entry.milliseconds is None:
        return f"Expected: {Money(entry.cost)} a result; not yet timed."
    return (
        f"Expected: {Money(entry.cost)} a result, in {_duration(entry.milliseconds / 1000)}, "
        f"completed {entry.success_percent}% of the time."
    )


def standing(offer: Offer, rivals: Collection[Offer], router: Router, now: float) -> list[Standing]:
    """The offer's place under each preset. `rivals` may include it."""
    own = offer if offer.admitted else structs.replace(offer, admitted=True)
    offers = [*(rival for rival in rivals if rival.listing_id != offer.listing_id), own]
    notes = [] if offer.admitted else [_UNADMITTED]
    return [_place(own, offers, preset, notes, router, now) for preset in PRESETS]


def _place(
    offer: Offer, offers: list[Offer], preset: Preset, notes: list[str], router: Router, now: float
) -> Standing:
    constraints = RoutingConstraints(customer_id="", prefer=preset, trials=False)
    ranking = router.rank(offers, constraints, lambda _: Capacity.FREE, now)
    ranked = ranking.ranked
    for place, entry in enumerate(ranked):
        if entry.offer is offer:
            advice = _advice(entry, ranked[place - 1], PRESETS[preset]) if place else ["It leads."]
            return Standing(preset, place + 1, len(ranked), notes + advice)
    is_quarantined = any(e.offer is offer and e.reason == "quarantined" for e in ranking.excluded)
    reason = EXCLUSIONS["quarantined"] if is_quarantined else _OFFLINE
    return Standing(preset, None, len(ranked), [*notes, reason])


def _advice(entry: Ranked, ahead: Ranked, weights: Weights) -> list[str]:
    if entry.is_suspect:
        return [_SUSPECT]
    if not entry.timed:
        return [_UNTIMED]
    gap = entry.penalty - ahead.penalty
    if gap < _NEGLIGIBLE:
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
    return f"An estimated bill under {Money(target)} (now {Money(cost)})"


def _less_time(entry: Ranked, gap: float, weights: Weights) -> str | None:
    seconds = entry.estimate.seconds
    target = (seconds + UNNOTICED_SECONDS) * exp(-gap / weights.speed) - UNNOTICED_SECONDS
    if target <= seconds / 20:
        return None
    return f"Answering within {_duration(target)} (now {_duration(seconds)})"


def _fewer_failures(entry: Ranked, gap: float, weights: Weights) -> str | None:
    success = entry.estimate.success
    target = success * exp(gap / success_power(weights))
    return (
        f"An estimated completion rate above {target:.1%} (now {success:.1%})"
        if target < 0.995
        else None
    )


def _better_marks(entry: Ranked, gap: float, weights: Weights) -> str | None:
    grade = entry.estimate.quality / entry.estimate.success
    target = grade * exp(gap / (weights.quality * QUALITY_POWER))
    if target >= 1:
        return None
    return f"Scores and ratings above {20 * target - 10:.1f} of 10 (now {20 * grade - 10:.1f})"


_LEVERS = (_lower_bill, _less_time, _fewer_failures, _better_marks)


class MainScores(NamedTuple):
    """Those that listings are sorted and filtered by."""

    quality: float
    speed: float | None
    cost: float


def main_scores(offer: Offer, profiles: Profiles) -> MainScores:
    tally = tally_of(offer, profiles.peek(offer.listing_id, offer.capability.id), customer_id="")
    estimate, accuracy = estimate_from(offer, tally), profiles.accuracy.of(offer)
    return MainScores(
        round(estimate.quality * (accuracy.accuracy_for("") if accuracy else 1), 3),
        _score(estimate.seconds / estimate.success, _HALF_SCORE_SECONDS) if tally.timed else None,
        _score(estimate.cost / estimate.success, _HALF_SCORE_COST),
    )


def scores(offer: Offer, profiles: Profiles) -> Scores:
    profile = profiles.peek(offer.listing_id, offer.capability.id)
    tally = tally_of(offer, profile, customer_id="")
    latencies = sorted(ms for one in profile.customers.values() for ms in one.latencies_ms)
    return Scores(
        **main_scores(offer, profiles)._asdict(),
        p50_seconds=_quantile(latencies, 0.5),
        p95_seconds=_quantile(latencies, 0.95),
        verified_rate=_share(profile.version_results, profile.version_samples),
        mean_charge=_mean_charge(offer, tally) if tally.timed else None,
        near_ceiling=_share(tally.near_ceiling, tally.verified),
        samples=profile.samples,
        ratings=profile.ratings,
        standing=profiles.accuracy.standing(offer),
        accuracy=AccuracyCounts(*profiles.accuracy.counts(offer)),
        stars=profiles.stars.get(offer.listing_id, {}).get(offer.capability.id),
    )


def _mean_charge(offer: Offer, tally: Tally) -> Money:
    """Of real bills alone, at today's price. The router's estimate also assumes some overage."""
    base, share = offer.capability.price.base, tally.overage_shares / tally.verified
    return Money(base + round(share * (offer.ceiling - base)))


def _score(value: float, half_score_value: float) -> float:
    return round(half_score_value / (half_score_value + value), 3)


def _quantile(sorted_ms: list[int], share: float) -> float | None:
    return sorted_ms[ceil(share * len(sorted_ms)) - 1] / 1000 if sorted_ms else None


def _share(part: float, whole: float) -> float | None:
    return round(min(1.0, max(0.0, part / whole)), 3) if whole > 1e-6 else None


def _penalty_gaps(behind: Estimate, ahead: Estimate, weights: Weights) -> dict[_Measure, float]:
    """Each measure's part in the difference of the two penalties."""
    grades = (ahead.quality / ahead.success) / (behind.quality / behind.success)
    return {
        "cost": weights.cost * log((behind.cost + 1) / (ahead.cost + 1)),
        "speed": weights.speed * (log_seconds(behind.seconds) - log_seconds(ahead.seconds)),
        "reliability": success_power(weights) * log(ahead.success / behind.success),
        "marks": weights.quality * QUALITY_POWER * log(grades),
    }


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
