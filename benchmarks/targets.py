"""A server that rounds of load are aimed at: what it is asked, and what it must answer."""

import json
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, islice
from operator import attrgetter

import uvloop

from benchmarks import gauges, load
from benchmarks.rig import Rig

CONNECTIONS = 64
TEXT = "one two three"
CALL = json.dumps({"capability": "text.count_words", "input": {"text": TEXT}}).encode()
#: One key may send 1,000 requests a second by default.
KEYS = 8
#: What a server does after its last answer should not fall into another's round.
_REST_SECONDS = 0.2


@dataclass(frozen=True)
class Round(load.Measured):
    #: Of the server's own process, for each answer.
    cpu_ms: float


@dataclass
class Target:
    name: str
    pid: int
    #: The connections take these in turn.
    callers: Sequence[load.Caller]
    #: How many answers one call stands for. A batch of them needs only one connection.
    batch_rows: int = 1
    answers: int = field(default=0, init=False)

    def run(self, seconds: float, connections: int = CONNECTIONS) -> Round:
        rows = self.batch_rows
        callers = list(islice(cycle(self.callers), connections if rows == 1 else 1))
        before = gauges.cpu_seconds(self.pid)
        found = uvloop.run(load.measure(callers, seconds))
        found = replace(found, answers=found.answers * rows, per_second=found.per_second * rows)
        cpu_ms = (gauges.cpu_seconds(self.pid) - before) * 1000 / found.answers
        self.answers += found.answers
        return Round(**vars(found), cpu_ms=cpu_ms)


def asking(
    name: str, port: int, pid: int, requests: Sequence[bytes], expected: bytes, status: int = 201
) -> Target:
    """A target whose calls are one request each."""
    callers = [partial(load.repeating, port, request, status, expected) for request in requests]
    return Target(name, pid, callers)


def paying(
    market: Rig, name: str, body: bytes = CALL, output: bytes = b'{"word_count":3}'
) -> Target:
    requests = [load.post(body, key) for key in market.customer_keys(KEYS)]
    expected = b'"status":"completed","output":' + output
    return asking(name, market.port, market.server_pid, requests, expected)


def interleaved(
    servers: Sequence[Target], count: int, seconds: float, connections: int = CONNECTIONS
) -> dict[str, list[Round]]:
    """Each server's rounds, by its name. The order turns about, so that none always follows one."""
    rounds: dict[str, list[Round]] = {server.name: [] for server in servers}
    for number in range(count):
        for server in reversed(servers) if number % 2 else servers:
            rounds[server.name].append(server.run(seconds, connections))
            time.sleep(_REST_SECONDS)
        rates = (f"{name} {its[-1].per_second:,.0f}/s" for name, its in rounds.items())
        print(*rates, sep=", ", flush=True)
    _tabulate(rounds)
    return rounds


def _tabulate(rounds: dict[str, list[Round]]) -> None:
    headings = ("Calls a second", "Median, ms", "p99, ms", "CPU a call, ms")
    print(f"{'Median round':14}", *(f"{heading:>15}" for heading in headings))
    for name, its in rounds.items():
        figures = (
            statistics.median(map(attrgetter(figure), its))
            for figure in ("per_second", "median_ms", "p99_ms", "cpu_ms")
        )
        print(f"{name:14}", "{:15,.0f} {:15,.2f} {:15,.2f} {:15.2f}".format(*figures))


def median_ratio(these: Sequence[Round], those: Sequence[Round], figure: str) -> float:
    """Each round is held against its neighbour in time, as a machine's speed drifts."""
    of = attrgetter(figure)
    return float(statistics.median(of(a) / of(b) for a, b in zip(these, those, strict=True)))


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
