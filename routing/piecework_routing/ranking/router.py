"""The router, which ranks the rival offers of one capability for a customer."""

from collections.abc import Callable, Iterable
from math import log
from operator import attrgetter
from random import Random

from piecework_routing.offers import Offer
from piecework_routing.ranking.constraints import CEILING_RATIO, ExclusionReason, RoutingConstraints
from piecework_routing.ranking.estimates import Estimate, EstimateCache, ScoredEstimate, weights_of
from piecework_routing.ranking.exploration import Candidate, Exploration, TrialDecision
from piecework_routing.ranking.results import Capacity, Excluded, Ranked, Ranking
from piecework_routing.reputation.observations import log_seconds
from piecework_routing.reputation.opinions import demotion
from piecework_routing.reputation.profiles import Profiles
from piecework_schemas.requests import Weights

#: A busy offer leads only if it is this many times better than every free one.
_BUSY_PENALTY = log(1.5)
_PROBATION_PENALTY = 1_000.0
#: An offer that fails its own examples goes behind its rivals, whatever their prices.
_FAILED_EXAMPLES_PENALTY = 100.0
#: Ratios to a price of 0 are infinite, so a free offer counts as this fraction of the cheapest paid
#: rival.
_FREE_SHARE = 0.1
_STILL_RIVALS = ("absent", "cooling_down", "past_deadline", "too_slow", "low_quality")


class Router:
    """Ranks offers by their estimates for this customer."""

    def __init__(self, profiles: Profiles, random: Random) -> None:
        self.profiles = profiles
        self._estimates = EstimateCache(profiles)
        self._exploration = Exploration(random)

    def rank(
        self,
        offers: Iterable[Offer],
        constraints: RoutingConstraints,
        capacity: Callable[[Offer], Capacity],
        now: float,
    ) -> Ranking:
        weights = weights_of(constraints.prefer)
        candidates, excluded = self._screen(offers, constraints, capacity, now)
        if (safe := constraints.safe_ceiling) is not None and any(
            e.offer.ceiling > safe for e, _ in candidates
        ):
            candidates = _without_high_ceilings(candidates, excluded, constraints, safe)
        if has_opinions := constraints.customer_id in self.profiles.opinions:
            for entry, _ in candidates:
                entry.demotion = self.demotion_of(entry.offer, constraints.customer_id, now)
        is_tiered = constraints.has_checks or constraints.prepaid or has_opinions
        if len(candidates) > 1:
            _adjust_untimed_and_free(candidates, weights)
            candidates.sort(key=lambda candidate: candidate[0].penalty)
            if is_tiered:
                candidates.sort(key=lambda candidate: candidate[0].tier)
        ranked = [entry for entry, _ in candidates]
        if is_tiered:
            candidates = [
                candidate for candidate in candidates if candidate[0].tier == ranked[0].tier
            ]
        if len(candidates) > 1 and constraints.trials:
            self._promote_trial(
                ranked, TrialDecision(candidates[0], candidates[1:], constraints, weights, now)
            )
        return Ranking(constraints.prefer, ranked, excluded)

    def usable(self, offer: Offer, constraints: RoutingConstraints, now: float) -> Estimate | None:
        """The estimate, or None if the customer's limits or a cool-down rule the offer out."""
        if self._exclusion_reason(offer, constraints):
            return None
        scored = self._estimates.of(offer, constraints)
        if _shortfall(scored, constraints) or now < scored.offline_until:
            return None
        return scored.estimate

    def demotion_of(self, offer: Offer, customer_id: str, now: float) -> int:
        """How far back the customer's own complaints and cases put the offer, from 0."""
        opinions = self.profiles.opinions.get(customer_id, {}).get(offer.capability.id)
        return demotion(opinions, offer.listing_id, now) if opinions else 0

    def _exclusion_reason(
        self, offer: Offer, constraints: RoutingConstraints
    ) -> ExclusionReason | None:
        """A quarantine applies from the evidence that calls for it, before it has been stored."""
        if constraints.agent is None and self.profiles.accuracy.is_quarantined(offer):
            return constraints.exclusion_reason(offer) or "quarantined"
        return constraints.exclusion_reason(offer)

    def _promote_trial(self, ranked: list[Ranked], decision: TrialDecision) -> None:
        if trial := self._exploration.choose(decision):
            trial.trial = True
            ranked.sort(key=attrgetter("trial"), reverse=True)

    def _screen(
        self,
        offers: Iterable[Offer],
        constraints: RoutingConstraints,
        capacity: Callable[[Offer], Capacity],
        now: float,
    ) -> tuple[list[Candidate], list[Excluded]]:
        candidates: list[Candidate] = []
        excluded: list[Excluded] = []
        for offer in offers:
            if reason := self._exclusion_reason(offer, constraints):
                excluded.append(Excluded(offer, reason))
                continue
            scored = self._estimates.of(offer, constraints)
            if reason := _shortfall(scored, constraints):
                excluded.append(Excluded(offer, reason))
            elif (room := capacity(offer)) is _ABSENT:
                excluded.append(Excluded(offer, "absent"))
            elif now < scored.offline_until:
                excluded.append(Excluded(offer, "cooling_down", scored.offline_until))
            else:
                candidates.append((_entry(offer, scored, constraints, busy=room is _BUSY), scored))
        return candidates, excluded


# Reading an enum's member costs as much as a call, and the loop above runs for every paid task.
_ABSENT, _BUSY = Capacity.ABSENT, Capacity.BUSY


def _entry(
    offer: Offer, scored: ScoredEstimate, constraints: RoutingConstraints, *, busy: bool
) -> Ranked:
    # Without trials no probe would ever come, so the offer returns on its record instead.
    on_probation = scored.failing and constraints.trials
    penalty = scored.penalty + _BUSY_PENALTY * busy + _PROBATION_PENALTY * on_probation
    penalty += _FAILED_EXAMPLES_PENALTY * offer.fails_examples
    timed = scored.usual_seconds is not None
    entry = Ranked(offer, scored.estimate, penalty, busy, timed, on_probation)
    entry.prepaid, entry.fails_checks = offer.listing_id in constraints.prepaid, scored.fails_checks
    entry.is_suspect = scored.is_suspect
    entry.ignores_checks = constraints.has_checks and not offer.capability.accepts_checks
    return entry


def _without_high_ceilings(
    candidates: list[Candidate],
    excluded: list[Excluded],
    constraints: RoutingConstraints,
    safe: int,
) -> list[Candidate]:
    """Excludes offers whose ceiling is far above their rivals'.

    A rival that is down or slow still counts, or its outage would send orders to the dearest.
    """
    ceilings = [entry.offer.ceiling for entry, _ in candidates]
    ceilings += [out.offer.ceiling for out in excluded if out.reason in _STILL_RIVALS]
    if constraints.outside_ceiling is not None:
        ceilings.append(constraints.outside_ceiling)
    most, kept = max(safe, CEILING_RATIO * min(ceilings)), []
    for entry, scored in candidates:
        if entry.offer.ceiling <= most or entry.prepaid:
            kept.append((entry, scored))
        else:
            excluded.append(Excluded(entry.offer, "high_ceiling"))
    return kept


def _shortfall(scored: ScoredEstimate, constraints: RoutingConstraints) -> ExclusionReason | None:
    slowest = constraints.max_latency_seconds
    if slowest is not None and (scored.usual_seconds or 0) > slowest:
        return "too_slow"
    if constraints.min_quality is not None and scored.estimate.quality < constraints.min_quality:
        return "low_quality"
    return None


def _adjust_untimed_and_free(candidates: list[Candidate], weights: Weights) -> None:
    """Adjusts the penalties of untimed and of free offers, using their rivals as the scale."""
    if unscaled := [entry for entry, _ in candidates if not (entry.timed and entry.estimate.cost)]:
        ranked = [entry for entry, _ in candidates]
        slowest = max((entry.estimate.seconds for entry in ranked if entry.timed), default=None)
        cheapest = min((entry.estimate.cost for entry in ranked if entry.estimate.cost), default=0)
        for entry in unscaled:
            if not entry.timed and slowest is not None:
                entry.penalty += weights.speed * (
                    log_seconds(slowest) - log_seconds(entry.estimate.seconds)
                )
            if not entry.estimate.cost:
                entry.penalty += weights.cost * log(cheapest * _FREE_SHARE + 1)
