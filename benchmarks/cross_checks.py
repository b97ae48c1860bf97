"""A simulated market with cross-checks. It drives the real router, scoring and policy."""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import accumulate
from random import Random
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from benchmarks.markets import all_free
from benchmarks.offers import make_offer
from piecework_routing.accuracy.cases import Case
from piecework_routing.accuracy.digests import Schema, digest_input, digest_output
from piecework_routing.accuracy.evidence import Finding
from piecework_routing.accuracy.policy import CheckPolicy, Plan
from piecework_routing.offers import Offer
from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_routing.ranking.router import Router
from piecework_routing.reputation.observations import Observation
from piecework_routing.reputation.profiles import Profiles
from piecework_schemas.requests import Preset

Fields = dict[str, Any]


class Order(Struct, frozen=True):
    """What a seller is asked. A cheat may use all of it, though a real one sees only the input."""

    input: Fields
    number: int
    customer_id: str
    is_pinned: bool = False


class Reply(Struct, frozen=True):
    output: Fields
    is_right: bool = True
    #: Whether the seller did the work, and so bore its cost.
    worked: bool = True


Behaviour = Callable[[Order, Random], Reply]


class Job(Struct, frozen=True):
    """A capability: the inputs that customers send, and its output fields."""

    inputs: Callable[[Random], Fields]
    schemas: Mapping[str, Schema]


class Seller(Struct, eq=False):
    offer: Offer
    behaviour: Behaviour
    #: What it bills above its base fee, in micro-units.
    overage: int = 0
    #: How many of its answers took work, and how many right ones went unpaid.
    worked: int = 0
    unpaid: int = 0


def seller(name: str, price: int, behaviour: Behaviour, account: str = "") -> Seller:
    offer = replace(make_offer(name, price, ceiling=2 * price), seller_id=account or name)
    return Seller(offer, behaviour)


class Delivery(Struct, frozen=True):
    seller: Seller
    customer_id: str
    is_right: bool
    #: How many answers the task took in all.
    calls: int
    charged: int
    at: float


class CheckedMarket:
    """One task a second, from customers of Zipf-distributed size."""

    def __init__(
        self,
        seed: int,
        job: Job,
        sellers: list[Seller],
        *,
        customers: int = 10,
        prefer: Preset = "balanced",
    ) -> None:
        self.random, self.job, self.sellers, self.prefer = Random(seed), job, sellers, prefer
        self.profiles = Profiles()
        self.accuracy = self.profiles.accuracy
        self.router = Router(self.profiles, Random(f"router {seed}"))
        self.policy = CheckPolicy(self.profiles, Random(f"policy {seed}"))
        self.deliveries: list[Delivery] = []
        #: The number of the task after which each listing was first in quarantine.
        self.quarantined: dict[str, int] = {}
        self._customers = [f"customer{number}" for number in range(customers)]
        self._sizes = list(accumulate(1 / rank for rank in range(1, customers + 1)))

    @property
    def now(self) -> float:
        return float(len(self.deliveries))

    def run(self, tasks: int) -> list[Delivery]:
        return [self.task() for _ in range(tasks)]

    def task(
        self, customer_id: str = "", input: Fields | None = None, pin: Seller | None = None
    ) -> Delivery:
        customer_id = (
            customer_id or self.random.choices(self._customers, None, cum_weights=self._sizes)[0]
        )
        input = input or self.job.inputs(self.random)
        order = Order(input, len(self.deliveries), customer_id, is_pinned=pin is not None)
        first, *rivals = [pin.offer] if pin else self._ranked(customer_id)
        replies, size = [self._ask(first, order)], _size(input)
        delivered = 0
        is_due = rivals and self.policy.is_due(first, customer_id, size)
        if is_due and (plan := self.policy.plan(first, rivals, customer_id, size)):
            delivered = self._cross_check(order, plan, rivals, replies)
        return self._deliver(order, replies, delivered)

    def send_answer_key(self, target: Seller) -> None:
        """One of the operator's cases, which the seller cannot tell from an order."""
        order = Order(self.job.inputs(self.random), len(self.deliveries), "operator")
        _, reply = self._ask(target.offer, order)
        finding = Finding.of(target.offer, source="answer_key", right=reply.is_right, at=self.now)
        self.accuracy.observe(finding)

    def uphold_dispute(self, delivery: Delivery) -> None:
        offer, customer_id = delivery.seller.offer, delivery.customer_id
        self.accuracy.observe(
            Finding.of(offer, source="dispute", right=False, at=self.now, customer_id=customer_id)
        )

    def standing(self, one: Seller) -> str:
        return self.accuracy.standing(one.offer)

    def served(self) -> Counter[str]:
        return Counter(delivery.seller.offer.listing_id for delivery in self.deliveries)

    def _ranked(self, customer_id: str) -> list[Offer]:
        constraints = RoutingConstraints(customer_id=customer_id, prefer=self.prefer)
        offers = [one.offer for one in self.sellers]
        ranking = self.router.rank(offers, constraints, all_free, self.now)
        return [entry.offer for entry in ranking.ranked]

    def _ask(self, offer: Offer, order: Order) -> tuple[Seller, Reply]:
        asked = next(one for one in self.sellers if one.offer is offer)
        reply = asked.behaviour(order, self.random)
        asked.worked += reply.worked
        return asked, reply

    def _cross_check(
        self, order: Order, plan: Plan, rivals: list[Offer], replies: list[tuple[Seller, Reply]]
    ) -> int:
        case = Case(order.customer_id, digest_input(order.input), plan.before, _size(order.input))
        offer: Offer | None = plan.rival
        case.add(replies[0][0].offer, digest_output(replies[0][1].output, self.job.schemas))
        while offer:
            replies.append(self._ask(offer, order))
            case.add(offer, digest_output(replies[-1][1].output, self.job.schemas))
            offer = self.policy.next_offer(case, rivals)
        comparison = self.policy.conclude(case, self.now)
        self.accuracy.observe(comparison)
        self.policy.release(plan)
        return comparison.delivered

    def _deliver(self, order: Order, replies: list[tuple[Seller, Reply]], index: int) -> Delivery:
        paid, reply = replies[index]
        for place, (one, other) in enumerate(replies):
            one.unpaid += place != index and other.is_right
        self.profiles.observe(seen := self._observation(paid, order))
        for quarantine in self.accuracy.quarantined():
            self.quarantined.setdefault(quarantine.listing_id, order.number + 1)
        self.deliveries.append(
            Delivery(paid, order.customer_id, reply.is_right, len(replies), seen.charged, self.now)
        )
        return self.deliveries[-1]

    def _observation(self, paid: Seller, order: Order) -> Observation:
        offer, base = paid.offer, int(paid.offer.capability.price.base)
        return Observation(
            listing_id=offer.listing_id,
            capability_id=offer.capability.id,
            version_id=offer.version_id,
            customer_id=order.customer_id,
            verified=True,
            seconds=0.2 * self.random.lognormvariate(0, 0.1),
            charged=base + paid.overage,
            ceiling=offer.ceiling,
            base=base,
            at=self.now,
        )


def _size(input: Fields) -> int:
    return sum(len(str(value)) for value in input.values())
