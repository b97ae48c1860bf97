"""Paid calls at a marketplace with a long past and a large catalog, beside an empty one.

Usage: python -m benchmarks.full_market [TASKS] [LISTINGS]
"""

import sys
import time
from random import Random

import httpx
import uvloop
from msgspec.structs import replace

from benchmarks import gauges, history, rig, search, targets
from benchmarks.agent import agent
from piecework import Client

_ROUNDS = 15
_ROUND_SECONDS = 3
_LEAST_SHARE = 0.8
_INDEX_SECONDS = 900
#: The capability that is called has as many listings as any other at full size.
_RIVALS = search.LISTINGS // search.CAPABILITIES - 1


class Stocking:
    def __init__(self, listings: int) -> None:
        self.ended_at = 0.0
        self._listings = listings

    def __call__(self, database_url: str) -> None:
        uvloop.run(search.stock(database_url, search.Language(Random(1)), self._listings))
        self.ended_at = time.perf_counter()


def _time_start(market: rig.Served, stopped_at: float) -> None:
    """The first search waits for the word index, which is built beside other work."""
    print(f"Restarted, with an agent on sale, in {time.perf_counter() - stopped_at:.1f} s")
    with httpx.Client(timeout=_INDEX_SECONDS, trust_env=False) as http:
        found = http.get(f"{market.url}/v1/search", params={"account": "seller0"})
    if not found.raise_for_status().json()["items"]:
        raise SystemExit("The search did not find the stocked listings.")
    seconds, cpu = time.perf_counter() - stopped_at, gauges.cpu_seconds(market.server_pid)
    print(f"Searchable after {seconds:.1f} s, and {cpu:.1f} s of the server's CPU")


def _add_rivals(market: rig.Served) -> None:
    """None has an instance, so the router weighs each for every call, and the same agent works."""
    with Client(market.url, market.operator.create_account("rival").api_key) as rival:
        for number in range(_RIVALS):
            rival.publish(replace(agent.manifest(), name=f"rival-{number}"))


def _compare(empty: targets.Target, full: targets.Target) -> None:
    """A slow round counts too, as a rare long pause would hide from the median."""
    for server in (empty, full):
        server.run(_ROUND_SECONDS)
    rounds = targets.interleaved([empty, full], _ROUNDS, _ROUND_SECONDS)
    share = targets.median_ratio(rounds[full.name], rounds[empty.name], "per_second")
    totals = {name: sum(each.per_second for each in its) for name, its in rounds.items()}
    overall = totals[full.name] / totals[empty.name]
    print(
        f"Full reaches {share:.1%} of empty in the median round, and {overall:.1%} in all."
        f" At least {_LEAST_SHARE:.0%}: {targets.verdict(min(share, overall) >= _LEAST_SHARE)}"
    )
    for server in (empty, full):
        print(f"{server.name}: the server has {gauges.resident_mib(server.pid):,.0f} MiB")


def main(tasks: int = 1_000_000, listings: int = search.LISTINGS) -> None:
    stocking = Stocking(listings)
    with rig.served(stocking, PIECEWORK_SECRET_KEY=search.SECRET_KEY) as full:
        _time_start(full, stocking.ended_at)
        _add_rivals(full)
        past_fees = uvloop.run(history.write(full, tasks * history.ENTRIES_PER_TASK))
        with rig.served() as empty:
            at_empty, at_full = targets.paying(empty, "Empty"), targets.paying(full, "Full")
            print(f"\nNone, and {tasks:,} past tasks with {listings:,} listings")
            _compare(at_empty, at_full)
            empty.require_paid(at_empty.answers)
        full.require_paid(at_full.answers, past_fees)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
