"""Change detection (CUSUM): notices that an agent has got better or worse.

A profile then discards most of its history, so it can average over many outcomes and still react
quickly.
"""

from math import log

from msgspec import Struct

from piecework_routing.reputation.observations import Observation, Tally, log_seconds

_THRESHOLD = 6.0
#: The most that one customer adds to the shared evidence, so three are needed to reach the
#: threshold.
_MAX_EVIDENCE_PER_CUSTOMER = 2.5
_MAX_CUSTOMERS = 16
#: Latencies and bills within this log-ratio of the usual are noise.
_NOISE = 0.5
_LEAST_EVIDENCE, _MOST_EVIDENCE = -0.7, 1.4


class Drift(Struct, array_like=True):
    """Page's cumulative sums of the evidence for a change, one for each direction."""

    worse: float = 0.0
    better: float = 0.0

    def changed(self, worse: float, better: float) -> bool:
        """Adds evidence. At the threshold, it resets the sums and returns True."""
        worse += self.worse
        better += self.better
        if worse > _THRESHOLD or better > _THRESHOLD:
            self.worse = self.better = 0.0
            return True
        self.worse = worse if worse > 0 else 0.0
        self.better = better if better > 0 else 0.0
        return False


class SharedDrift(Drift):
    """The same for all customers together, with a cap on what each adds."""

    #: What each customer has added since that sum last stood at 0.
    worse_by_customer: dict[str, float] = {}
    better_by_customer: dict[str, float] = {}

    def changed_for(self, customer_id: str, worse: float, better: float) -> bool:
        if worse > 0:
            worse = _capped_evidence(self.worse_by_customer, customer_id, worse, self.worse)
        if better > 0:
            better = _capped_evidence(self.better_by_customer, customer_id, better, self.better)
        return self.changed(worse, better)


def _capped_evidence(
    by_customer: dict[str, float], customer_id: str, amount: float, total: float
) -> float:
    if not total or len(by_customer) >= _MAX_CUSTOMERS:
        by_customer.clear()
    before = by_customer.get(customer_id, 0.0)
    by_customer[customer_id] = after = min(before + amount, _MAX_EVIDENCE_PER_CUSTOMER)
    return after - before


def evidence(seen: Observation, expected: Tally) -> tuple[float, float]:
    """Log-likelihood ratios that the agent got worse and that it got better, from one outcome."""
    success = expected.success
    if not seen.verified:
        success = min(success, 0.95)
        return log((1 - success / 2) / (1 - success)), -_THRESHOLD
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


def matches_record(seen: Observation, record: Tally) -> bool:
    """Whether the outcome is verified, and neither much slower nor much dearer than the record."""
    return seen.verified and evidence(seen, record)[0] < _MOST_EVIDENCE / 2


def _beyond_noise(log_ratio: float) -> float:
    excess = 3 * (log_ratio - _NOISE)
    if excess < _LEAST_EVIDENCE:
        return _LEAST_EVIDENCE
    return min(_MOST_EVIDENCE, excess)
