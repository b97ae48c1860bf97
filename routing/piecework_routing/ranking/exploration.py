"""Exploration (Thompson sampling): giving some steps to a rival, to learn whether it is better."""

from operator import itemgetter
from random import Random

from msgspec import Struct

from piecework_routing.offers import Offer
from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_routing.ranking.estimates import ScoredEstimate, penalty
from piecework_routing.ranking.results import Ranked
from piecework_schemas.requests import Weights

_TRIAL_SHARE = 0.05
#: A version with fewer samples than this stays eligible for trials, however poor it looks.
_NEWCOMER_SAMPLES = 5
#: In standard errors: the optimism given to a rival, the spread of a draw, and the margin within
#: which a losing draw still earns a trial.
_OPTIMISM, _DRAW_WIDTH, _NEAR_MISS = 1.0, 0.5, 1.0
#: Trials of promising rivals are repaid out of `_TRIAL_SHARE`, up to this many.
_MOST_DEBT = 60
#: The most by which a rival is assumed able to beat the leader's speed.
_CONCEIVABLE_SPEEDUP = 10.0
#: The spread that idleness adds to a draw, and the time in which it adds half of that.
_STALE_SPREAD, _STALE_SECONDS = 2.0, 4 * 3_600.0
#: How often a draw assumes that an agent which got worse has recovered.
_RECOVERY_CHANCE = 0.5
_TRIALS_IN_FLIGHT = 10_000

Candidate = tuple[Ranked, ScoredEstimate]
_Draw = tuple[float, Ranked, ScoredEstimate]


class TrialDecision(Struct, frozen=True, gc=False):
    """The leader and its rivals for one step, before a trial is chosen."""

    leader: Candidate
    rivals: list[Candidate]
    constraints: RoutingConstraints
    weights: Weights
    now: float

    def promising(self) -> list[Candidate]:
        """Rivals that are new, due a probe, recovering, or possibly better than the leader."""
        bar = self.leader[0].penalty - _OPTIMISM * self.leader[1].error
        return [
            (entry, scored)
            for entry, scored in self.rivals
            if scored.untried
            or scored.failing
            or (scored.profile.recovery_streak and self.once_led(scored))
            or entry.penalty - _OPTIMISM * scored.error < bar
        ]

    def is_under_review(self, entry: Ranked, scored: ScoredEstimate) -> bool:
        """Whether its answers are in doubt, and a trial, which is cross-checked, would tell."""
        if (accuracy := scored.accuracy) is None or not accuracy.tests:
            return False
        would_lead = entry.penalty - scored.inaccuracy_penalty <= self.leader[0].penalty
        return (would_lead or entry.is_suspect or accuracy.probation > 0) and (
            accuracy.is_under_review(self.constraints.customer_id, scored.profile.version_results)
        )

    def once_led(self, scored: ScoredEstimate) -> bool:
        """Whether it would lead with the record that it had before it got worse."""
        return scored.earlier_penalty < self.leader[1].penalty

    def could_win(self, entry: Ranked) -> bool:
        """Whether it could lead at its listed price, with the best speed and quality."""
        seconds = min(
            entry.estimate.seconds, self.leader[0].estimate.seconds / _CONCEIVABLE_SPEEDUP
        )
        best_penalty = penalty(
            self.weights, self.constraints.base_fee(entry.offer), seconds, 1.0, 1.0
        )
        return best_penalty < self.leader[0].penalty

    def draw(self, entry: Ranked, scored: ScoredEstimate, random: Random) -> float:
        """Samples a plausible penalty for the agent."""
        centre = entry.penalty - _OPTIMISM * scored.error
        if self.once_led(scored) and random.random() < _RECOVERY_CHANCE:
            centre += scored.earlier_penalty - scored.penalty
        idle = max(0.0, self.now - scored.profile.updated_at) if scored.profile.samples else 0.0
        staleness = _STALE_SPREAD * idle / (idle + _STALE_SECONDS)
        return random.gauss(centre, _DRAW_WIDTH * scored.error + staleness)

    def is_open(self, draw: float, entry: Ranked, scored: ScoredEstimate) -> bool:
        """Whether a trial could still change the ranking."""
        new = scored.profile.version_samples < _NEWCOMER_SAMPLES
        return new or draw - _NEAR_MISS * scored.error < self.leader[0].penalty


class Exploration:
    """Promising rivals are tried at once, one step at a time. The rest share `_TRIAL_SHARE`.

    A listing whose answers are under review goes before them all, so that it is settled soon.
    """

    def __init__(self, random: Random) -> None:
        self._random = random
        #: The offer's outcomes when its trial was given out, and when to stop waiting for it.
        self._in_flight: dict[Offer, tuple[int, float]] = {}
        #: By capability: trials of promising rivals that have not yet been repaid out of the share.
        self._debts: dict[str, int] = {}

    def choose(self, decision: TrialDecision) -> Ranked | None:
        capability_id = decision.leader[0].offer.capability.id
        if decision.is_under_review(*decision.leader):
            return None
        doubted = [rival for rival in decision.rivals if decision.is_under_review(*rival)]
        if doubted and (draws := self._draws(doubted, decision)):
            return self._give(draws, decision.now)
        debt, promising = self._debts.get(capability_id, 0), decision.promising()
        if promising and (draws := self._draws(promising, decision)):
            self._debts[capability_id] = min(debt + 1, _MOST_DEBT)
            return self._give(draws, decision.now)
        if self._random.random() >= _TRIAL_SHARE:
            return None
        self._debts[capability_id] = max(0, debt - 1)
        rivals = [rival for rival in decision.rivals if not debt or decision.once_led(rival[1])]
        draws = [draw for draw in self._draws(rivals, decision) if decision.is_open(*draw)]
        return self._give(draws, decision.now) if draws else None

    def _draws(self, rivals: list[Candidate], decision: TrialDecision) -> list[_Draw]:
        return [
            (decision.draw(entry, scored, self._random), entry, scored)
            for entry, scored in rivals
            if not (entry.busy or entry.fails_checks or entry.offer.fails_examples)
            and (not entry.is_suspect or decision.is_under_review(entry, scored))
            and decision.could_win(entry)
            and not self._awaited(entry.offer, scored, decision.now)
        ]

    def _awaited(self, offer: Offer, scored: ScoredEstimate, now: float) -> bool:
        outcomes, until = self._in_flight.get(offer, (0, 0.0))
        return now < until and outcomes == _outcomes(scored)

    def _give(self, draws: list[_Draw], now: float) -> Ranked:
        _, entry, scored = min(draws, key=itemgetter(0))
        if len(self._in_flight) >= _TRIALS_IN_FLIGHT:
            self._in_flight.clear()
        timeout_seconds = entry.offer.capability.timeout_seconds
        self._in_flight[entry.offer] = _outcomes(scored), now + timeout_seconds
        return entry


def _outcomes(scored: ScoredEstimate) -> int:
    """A trial whose result was withheld adds to the record of accuracy alone."""
    return scored.profile.samples + scored.accuracy_revision
