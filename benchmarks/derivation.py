"""How long derivation takes over 10,000 capabilities: `python -m benchmarks.derivation`."""

import gc
from collections.abc import Callable, Iterator
from functools import partial
from random import Random
from statistics import fmean, median
from time import process_time

from benchmarks.offers import make_index, make_offer
from benchmarks.routing import PRESETS
from piecework_routing.derivation.derive import Derivation, derive
from piecework_routing.offers import Offer, OfferIndex
from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_routing.ranking.router import Router
from piecework_routing.reputation.observations import Observation
from piecework_routing.reputation.profiles import Profiles
from piecework_schemas.errors import NoPlan, PriceAboveCap

CAPABILITIES = 10_000
REQUESTS = 40

#: A capability's inputs and outputs.
Signature = tuple[list[str], list[str]]
#: What a customer has, and what they want.
Request = tuple[list[str], list[str]]
#: A catalog, and a source of requests to it.
Shape = tuple[Iterator[Signature], Callable[[], Request]]


def domains(random: Random) -> Shape:
    """200 trades of 50 capabilities each, over 20 fields of their own."""

    def signature(number: int) -> Signature:
        fields, top = [f"trade{number // 50}_{n}" for n in range(20)], 2 + number % 18
        return random.sample(fields[:top], random.randint(1, 2)), [fields[top]]

    def request() -> Request:
        trade = f"trade{random.randrange(200)}"
        return [f"{trade}_0", f"{trade}_1"], [f"{trade}_18", f"{trade}_19"]

    return map(signature, range(CAPABILITIES)), request


def layers(random: Random) -> Shape:
    """Ten layers of 100 fields, each made from one or two of the layer below."""

    def layer(depth: int) -> list[str]:
        return [f"layer{depth}_{n}" for n in range(100)]

    def signature(number: int) -> Signature:
        depth = number % 10
        inputs = random.sample(layer(depth), random.choice([1, 1, 2]))
        return inputs, [random.choice(layer(depth + 1))]

    return map(signature, range(CAPABILITIES)), lambda: (layer(0)[:20], random.sample(layer(10), 2))


def tangle(random: Random, size: int) -> Shape:
    """Any field to any other, cycles and all."""
    fields = [f"field{n}" for n in range(size)]

    def signature(_: int) -> Signature:
        return random.sample(fields, random.randint(1, 2)), random.sample(
            fields, random.randint(1, 2)
        )

    return map(signature, range(CAPABILITIES)), lambda: (fields[:5], random.sample(fields[5:], 3))


def stock(signatures: Iterator[Signature], random: Random) -> tuple[OfferIndex, Profiles]:
    """A catalog in which every offer has a short record."""
    offers, profiles = [], Profiles()
    for number, (inputs, outputs) in enumerate(signatures):
        base = round(10_000 * random.lognormvariate(0, 0.8))
        offer = make_offer(
            f"seller{number}", base, id=f"job{number}", inputs=tuple(inputs), outputs=tuple(outputs)
        )
        offers.append(offer)
        for _ in range(3):
            profiles.observe(_outcome(offer, random))
    return make_index(offers), profiles


def _outcome(offer: Offer, random: Random) -> Observation:
    return Observation(
        listing_id=offer.listing_id,
        capability_id=offer.capability.id,
        version_id=offer.version_id,
        customer_id="earlier",
        verified=random.random() < 0.9,
        seconds=random.lognormvariate(0, 1),
        charged=offer.ceiling,
        ceiling=offer.ceiling,
        base=offer.ceiling,
        at=0,
    )


def timed(
    index: OfferIndex, profiles: Profiles, request: Request, number: int, cap: int | None = None
) -> tuple[float, Derivation | None]:
    """With a new router each time, so that no estimate comes from a cache."""
    constraints = RoutingConstraints(customer_id="customer", prefer=PRESETS[number % len(PRESETS)])
    estimate = partial(Router(profiles, Random(0)).usable, constraints=constraints, now=1)
    started = process_time()
    try:
        found = derive(
            index, frozenset(request[0]), frozenset(), request[1], estimate, constraints.prefer, cap
        )
    except (NoPlan, PriceAboveCap):
        found = None
    return (process_time() - started) * 1000, found


def main() -> None:
    shapes: dict[str, Callable[[Random], Shape]] = {
        "200 separate trades": domains,
        "10 layers": layers,
        "tangle of 80 fields": partial(tangle, size=80),
        "tangle of 2,000 fields": partial(tangle, size=2_000),
    }
    print(f"CPU ms for {REQUESTS} requests over {CAPABILITIES:,} capabilities")
    print("A refusal is of a cap of 0, which no workflow meets.")
    print(f"{'':<24}{'median':>8}{'worst':>8}{'found':>8}{'steps':>8}{'exact':>8}{'refusal':>9}")
    for name, shape in shapes.items():
        random = Random(name)
        signatures, request = shape(random)
        index, profiles = stock(signatures, random)
        # A full collection of the catalog's objects is no part of one derivation.
        gc.freeze()
        runs = [timed(index, profiles, request(), number) for number in range(REQUESTS)]
        times, found = [ms for ms, _ in runs], [one for _, one in runs if one]
        refusal = median(timed(index, profiles, request(), n, cap=0)[0] for n in range(4))
        print(
            f"{name:<24}{median(times):>8.1f}{max(times):>8.1f}{len(found):>8}"
            f"{fmean(len(one.steps) for one in found):>8.1f}"
            f"{sum(one.exact for one in found):>8}{refusal:>9.1f}"
        )


if __name__ == "__main__":
    main()
