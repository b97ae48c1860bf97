"""A server that rounds of load are aimed at: what it is asked, and what it must answer."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

import uvloop

from benchmarks import gauges, load
from benchmarks.rig import Rig

CONNECTIONS = 64
TEXT = "one two three"
CALL = json.dumps({"capability": "text.count_words", "input": {"text": TEXT}}).encode()
#: One key may send 1,000 requests a second by default.
KEYS = 8


@dataclass(frozen=True)
class Round(load.Measured):
    #: Of the server's own process, for each answer.
    cpu_ms: float


@dataclass
class Target:
    name: str
    port: int
    pid: int
    #: The connections take these in turn.
    requests: Sequence[bytes]
    expected: bytes
    status: int = 201
    answers: int = field(default=0, init=False)

    def run(self, seconds: float, connections: int = CONNECTIONS) -> Round:
        requests = [self.requests[n % len(self.requests)] for n in range(connections)]
        before = gauges.cpu_seconds(self.pid)
        found = uvloop.run(load.measure(self.port, requests, seconds, self.expected, self.status))
        cpu_ms = (gauges.cpu_seconds(self.pid) - before) * 1000 / found.answers
        self.answers += found.answers
        return Round(**vars(found), cpu_ms=cpu_ms)


def paying(
    market: Rig, name: str, body: bytes = CALL, output: bytes = b'{"word_count":3}'
) -> Target:
    requests = [load.post(body, key) for key in market.customer_keys(KEYS)]
    expected = b'"status":"completed","output":' + output
    return Target(name, market.port, market.server_pid, requests, expected)


def median_ratio(these: Sequence[float], those: Sequence[float]) -> float:
    """Each round is held against its neighbour in time, as a machine's speed drifts."""
    return statistics.median(this / that for this, that in zip(these, those, strict=True))


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
