"""Choosing among the rivals that offer one capability."""

from collections.abc import Callable, Iterable
from math import log
from operator import attrgetter
from random import Random

from piecework_routing.estimates import Estimate, weights_of
from piecework_routing.offers import Offer
from piecework_routing.outlooks import Outlook, Outlooks
from piecework_routing.profiles import Profiles
from piecework_routing.rankings import Capacity, Excluded, Ranked, Ranking
from piecework_routing.tallies import log_seconds
from piecework_routing.trials import Contender, Contest, Trials
from piecework_routing.wishes import CEILING_RATIO, Reason, Wishes
from piecework_schemas.preferences import Weights

__all__ = ["Capacity", "Estimate", "Excluded", "Ranked", "Ranking", "Router", "Wishes"]

#: A busy offer leads only if it is this many times better than every free one.
_BUSY_PENALTY = log(1.5)
_PROBATION_PENALTY = 1_000.0
#: No ratio to a price of 0 is finite, so it counts as this part of the cheapest paid rival's.
_FREE_SHARE = 0.1
_STILL_RIVALS = ("absent", "cooling_down", "past_deadline", "too_slow", "low_quality")


class Router:
    """Ranks offers by what their profiles promise this customer."""

    def __init__(self, profiles: Profiles, random: Random) -> None:
        self.profiles = profiles
        self._outlooks = Outlooks(profiles)
        self._trials = Trials(random)

    def rank(
        self,
        offers: Iterable[Offer],
        wishes: Wishes,
        capacity: Callable[[Offer], Capacity],
        now: float,
    ) -> Ranking:
        weights = weights_of(wishes.prefer)
        field, excluded = self._screen(offers, wishes, capacity, now)
        if (safe := wishes.safe_ceiling) is not None and any(
            e.offer.ceiling > safe for e, _ in field
        ):
            field = _without_high_ceilings(field, excluded, wishes, safe)
        is_tiered = wishes.has_checks or wishes.prepaid
        if len(field) > 1:
            _fill_blanks(field, weights)
            field.sort(key=lambda contender: contender[0].penalty)
            if is_tiered:
                field.sort(key=lambda contender: contender[0].tier)
        ranked = [entry for entry, _ in field]
        if is_tiered:
            field = [contender for contender in field if contender[0].tier == ranked[0].tier]
        if len(field) > 1 and wishes.trials:
            self._promote_trial(ranked, Contest(field[0], field[1:], wishes, weights, now))
        return Ranking(wishes.prefer, ranked, excluded)

    def usable(self, offer: Offer, wishes: Wishes, now: float) -> Estimate | None:
        """The estimate, or None if the customer's limits or a cool-down rule the offer out."""
        if wishes.objection(offer):
            return None
        outlook = self._outlooks.of(offer, wishes)
        if _shortfall(outlook, wishes) or now < outlook.offline_until:
            return None
        return outlook.estimate

    def _promote_trial(self, ranked: list[Ranked], contest: Contest) -> None:
        if trial := self._trials.choose(contest):
            trial.trial = True
            ranked.sort(key=attrgetter("trial"), reverse=True)

    def _screen(
        self,
        offers: Iterable[Offer],
        wishes: Wishes,
        capacity: Callable[[Offer], Capacity],
        now: float,
    ) -> tuple[list[Contender], list[Excluded]]:
        field: list[Contender] = []
        excluded: list[Excluded] = []
        for offer in offers:
            if reason := wishes.objection(offer):
                excluded.append(Excluded(offer, reason))
                continue
            outlook = self._outlooks.of(offer, wishes)
            if reason := _shortfall(outlook, wishes):
                excluded.append(Excluded(offer, reason))
            elif (room := capacity(offer)) is _ABSENT:
                excluded.append(Excluded(offer, "absent"))
            elif now < outlook.offline_until:
                excluded.append(Excluded(offer, "cooling_down", outlook.offline_until))
            else:
                field.append((_entry(offer, outlook, wishes, busy=room is _BUSY), outlook))
        return field, excluded


# Reading an enum's member costs as much as a call, and the loop above runs for every paid task.
_ABSENT, _BUSY = Capacity.ABSENT, Capacity.BUSY


def _entry(offer: Offer, outlook: Outlook, wishes: Wishes, *, busy: bool) -> Ranked:
    # Without trials no probe would ever come, so the offer returns on its record instead.
    on_probation = outlook.failing and wishes.trials
    penalty = outlook.penalty + _BUSY_PENALTY * busy + _PROBATION_PENALTY * on_probation
    timed = outlook.usual_seconds is not None
    entry = Ranked(offer, outlook.estimate, penalty, busy, timed, on_probation)
    entry.prepaid, entry.fails_checks = offer.listing_id in wishes.prepaid, outlook.fails_checks
    entry.ignores_checks = wishes.has_checks and not offer.capability.accepts_checks
    return entry


def _without_high_ceilings(
    field: list[Contender], excluded: list[Excluded], wishes: Wishes, safe: int
) -> list[Contender]:
    """A rival that is down or slow still counts, or that would send orders to the dearest."""
    ceilings = [entry.offer.ceiling for entry, _ in field]
    ceilings += [out.offer.ceiling for out in excluded if out.reason in _STILL_RIVALS]
    most, kept = max(safe, CEILING_RATIO * min(ceilings)), []
    for entry, outlook in field:
        if entry.offer.ceiling <= most or entry.prepaid:
            kept.append((entry, outlook))
        else:
            excluded.append(Excluded(entry.offer, "high_ceiling"))
    return kept


def _shortfall(outlook: Outlook, wishes: Wishes) -> Reason | None:
    slowest = wishes.max_latency_seconds
    if slowest is not None and (outlook.usual_seconds or 0) > slowest:
        return "too_slow"
    if wishes.min_quality is not None and outlook.estimate.quality < wishes.min_quality:
        return "low_quality"
    return None


def _fill_blanks(field: list[Contender], weights: Weights) -> None:
    """Place the untimed and the free, which have no scale of their own, on their rivals'."""
    if blanks := [entry for entry, _ in field if not (entry.timed and entry.estimate.cost)]:
        ranked = [entry for entry, _ in field]
        slowest = max((entry.estimate.seconds for entry in ranked if entry.timed), default=None)
        cheapest = min((entry.estimate.cost for entry in ranked if entry.estimate.cost), default=0)
        for entry in blanks:
            if not entry.timed and slowest is not None:
                entry.penalty += weights.speed * (
                    log_seconds(slowest) - log_seconds(entry.estimate.seconds)
                )
            if not entry.estimate.cost:
                entry.penalty += weights.cost * log(cheapest * _FREE_SHARE + 1)
