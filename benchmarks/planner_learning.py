"""What experience adds to the planner: `python -m benchmarks.planner_learning`.

Three stages have four agents each. Some producers' results pass verification and yet break
one consumer, for one customer's data. Profiles cannot see that, as they know agents singly.
"""

from functools import partial
from itertools import pairwise, product
from random import Random
from statistics import fmean

from msgspec import Struct

from benchmarks.offers import make_index, make_offer
from piecework_routing.derivation.experience import Experience, StepResult
from piecework_routing.offers import Offer
from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_routing.ranking.router import Router
from piecework_routing.reputation.observations import Observation
from piecework_routing.reputation.profiles import Profiles

FIELDS = ("page_html", "page_text", "summary", "report")
SEEDS = range(1_000, 1_020)
CUSTOMERS, TASKS_EACH = 10, 40
_SECONDS_BETWEEN_TASKS = 600
_SUCCESS, _SUCCESS_WHEN_MISMATCHED = 0.97, 0.15


class Run(Struct, frozen=True):
    """One task. The executor's retries and fallbacks are left out, to show the plan alone."""

    completed: bool
    charged: int
    #: Whether its workflow differs from the customer's last.
    changed: bool


class World:
    def __init__(self, seed: int, mismatched_share: float) -> None:
        self._random = Random(seed)
        stages = [[self._offer(stage, n) for n in range(4)] for stage in range(len(FIELDS) - 1)]
        self._index = make_index(offer for stage in stages for offer in stage)
        pairs = [pair for one, other in pairwise(stages) for pair in product(one, other)]
        self._mismatched = {
            (customer, *pair)
            for customer in range(CUSTOMERS)
            for pair in pairs
            if self._random.random() < mismatched_share
        }
        self._router = Router(Profiles(), Random(seed))
        self._last: dict[int, list[Offer]] = {}
        self._now = 0.0

    def run(self, *, learning: bool) -> list[Run]:
        kept = [Experience() for _ in range(CUSTOMERS)]
        return [
            self._task(customer, kept[customer] if learning else Experience())
            for _ in range(TASKS_EACH)
            for customer in range(CUSTOMERS)
        ]

    def _offer(self, stage: int, number: int) -> Offer:
        base = round(10_000 * self._random.lognormvariate(0, 0.4))
        inputs, outputs = (FIELDS[stage],), (FIELDS[stage + 1],)
        return make_offer(
            f"s{stage}{number}", base, id=f"stage{stage}", inputs=inputs, outputs=outputs
        )

    def _task(self, customer: int, experience: Experience) -> Run:
        self._now += _SECONDS_BETWEEN_TASKS
        constraints = RoutingConstraints(customer_id=str(customer))
        estimate = partial(self._router.usable, constraints=constraints, now=self._now)
        have, want = frozenset(FIELDS[:1]), FIELDS[-1:]
        derivation, trace = experience.plan(
            self._index, have, frozenset(), want, estimate, "balanced", None, self._now
        )
        offers = [step.offer for step in derivation.steps]
        results = self._execute(customer, offers)
        experience.record(trace, {place: [one] for place, one in enumerate(results)}, self._now)
        changed, self._last[customer] = self._last.get(customer, offers) != offers, offers
        charged = sum(o.ceiling for o, one in zip(offers, results, strict=False) if one.verified)
        return Run(results[-1].verified, charged, changed)

    def _execute(self, customer: int, offers: list[Offer]) -> list[StepResult]:
        results = []
        for producer, offer in zip([None, *offers], offers, strict=False):
            mismatched = (customer, producer, offer) in self._mismatched
            verified = self._random.random() < (
                _SUCCESS_WHEN_MISMATCHED if mismatched else _SUCCESS
            )
            self._observe(customer, offer, verified)
            results.append(StepResult(offer.listing_id, verified))
            if not verified:
                break
        return results

    def _observe(self, customer: int, offer: Offer, verified: bool) -> None:
        seen = Observation(
            listing_id=offer.listing_id,
            capability_id=offer.capability.id,
            version_id=offer.version_id,
            customer_id=str(customer),
            verified=verified,
            seconds=self._random.lognormvariate(0, 0.3),
            charged=offer.ceiling * verified,
            ceiling=offer.ceiling,
            base=offer.ceiling,
            at=self._now,
        )
        self._router.profiles.observe(seen)


def main() -> None:
    print(f"{len(SEEDS)} markets of {CUSTOMERS} customers with {TASKS_EACH} tasks each")
    print(f"{'':<44}{'completed':>10}{'last half':>10}{'cost each':>10}{'replanned':>10}")
    for share, learning in product((0.3, 0.0), (False, True)):
        markets = [World(seed, share).run(learning=learning) for seed in SEEDS]
        runs = [run for market in markets for run in market]
        late = [run for market in markets for run in market[len(market) // 2 :]]
        label = (
            f"{share:.0%} of pairings bad, {'with experience' if learning else 'profiles alone'}"
        )
        cost = sum(run.charged for run in runs) / sum(run.completed for run in runs) / 1e6
        print(
            f"{label:<44}{fmean(run.completed for run in runs):>10.1%}"
            f"{fmean(run.completed for run in late):>10.1%}{cost:>10.4f}"
            f"{fmean(run.changed for run in runs):>10.1%}"
        )


if __name__ == "__main__":
    main()
