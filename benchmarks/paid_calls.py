"""Paid calls beside TensorZero, LiteLLM, a DBOS workflow and a bare echo; and time along a chain.

Usage: python -m benchmarks.paid_calls [SECONDS_A_ROUND] [--peers [NAME...]]
"""

import json
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

from benchmarks import load, rig, targets, upstream
from benchmarks.peers import dbos_workflow, litellm_proxy, tensorzero_gateway
from benchmarks.targets import CALL, CONNECTIONS, TEXT, Round, Target

_ROUNDS = 7
_ROUNDS_ALONE = 5
_PAID = "Piecework"
_OVER_HTTP = "HTTP agent"
#: The least that a paid call's rate may be, as a multiple of another's.
_LEAST_RATES = {
    (_PAID, "LiteLLM"): 15,
    (_PAID, "DBOS"): 15,
    (_PAID, "Echo"): 0.4,
    (_OVER_HTTP, "TensorZero"): 0.35,
}
#: The most that its median at one connection may be, likewise.
_MOST_LATENCIES = {(_PAID, "LiteLLM"): 0.25, (_OVER_HTTP, "TensorZero"): 4.0}
_HTTP_CALL = json.dumps({"capability": upstream.capability_of("http"), "input": {"text": TEXT}})
#: Each is given the upstream's port.
_PEERS: dict[str, Callable[[int], AbstractContextManager[Target]]] = {
    "tensorzero": tensorzero_gateway.serving,
    "litellm": litellm_proxy.serving,
    "dbos": lambda _: dbos_workflow.serving(),
}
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
        yield targets.asking("Echo", port, server.pid, [load.post(CALL, "none")], TEXT.encode())


def _compare_rates(servers: Sequence[Target], seconds: float) -> None:
    print(f"\n{CONNECTIONS} connections, one wallet, after a round of warming up")
    for server in servers:
        server.run(seconds)
    rounds = targets.interleaved(servers, _ROUNDS, seconds)
    for pair, ratio, aim in _ratios(rounds, "per_second", _LEAST_RATES):
        print(f"Rate, {pair}: {ratio:.3g} times. At least {aim}: {targets.verdict(ratio >= aim)}")


def _compare_latencies(servers: Sequence[Target], seconds: float) -> None:
    print("\nOne connection")
    rounds = targets.interleaved(servers, _ROUNDS_ALONE, seconds, connections=1)
    for pair, ratio, aim in _ratios(rounds, "median_ms", _MOST_LATENCIES):
        print(f"Median, {pair}: {ratio:.3g} times. At most {aim}: {targets.verdict(ratio <= aim)}")


def _ratios(
    rounds: dict[str, list[Round]], figure: str, aims: dict[tuple[str, str], float]
) -> Iterator[tuple[str, float, float]]:
    for (ours, theirs), aim in aims.items():
        if theirs in rounds:
            ratio = targets.median_ratio(rounds[ours], rounds[theirs], figure)
            yield f"{ours} against {theirs}", ratio, aim


def _time_chain(chain: Target, seconds: float) -> None:
    step_ms = chain.run(seconds, connections=1).median_ms / _CHAIN_STEPS
    print(f"\nA chain of {_CHAIN_STEPS} steps: median {step_ms:.2f} ms a step, with the agent's")


def main(seconds: float, peer_names: Sequence[str]) -> None:
    with ExitStack() as stack:
        echo, port = stack.enter_context(_echo()), stack.enter_context(upstream.serving())
        peers = [stack.enter_context(_PEERS[name](port)) for name in peer_names]
        market = stack.enter_context(rig.marketplace(**upstream.SETTINGS))
        upstream.publish(market, port)
        paid = targets.paying(market, _PAID)
        over_http = targets.paying(market, _OVER_HTTP, _HTTP_CALL.encode(), _extended(1))
        chain = targets.paying(market, "Chain", _CHAIN, _extended(_CHAIN_STEPS))
        _compare_rates([echo, paid, over_http, *peers], seconds)
        _compare_latencies([echo, paid, over_http, *peers], seconds / 2)
        _time_chain(chain, seconds)
        market.require_paid(paid.answers + over_http.answers + chain.answers * _CHAIN_STEPS)


def _extended(steps: int) -> bytes:
    return b'{"text":"%s"}' % (TEXT + "." * steps).encode()


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, nargs="?", default=2)
    parser.add_argument("--peers", nargs="*", choices=_PEERS, default=list(_PEERS))
    asked = parser.parse_args()
    main(asked.seconds, asked.peers)
