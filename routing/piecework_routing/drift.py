"""Noticing that an agent has changed, so that a long memory need not be a slow one."""

from math import log

from msgspec import Struct

from piecework_routing.observations import Observation
from piecework_routing.tallies import Tally, log_seconds

#: More evidence than one customer can bring alone.
_ENOUGH = 6.0
#: Latencies and bills within this log-ratio of the usual are noise.
_NOISE = 0.5
_LEAST_EVIDENCE, _MOST_EVIDENCE = -0.7, 1.4


class Drift(Struct, array_like=True, gc=False):
    """Page's cumulative sums of the evidence for a change, one for each direction."""

    worse: float = 0.0
    better: float = 0.0

    def changed(self, worse: float, better: float) -> bool:
        """Add evidence. When it is enough, say so and start again."""
        worse += self.worse
        better += self.better
        if worse > _ENOUGH or better > _ENOUGH:
            self.worse = self.better = 0.0
            return True
        self.worse = worse if worse > 0 else 0.0
        self.better = better if better > 0 else 0.0
        return False


def evidence(seen: Observation, expected: Tally) -> tuple[float, float]:
    """Log-likelihood ratios that the agent got worse and that it got better, from one outcome."""
    success = expected.success
    if not seen.verified:
        success = min(success, 0.95)
        return log((1 - success / 2) / (1 - success)), -_ENOUGH
    slower = dearer = 0.0
    if expected.timed:
        slower = log_seconds(seen.seconds) - expected.log_seconds / expected.verified
    if seen.ceiling > seen.base:
        usual = seen.base + expected.overage_share * (seen.ceiling - seen.base)
        dearer = 2 * log((seen.charged + 1) / (usual + 1))
    worse = _beyond_noise(max(dearer, slower))
    better = _beyond_noise(-slower if slower < dearer else -dearer)
    surer = log(0.97 / success)
    return worse, max(surer, better)


def _beyond_noise(log_ratio: float) -> float:
    excess = 3 * (log_ratio - _NOISE)
    if excess < _LEAST_EVIDENCE:
        return _LEAST_EVIDENCE
    return min(_MOST_EVIDENCE, excess)
