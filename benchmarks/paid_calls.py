"""Paid calls a second over NATS beside a bare Litestar echo, and platform time along a chain.

Usage: python -m benchmarks.paid_calls [SECONDS_A_ROUND]
"""

import json
import statistics
import sys
from urllib.parse import urlsplit

import uvloop

from benchmarks import load, rig
from piecework import Client

_CONNECTIONS = 64
_ROUNDS = 11
#: One key may send 1,000 requests a second by default. All of these draw on one wallet.
_KEYS = 8
_CHAIN_STEPS = 10
_FEE = 1_000
_COMPLETED = b'"status":"completed","output"'

_CALL = json.dumps({"capability": "text.count_words", "input": {"text": "one two three"}}).encode()
_CHAIN = json.dumps(
    {
        "input": {"text": "one two three"},
        "workflow": [
            {"id": f"s{n}", "capability": "text.extend", "depends_on": [f"s{n - 1}"] if n else []}
            for n in range(_CHAIN_STEPS)
        ],
    }
).encode()


class Bench:
    def __init__(self, market: rig.Rig, echo_port: int, seconds: float) -> None:
        self.paid_steps = 0
        self._port = urlsplit(market.url).port or 0
        self._echo_port = echo_port
        self._seconds = seconds
        with Client(market.url, market.customer_key) as customer:
            self._keys = [customer.create_key(f"load {n}").api_key for n in range(_KEYS)]

    def echo(self) -> load.Measured:
        return self._measure(self._echo_port, _CALL, _CONNECTIONS, b"one two three")

    def paid(self, body: bytes, connections: int, steps: int = 1) -> load.Measured:
        measured = self._measure(self._port, body, connections, _COMPLETED)
        self.paid_steps += measured.answers * steps
        return measured

    def _measure(self, port: int, body: bytes, connections: int, expected: bytes) -> load.Measured:
        requests = [load.post(body, self._keys[n % _KEYS]) for n in range(connections)]
        return uvloop.run(load.measure(port, requests, self._seconds, expected))


def _compare(bench: Bench) -> None:
    bench.echo(), bench.paid(_CALL, _CONNECTIONS)
    shares = []
    print(f"{_CONNECTIONS} connections, one wallet, after a round of warming up")
    for _ in range(_ROUNDS):
        echo, paid = bench.echo(), bench.paid(_CALL, _CONNECTIONS)
        shares.append(paid.per_second / echo.per_second)
        print(
            f"  echo {echo.per_second:7,.0f}/s   paid {paid.per_second:6,.0f}/s   {shares[-1]:.1%}"
            f"   median {paid.median_ms:.1f} ms   p99 {paid.p99_ms:.1f} ms"
        )
    print(f"Paid calls reach {statistics.median(shares):.1%} of the echo (median of the rounds)")


def _time_alone(bench: Bench) -> None:
    print(f"One call at one connection: median {bench.paid(_CALL, 1).median_ms:.2f} ms")
    step_ms = bench.paid(_CHAIN, 1, _CHAIN_STEPS).median_ms / _CHAIN_STEPS
    print(f"A chain of {_CHAIN_STEPS} steps: median {step_ms:.2f} ms a step, the agent's included")


def main(seconds: float) -> None:
    echo_port = rig.free_port()
    echo = [sys.executable, "-m", "benchmarks.echo", str(echo_port)]
    with rig.marketplace() as market, rig.running(echo) as echoing:
        rig.wait_until(lambda: rig.answers(f"http://127.0.0.1:{echo_port}/"), echoing)
        bench = Bench(market, echo_port, seconds)
        _compare(bench)
        _time_alone(bench)
        books = market.operator.audit()
    if not books.ok or books.earnings + books.platform != bench.paid_steps * _FEE:
        raise SystemExit(f"The books do not match the {bench.paid_steps:,} answers: {books}")
    print(f"The books balance, and hold exactly the {bench.paid_steps:,} steps that were answered")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 3)
