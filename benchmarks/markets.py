"""A simulated market: agents whose true profiles are known, and customers who call them."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import accumulate, count
from math import exp
from random import Random

from msgspec import Struct

from benchmarks.offers import make_offer
from piecework_routing.offers import Offer
from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_routing.ranking.estimates import Estimate, penalty, weights_of
from piecework_routing.ranking.results import Capacity
from piecework_routing.ranking.router import Router
from piecework_routing.reputation.observations import Observation
from piecework_routing.reputation.profiles import Profiles
from piecework_schemas.requests import Preset

_LATENCY_SPREAD = 0.35
_JUDGED_SHARE = 0.5


class Agent(Struct, eq=False):
    """The truth, which the router never sees."""

    offer: Offer
    median_seconds: float
    success: float
    mean_score: float
    #: How far its mean bill lies from the base fee towards the ceiling.
    overage_share: float = 0.0

    @property
    def truth(self) -> Estimate:
        base = self.offer.capability.price.base
        cost = round(base + self.overage_share * (self.offer.ceiling - base))
        seconds = self.median_seconds * exp(_LATENCY_SPREAD**2 / 2)
        return Estimate(cost, seconds, self.success, self.success * (0.5 + self.mean_score / 20))

    def penalty(self, prefer: Preset) -> float:
        truth = self.truth
        return penalty(weights_of(prefer), truth.cost, truth.seconds, truth.success, truth.quality)

    def attempt(self, customer_id: str, now: float, random: Random) -> Observation:
        offer, base = self.offer, self.offer.capability.price.base
        verified = random.random() < self.success
        seconds = self.median_seconds * random.lognormvariate(0, _LATENCY_SPREAD)
        overage = min(1, self.overage_share * random.uniform(0, 2)) * (offer.ceiling - base)
        score = min(10, max(1, round(random.gauss(self.mean_score, 1))))
        return Observation(
            listing_id=offer.listing_id,
            capability_id=offer.capability.id,
            version_id=offer.version_id,
            customer_id=customer_id,
            verified=verified,
            seconds=seconds,
            charged=round(base + overage) if verified else 0,
            ceiling=offer.ceiling,
            base=base,
            score=score if verified and random.random() < _JUDGED_SHARE else None,
            at=now + seconds,
        )


def random_agent(name: str, random: Random) -> Agent:
    base = round(20_000 * random.lognormvariate(0, 0.8))
    metered = random.random() < 0.5
    return Agent(
        make_offer(name, base, ceiling=4 * base if metered else base),
        median_seconds=random.lognormvariate(0, 0.8),
        success=random.uniform(0.7, 0.99),
        mean_score=random.uniform(6.5, 9.5),
        overage_share=random.uniform(0, 0.2) if metered else 0.0,
    )


class Market:
    """One task a second, from customers of Zipf-distributed size. Outcomes arrive when they end."""

    def __init__(self, seed: int, prefer: Preset, agents: int = 20, customers: int = 30) -> None:
        self.random = Random(seed)
        self.prefer = prefer
        self.agents = [random_agent(f"seller{number}", self.random) for number in range(agents)]
        self.router = Router(Profiles(), Random(f"router {seed}"))
        self.now = 0.0
        self.trials: list[bool] = []
        self._customers = [f"customer{number}" for number in range(customers)]
        self._sizes = list(accumulate(1 / rank for rank in range(1, customers + 1)))
        self._running: list[tuple[float, int, Observation]] = []
        self._order = count()

    @property
    def best(self) -> Agent:
        return min(self.agents, key=lambda agent: agent.penalty(self.prefer))

    def run(self, tasks: int, choose: Callable[["Market"], Agent] | None = None) -> list[Agent]:
        """Who was chosen first for each task: by the router, unless another rule is given."""
        return [self._task(choose) for _ in range(tasks)]

    def order(self) -> list[str]:
        """The listings as the router ranks them for a stranger."""
        constraints = RoutingConstraints(customer_id="stranger", prefer=self.prefer, trials=False)
        offers = [agent.offer for agent in self.agents]
        ranking = self.router.rank(offers, constraints, all_free, self.now)
        return [entry.offer.listing_id for entry in ranking.ranked]

    def _task(self, choose: Callable[["Market"], Agent] | None) -> Agent:
        self.now += 1
        while self._running and self._running[0][0] <= self.now:
            self.router.profiles.observe(heappop(self._running)[2])
        [customer_id] = self.random.choices(self._customers, cum_weights=self._sizes)
        agent = choose(self) if choose else self._route(customer_id)
        seen = agent.attempt(customer_id, self.now, self.random)
        heappush(self._running, (seen.at, next(self._order), seen))
        return agent

    def _route(self, customer_id: str) -> Agent:
        by_offer = {agent.offer: agent for agent in self.agents}
        constraints = RoutingConstraints(customer_id=customer_id, prefer=self.prefer)
        first = self.router.rank(by_offer, constraints, all_free, self.now).ranked[0]
        self.trials.append(first.trial)
        return by_offer[first.offer]


def all_free(_: Offer) -> Capacity:
    return Capacity.FREE
