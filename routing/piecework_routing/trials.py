"""Giving a step to an agent that might be the best, to find out."""

from math import exp, sqrt
from random import Random

from piecework_routing.estimates import penalty
from piecework_routing.offers import Offer
from piecework_routing.outlooks import Outlook
from piecework_routing.rankings import Ranked
from piecework_routing.wishes import Wishes
from piecework_schemas.preferences import Weights

TRIAL_SHARE = 0.05
#: How much faster than the leader an agent is allowed to turn out.
_CONCEIVABLE_SPEEDUP = 10.0
#: A record that has stood idle for this long is half in doubt.
_DOUBT_SECONDS = 300.0
_TRIALS_IN_FLIGHT = 10_000

Contender = tuple[Ranked, Outlook]


class Trials:
    """Unsettled agents are tried at once, one step at a time. The rest share `TRIAL_SHARE`."""

    def __init__(self, random: Random) -> None:
        self._random = random
        #: The profile's samples when its trial was given out, and when to stop waiting for it.
        self._in_flight: dict[Offer, tuple[int, float]] = {}

    def choose(
        self, leader: Ranked, field: list[Contender], wishes: Wishes, weights: Weights, now: float
    ) -> Ranked | None:
        lottery = self._random.random() < TRIAL_SHARE
        hopefuls = [
            (entry, outlook)
            for entry, outlook in field
            if (lottery or outlook.unsettled)
            and entry is not leader
            and not entry.busy
            and _could_win(entry, outlook, leader, wishes, weights)
            and (lottery or not self._awaited(entry.offer, outlook, now))
        ]
        if not hopefuls:
            return None
        entry, outlook = min(hopefuls, key=lambda pair: self._draw(pair, leader, weights, now))
        self._await(entry.offer, outlook, now)
        return entry

    def _draw(self, hopeful: Contender, leader: Ranked, weights: Weights, now: float) -> float:
        """Thompson sampling: the penalty that the agent would have in one plausible world."""
        entry, outlook = hopeful
        tally, gauss = outlook.tally, self._random.gauss
        idle = max(0.0, now - outlook.profile.updated_at)
        doubt = idle / (idle + _DOUBT_SECONDS)
        success = self._random.betavariate(tally.verified + 4, tally.failed * (1 - doubt) + 0.4)
        spread = sqrt(0.25 / (tally.verified + 0.25) + doubt * doubt)
        seconds = (tally.usual_seconds if entry.timed else leader.estimate.seconds) * exp(
            gauss(0, spread)
        )
        grade = min(1.0, max(0.5, gauss(tally.grade, 0.08 / sqrt(tally.marked + 1))))
        return penalty(weights, entry.estimate.cost, seconds, success, success * grade)

    def _awaited(self, offer: Offer, outlook: Outlook, now: float) -> bool:
        samples, until = self._in_flight.get(offer, (0, 0.0))
        return now < until and samples == outlook.profile.samples

    def _await(self, offer: Offer, outlook: Outlook, now: float) -> None:
        if len(self._in_flight) >= _TRIALS_IN_FLIGHT:
            self._in_flight.clear()
        self._in_flight[offer] = outlook.profile.samples, now + offer.capability.timeout_seconds


def _could_win(
    entry: Ranked, outlook: Outlook, leader: Ranked, wishes: Wishes, weights: Weights
) -> bool:
    """Whether its listed price leaves it a chance, were all else to go well."""
    best = leader.estimate
    seconds = min(entry.estimate.seconds, best.seconds / _CONCEIVABLE_SPEEDUP)
    hope = penalty(weights, wishes.base_fee(entry.offer), seconds, 1.0, 1.0)
    return hope < penalty(weights, best.cost, best.seconds, best.success, best.quality)
