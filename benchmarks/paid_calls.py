"""Paid calls beside the LiteLLM proxy, a DBOS workflow and a bare echo; and time along a chain.

Usage: python -m benchmarks.paid_calls [SECONDS_A_ROUND] [--without-peers]
"""

import json
import sys
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from benchmarks import load, rig, targets
from benchmarks.peers import dbos_workflow, litellm_proxy
from benchmarks.targets import CALL, CONNECTIONS, TEXT, Round, Target

_ROUNDS = 9
_ROUNDS_ALONE = 5
_PAID = "Piecework"
#: The least that the paid call's rate may be, as a multiple of each other's.
_LEAST_RATES = {"LiteLLM": 15, "DBOS": 15, "Echo": 0.25}
#: The most that its median at one connection may be, likewise.
_MOST_LATENCIES = {"LiteLLM": 0.25}
_CHAIN_STEPS = 10
_CHAIN = json.dumps(
    {
        "input": {"text": TEXT},
        "workflow": [
            {"id": f"s{n}", "capability": "text.extend", "depends_on": [f"s{n - 1}"] if n else []}
            for n in range(_CHAIN_STEPS)
        ],
    }
).encode()


@contextmanager
def _echo() -> Iterator[Target]:
    port = rig.free_port()
    with rig.running([sys.executable, "-m", "benchmarks.echo", str(port)]) as server:
        rig.wait_until(lambda: rig.answers(f"http://127.0.0.1:{port}/"), server)
        yield Target("Echo", port, server.pid, [load.post(CALL, "none")], TEXT.encode())


def _compare_rates(servers: Sequence[Target], seconds: float) -> None:
    print(f"\n{CONNECTIONS} connections, one wallet, after a round of warming up")
    for server in servers:
        server.run(seconds)
    rounds = targets.interleaved(servers, _ROUNDS, seconds)
    for name, ratio in _ratios(rounds, "per_second", _LEAST_RATES):
        aim = _LEAST_RATES[name]
        print(f"Rate against {name}: {ratio:.3g} times. At least {aim}:", end=" ")
        print(targets.verdict(ratio >= aim))


def _compare_latencies(servers: Sequence[Target], seconds: float) -> None:
    print("\nOne connection")
    rounds = targets.interleaved(servers, _ROUNDS_ALONE, seconds, connections=1)
    for name, ratio in _ratios(rounds, "median_ms", _MOST_LATENCIES):
        aim = _MOST_LATENCIES[name]
        print(f"Median latency against {name}: {ratio:.3g} times. At most {aim}:", end=" ")
        print(targets.verdict(ratio <= aim))


def _ratios(
    rounds: dict[str, list[Round]], figure: str, aims: dict[str, float]
) -> list[tuple[str, float]]:
    compared = (name for name in aims if name in rounds)
    return [(name, targets.median_ratio(rounds[_PAID], rounds[name], figure)) for name in compared]


def _time_chain(chain: Target, seconds: float) -> None:
    step_ms = chain.run(seconds, connections=1).median_ms / _CHAIN_STEPS
    print(f"\nA chain of {_CHAIN_STEPS} steps: median {step_ms:.2f} ms a step, with the agent's")


def main(seconds: float, *, with_peers: bool) -> None:
    with ExitStack() as stack:
        echo, peers = stack.enter_context(_echo()), []
        if with_peers:
            peers.append(stack.enter_context(litellm_proxy.serving(upstream_port=echo.port)))
            peers.append(stack.enter_context(dbos_workflow.serving()))
        market = stack.enter_context(rig.marketplace())
        paid = targets.paying(market, _PAID)
        extended = b'{"text":"%s"}' % (TEXT + "." * _CHAIN_STEPS).encode()
        chain = targets.paying(market, "Chain", _CHAIN, extended)
        _compare_rates([echo, paid, *peers], seconds)
        _compare_latencies([echo, paid, *peers], seconds / 2)
        _time_chain(chain, seconds)
        market.require_paid(paid.answers + chain.answers * _CHAIN_STEPS)


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=3)
    parser.add_argument("--without-peers", action="store_true", help="beside the echo alone")
    asked = parser.parse_args()
    main(asked.seconds, with_peers=not asked.without_peers)
