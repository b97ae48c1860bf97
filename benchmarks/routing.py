"""How well and how quickly the router chooses: `python -m benchmarks.routing [--tuning]`."""

import argparse
import gc
from collections.abc import Callable, Sequence
from random import Random
from statistics import fmean, median
from time import process_time
from typing import get_args

from benchmarks import market_changes
from benchmarks.markets import Agent, Market, all_free
from benchmarks.offers import make_index, make_offer
from piecework_routing.offers import OfferIndex
from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_schemas.requests import Preset

#: The router's constants were chosen on the first. The docs report the second.
TUNING_SEEDS, REPORTING_SEEDS = range(100), range(1_000, 1_040)
TASKS = 2_000
PRESETS: tuple[Preset, ...] = get_args(Preset)


def cheapest_first(market: Market) -> Agent:
    return min(market.agents, key=lambda agent: agent.offer.capability.price.base)


def lowest_latency(market: Market) -> Agent:
    """It is told the true latencies, which flatters it."""
    return min(market.agents, key=lambda agent: agent.median_seconds)


def inverse_square_of_price(market: Market) -> Agent:
    weights = [agent.offer.capability.price.base**-2 for agent in market.agents]
    return market.random.choices(market.agents, weights)[0]


def distance_closed(market: Market, chosen: list[Agent]) -> float:
    """By mean true penalty: 0 for random choice, and 1 for always choosing the best."""
    truth = {agent: agent.penalty(market.prefer) for agent in market.agents}
    at_random = fmean(truth.values())
    return (at_random - fmean(map(truth.__getitem__, chosen))) / (at_random - min(truth.values()))


def report_choice(seeds: range) -> None:
    print(f"Distance closed from random choice to the oracle over {TASKS:,} tasks: mean (worst)")
    _row("", PRESETS)
    for customers in (30, 1):
        markets = [[Market(seed, p, customers=customers) for seed in seeds] for p in PRESETS]
        _row(f"router, {customers} customers", [_closed(row, None) for row in markets])
        shares = [fmean(fmean(m.trials[TASKS // 2 :]) for m in row) for row in markets]
        _row("  trials in the second half", [f"{share:.1%}" for share in shares])
    for rule in (cheapest_first, lowest_latency, inverse_square_of_price):
        cells = [_closed([Market(seed, p) for seed in seeds], rule) for p in PRESETS]
        _row(rule.__name__.replace("_", " "), cells)


def _closed(markets: list[Market], rule: Callable[[Market], Agent] | None) -> str:
    return _percent([distance_closed(market, market.run(TASKS, rule)) for market in markets])


def report_changes(seeds: range) -> None:
    print("\nTraffic lost after 30 tasks: mean (worst). Tasks until it leads: median (worst)")
    _row("", PRESETS)
    for fault in get_args(market_changes.Fault):
        # Under the other two, an agent that has only slowed down should keep its traffic.
        presets = PRESETS[:2] if fault == "ten times slower" else PRESETS
        runs = [
            [market_changes.turn_bad(Market(seed, p), fault) for seed in seeds] for p in presets
        ]
        _row(f"{fault}: traffic lost", [_percent([lost for lost, _ in row]) for row in runs])
        _row("  fixed: leads again", [_spread([back for _, back in row]) for row in runs])
    led = [[market_changes.newcomer(Market(seed, p)) for seed in seeds] for p in PRESETS]
    _row("a better newcomer leads", [_spread(row) for row in led])


def report_cheats(seeds: range) -> None:
    print("\nMarkets in which a cheat ends behind its honest twin (its share of late traffic)")
    _row("", PRESETS)
    for how in get_args(market_changes.Cheat):
        runs = [[market_changes.cheat(Market(seed, p), how) for seed in seeds] for p in PRESETS]
        behind = [sum(lost for lost, _ in row) for row in runs]
        shares = [fmean(share for _, share in row) for row in runs]
        _row(how, [f"{n}/{len(seeds)} ({s:.0%})" for n, s in zip(behind, shares, strict=True)])


def report_speed(seeds: range) -> None:
    print("\nCPU time in µs, the median of 9 interleaved rounds")
    _row("", ["decision", "observation", "publishing"])
    cases = [(1, 200), (3, 200), (20, 200), (20, 100_000)]
    benches = [_Bench(seeds[0], rivals, listings) for rivals, listings in cases]
    gc.collect()
    rounds = [[bench.measure() for bench in benches] for _ in range(9)]
    for (rivals, listings), times in zip(cases, zip(*rounds, strict=True), strict=True):
        cells = [f"{median(column) * 1e6:.1f}" for column in zip(*times, strict=True)]
        _row(f"{rivals} of {listings:,} listings", cells)


class _Bench:
    """A settled market within a catalog of other capabilities."""

    _CALLS = 1_000

    def __init__(self, seed: int, rivals: int, listings: int) -> None:
        self._market = Market(seed, "balanced", agents=rivals)
        for agent in self._market.agents:
            agent.success = 1.0  # A sole rival must not be cooling down while it is timed.
        self._market.run(500)
        self._index = _catalog(listings - rivals)
        for agent in self._market.agents:
            self._index.put(agent.offer.listing_id, [agent.offer])

    def measure(self) -> tuple[float, float, float]:
        """Each decision follows an observation of the best agent, as it does in service."""
        market, index, random = self._market, self._index, Random(0)
        customers = [f"customer{random.randrange(30)}" for _ in range(self._CALLS)]
        best, now, router = market.best, market.now, market.router
        calls = [
            (RoutingConstraints(customer_id=one), best.attempt(one, now, random))
            for one in customers
        ]
        started = process_time()
        for _, seen in calls:
            router.profiles.observe(seen)
        observed = process_time()
        for constraints, seen in calls:
            router.profiles.observe(seen)
            router.rank(index.offers(seen.capability_id), constraints, all_free, now)
        decided = process_time()
        for _ in calls:
            index.put(best.offer.listing_id, [best.offer])
        observing = observed - started
        times = decided - observed - observing, observing, process_time() - decided
        return times[0] / self._CALLS, times[1] / self._CALLS, times[2] / self._CALLS


def _catalog(listings: int) -> OfferIndex:
    return make_index(make_offer(f"other{n}", id=f"job{n // 20}") for n in range(listings))


def _percent(shares: list[float]) -> str:
    return f"{fmean(shares):.1%} ({min(shares):.0%})"


def _spread(values: list[float]) -> str:
    return f"{median(values):.0f} ({max(values):.0f})"


def _row(label: str, cells: Sequence[str]) -> None:
    print(f"{label:<32}" + "".join(f"{cell:>16}" for cell in cells), flush=True)


def main() -> None:
    reports = {
        "choice": report_choice,
        "changes": report_changes,
        "cheats": report_cheats,
        "speed": report_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="use the tuning seeds")
    parser.add_argument("--only", choices=reports, help="print one table")
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else reports:
        reports[name](TUNING_SEEDS if arguments.tuning else REPORTING_SEEDS)


if __name__ == "__main__":
    main()
