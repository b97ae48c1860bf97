"""The router's choices in plain words, for customers."""

from piecework_routing.estimates import Estimate, weights_of
from piecework_routing.gaps import NEGLIGIBLE, Measure, duration, gaps
from piecework_routing.rankings import Considered, Summary
from piecework_routing.wishes import Reason
from piecework_schemas.money import Money
from piecework_schemas.quotes import Verdict

EXCLUSIONS: dict[Reason, str] = {
    "not_pinned": "The task is pinned to another agent.",
    "other_version": "It is not at the version that the task is pinned to.",
    "not_admitted": "Its seller has not been admitted, so it gets only tasks pinned to it.",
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
_WORSE: dict[Measure, str] = {
    "cost": "It costs more than",
    "speed": "It is slower than",
    "reliability": "It has a weaker record of verified results than",
    "marks": "It has lower scores and ratings than",
}
_BETTER: dict[Measure, str] = {
    "cost": "It costs less than",
    "speed": "It is faster than",
    "reliability": "It has a better record of verified results than",
    "marks": "It has higher scores and ratings than",
}


def verdicts(summary: Summary) -> list[Verdict]:
    """Who was considered, best first, and then who was left out."""
    ranked = [
        Verdict(entry.listing, rank, f"{_judgement(entry, summary)} {_expectation(entry)}")
        for rank, entry in enumerate(summary.ranked, 1)
    ]
    return ranked + [Verdict(name, None, EXCLUSIONS[reason]) for name, reason in summary.excluded]


def _judgement(entry: Considered, summary: Summary) -> str:
    if entry.trial:
        return "It was given a trial, as it might be the best. Set trials to false to decline."
    best, *rest = (other for other in summary.ranked if not other.trial)
    if entry is not best:
        return _loss(entry, best, summary)
    if best is not summary.ranked[0]:
        return "It had the best record, and stood by in case the trial failed."
    return _win(best, rest[0], summary) if rest else "It was the only agent that could be used."


def _win(best: Considered, second: Considered, summary: Summary) -> str:
    if best.prepaid and not second.prepaid:
        return "Your subscription to it has included calls left."
    if second.ignores_checks and not best.ignores_checks:
        return f"It accepts your checks, and the runner-up, {second.listing}, does not."
    if second.fails_checks and not best.fails_checks:
        return f"The runner-up, {second.listing}, has lately failed your checks."
    if second.on_probation and not best.on_probation:
        return f"The runner-up, {second.listing}, had yet to pass a probe after a cool-down."
    if measure := _deciding(second, best, summary):
        return f"{_BETTER[measure]} the runner-up, {second.listing}."
    if second.busy and not best.busy:
        return f"It had room, and the runner-up, {second.listing}, was busy."
    return f"It was about level with the runner-up, {second.listing}."


def _loss(entry: Considered, best: Considered, summary: Summary) -> str:
    if best.prepaid and not entry.prepaid:
        return f"Your subscription to {best.listing} has included calls left."
    if entry.ignores_checks and not best.ignores_checks:
        return f"It is paid even if it fails your checks, and {best.listing} is not."
    if entry.fails_checks and not best.fails_checks:
        return "It has lately failed your checks."
    if entry.on_probation and not best.on_probation:
        return "It had yet to pass a probe after a cool-down."
    busy = entry.busy and not best.busy
    if measure := _deciding(entry, best, summary):
        return f"{_WORSE[measure]} {best.listing}{', and it was busy' if busy else ''}."
    return "It was busy." if busy else f"It was about level with {best.listing}."


def _deciding(behind: Considered, ahead: Considered, summary: Summary) -> Measure | None:
    parts = gaps(_estimate(behind), _estimate(ahead), weights_of(summary.prefer))
    if behind.milliseconds is None or ahead.milliseconds is None:
        del parts["speed"]
    measure = max(parts, key=parts.__getitem__)
    return measure if parts[measure] > NEGLIGIBLE else None


def _estimate(entry: Considered) -> Estimate:
    success, quality = max(entry.success_percent, 1) / 100, max(entry.quality_percent, 1) / 100
    return Estimate(entry.cost, (entry.milliseconds or 0) / 1000, success, quality)


def _expectation(entry: Considered) -> str:
    if entry.milliseconds is None:
        return f"Expected: {Money(entry.cost)} a result; not yet timed."
    return (
        f"Expected: {Money(entry.cost)} a result, in {duration(entry.milliseconds / 1000)}, "
        f"verified {entry.success_percent}% of the time."
    )
