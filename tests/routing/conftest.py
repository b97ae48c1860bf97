from random import Random

import pytest

from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_routing.ranking.estimates import EstimateCache
from piecework_routing.ranking.results import Capacity
from piecework_routing.ranking.router import Router
from piecework_routing.reputation.observations import Observation, Rating
from piecework_routing.reputation.profiles import Profiles


class Desk:
    """A router with a clock, which moves on by a second with each outcome."""

    def __init__(self):
        self.profiles = Profiles()
        self.router = Router(self.profiles, Random(1))
        self.now = 1_800_000_000.0

    def see(self, offer, times=1, *, customer="ann", verified=True, seconds=1.0, **changes):
        base = offer.capability.price.base
        for _ in range(times):
            self.now += 1
            seen = {"charged": base * verified, "at": self.now, **changes}
            self.profiles.observe(
                Observation(
                    **self._about(offer, customer),
                    verified=verified,
                    seconds=seconds,
                    ceiling=offer.ceiling,
                    base=base,
                    **seen,
                )
            )

    def establish(self, offer, **outcome):
        """Twenty customers have each called it five times."""
        for number in range(100):
            self.see(offer, customer=f"regular{number % 20}", **outcome)

    def rate(self, offer, stars, customer="ann"):
        self.profiles.observe(Rating(**self._about(offer, customer), stars=stars, at=self.now))

    def rank(self, offers, *, customer="ann", busy=(), absent=(), **constraints):
        room = dict.fromkeys(busy, Capacity.BUSY) | dict.fromkeys(absent, Capacity.ABSENT)
        constraints = RoutingConstraints(customer_id=customer, **constraints)
        return self.router.rank(
            offers, constraints, lambda one: room.get(one, Capacity.FREE), self.now
        )

    def order(self, offers, **constraints):
        return [entry.offer for entry in self.rank(offers, trials=False, **constraints).ranked]

    def serve(self, behaviours, calls, *, customer="ann", **constraints):
        """Route so many calls among offers that behave as given, and list who got each."""
        chosen = []
        for _ in range(calls):
            chosen.append(self.rank(behaviours, customer=customer, **constraints).ranked[0].offer)
            self.see(chosen[-1], customer=customer, **behaviours[chosen[-1]])
        return chosen

    def estimate(self, offer, customer="stranger", **constraints):
        return (
            EstimateCache(self.router.profiles)
            .of(offer, RoutingConstraints(customer_id=customer, **constraints))
            .estimate
        )

    def profile(self, offer):
        return self.profiles.get(offer.listing_id, offer.capability.id)

    @staticmethod
    def _about(offer, customer):
        return {
            "listing_id": offer.listing_id,
            "capability_id": offer.capability.id,
            "version_id": offer.version_id,
            "customer_id": customer,
        }


@pytest.fixture
def desk():
    return Desk()
