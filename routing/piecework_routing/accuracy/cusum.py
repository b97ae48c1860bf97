"""The sequential test (CUSUM) that decides when a listing keeps being wrong.

Customers choose the inputs, so one of them may be a rival who knows where the listing fails, or
the seller, who sends what it gets right. The test is therefore also run without the customer who
speaks most for the listing, and without the one who speaks most against it.
"""

from collections import defaultdict
from collections.abc import Iterable
from math import log

from msgspec import Struct

#: The log-likelihood ratio at which a listing is found to keep being wrong.
THRESHOLD = 8.0
#: What must be left of it without the customer who gave most of the evidence.
_CORROBORATION = 0.6 * THRESHOLD
#: The test looks for a listing that ignores this share of its inputs.
_IGNORED_SHARE = 0.3
_NEGLIGIBLE = 0.1
_MOST_STEPS, _MOST_STEPS_PER_CUSTOMER = 96, 48


def log_ratio(*, passed: bool, chance: float, usual_misses: float) -> float:
    """How much likelier the outcome is from a listing that ignores some inputs than an honest one.

    An answer that ignores its input passes by `chance`, and an honest one fails at the rate
    `usual_misses`. So a pass that any answer would have had earns nothing.
    """
    ratio = min(1.0, chance / (1 - usual_misses)) if passed else (1 - chance) / usual_misses
    return log(1 - _IGNORED_SHARE + _IGNORED_SHARE * ratio)


class Cusum(Struct, array_like=True):
    #: Each customer and log ratio since the listing was last above suspicion.
    steps: list[tuple[str, float]] = []
    level: float = 0.0
    #: The level without the customer who gave most of the evidence against the listing.
    shared_level: float = 0.0

    def add(self, customer_id: str, ratio: float) -> None:
        if abs(ratio) < _NEGLIGIBLE or (ratio < 0 and not self.steps):
            return
        self._make_room(customer_id)
        self.steps.append((customer_id, round(ratio, 2)))
        totals: defaultdict[str, float] = defaultdict(float)
        for customer, step in self.steps:
            totals[customer] += step
        accuser, backer = max(totals, key=totals.__getitem__), min(totals, key=totals.__getitem__)
        left_out = {backer} if totals[backer] < 0 and backer != accuser else set()
        self.level = max(self._without(set()), self._without(left_out))
        self.shared_level = max(self._without({accuser}), self._without({accuser, *left_out}))
        if not self.level:
            self.steps, self.shared_level = [], 0.0

    def less(self, misses: int) -> "Cusum":
        """The test as it would stand without its latest misses."""
        dropped = [index for index, (_, step) in enumerate(self.steps) if step > 0][-misses:]
        rest = Cusum()
        for index, (customer_id, step) in enumerate(self.steps):
            if index not in dropped:
                rest.add(customer_id, step)
        return rest

    def level_for(self, customer_id: str) -> float:
        """What this customer should go by. Their own evidence counts in full."""
        own = _level(step for customer, step in self.steps if customer == customer_id)
        return max(own, min(self.level, self.shared_level))

    @property
    def is_corroborated(self) -> bool:
        return self.level >= THRESHOLD and self.shared_level >= _CORROBORATION

    def _without(self, customers: set[str]) -> float:
        return _level(step for customer, step in self.steps if customer not in customers)

    def _make_room(self, customer_id: str) -> None:
        own = [index for index, (customer, _) in enumerate(self.steps) if customer == customer_id]
        if len(own) >= _MOST_STEPS_PER_CUSTOMER:
            del self.steps[own[0]]
        elif len(self.steps) >= _MOST_STEPS:
            del self.steps[0]


def _level(steps: Iterable[float]) -> float:
    level = 0.0
    for step in steps:
        level = max(0.0, level + step)
    return level
