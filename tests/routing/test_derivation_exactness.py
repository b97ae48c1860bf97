"""On small catalogs derivation agrees with trying every set of offers."""

from itertools import combinations
from math import inf, prod
from random import Random

import pytest

from benchmarks.offers import make_index, make_offer
from piecework_routing.derivation.derive import derive
from piecework_routing.ranking.estimates import Estimate, penalty, weights_of
from piecework_schemas.errors import NoPlan, PriceAboveCap
from piecework_schemas.requests import Weights

FIELDS = list("abcdefg")
HAVE = frozenset("ab")
PREFERENCES = ["balanced", "speed", "quality", "cost", Weights(speed=1), Weights(cost=2, quality=1)]


def random_catalog(random):
    estimates = {}
    for number in range(10):
        base = random.choice([0, *range(1_000, 30_000, 1_000)])
        offer = make_offer(
            f"seller{number}",
            base,
            id=f"job{number}",
            inputs=tuple(random.sample(FIELDS[:6], random.choice([0, 1, 1, 1, 2]))),
            outputs=tuple(random.sample(FIELDS[1:], random.choice([1, 1, 2, 3]))),
            requires=("ready",) if random.random() < 0.15 else (),
            effects=("ready",) if random.random() < 0.15 else (),
        )
        success = random.uniform(0.6, 1)
        cost, seconds = base + random.randrange(5_000), random.lognormvariate(0, 1)
        estimates[offer] = Estimate(cost, seconds, success, success * random.uniform(0.7, 1))
    return estimates


def critical_path(offers, estimates, want):
    ready = dict.fromkeys(HAVE, 0.0)
    for _ in offers:
        for offer in offers:
            capability, estimate = offer.capability, estimates[offer]
            needs = capability.inputs + capability.requires
            start = max((ready.get(need, inf) for need in needs), default=0.0)
            for item in capability.outputs + capability.effects:
                ready[item] = min(ready.get(item, inf), start + estimate.seconds / estimate.success)
    return max(ready.get(field, inf) for field in want)


def every_workflow(estimates, want, prefer):
    """Each as its base fees, its steps with effects and its penalty."""
    for size in range(1, 7):
        for offers in combinations(estimates, size):
            if not all(
                any(field in offer.capability.outputs for offer in offers) for field in want
            ):
                continue
            if (seconds := critical_path(offers, estimates, want)) < inf:
                cost = sum(estimates[offer].cost / estimates[offer].success for offer in offers)
                quality = prod(estimates[offer].quality for offer in offers)
                yield (
                    sum(offer.capability.price.base for offer in offers),
                    sum(bool(offer.capability.effects) for offer in offers),
                    penalty(weights_of(prefer), cost, seconds, 1, quality),
                )


def check_wiring(derivation):
    for place, step in enumerate(derivation.steps):
        capability = step.offer.capability
        earlier = [derivation.steps[index].offer.capability for index in step.after]
        assert all(index < place for index in step.after)
        assert set(capability.requires) <= {fact for one in earlier for fact in one.effects}
        assert set(step.sources) == set(capability.inputs)
        for field, source in step.sources.items():
            if source is None:
                assert field in HAVE
            else:
                assert source in step.after
                assert field in derivation.steps[source].offer.capability.outputs


@pytest.mark.parametrize("seed", range(150))
def test_derivation_matches_brute_force(seed):
    random = Random(seed)
    estimates = random_catalog(random)
    want = random.sample(FIELDS[2:], random.randint(1, 3))
    prefer, cap = random.choice(PREFERENCES), random.choice([None, None, 20_000, 40_000])
    workflows = list(every_workflow(estimates, want, prefer))
    affordable = [merit for fees, *merit in workflows if cap is None or fees <= cap]
    request = (make_index(estimates), HAVE, frozenset(), want, estimates.get, prefer, cap)

    if not affordable:
        with pytest.raises(PriceAboveCap if workflows else NoPlan):
            derive(*request)
        return
    derivation = derive(*request)

    effects = sum(bool(step.offer.capability.effects) for step in derivation.steps)
    assert [effects, derivation.penalty] == pytest.approx(min(affordable))
    assert derivation.exact
    check_wiring(derivation)
