"""Noticing that the loop is getting nowhere."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from piecework.kit.observations import Call, Observation

SAME_CALLS = 3
IDLE_ROUNDS = 3


class Stalled(Exception):
    """The loop must stop, and a person take over. Its text says why, and the customer sees it."""


class Progress:
    """Progress is a call that succeeds with something not seen before in this run."""

    def __init__(self) -> None:
        self._calls: Counter[bytes] = Counter()
        self._seen: set[bytes] = set()
        self._idle_rounds = 0

    def before(self, call: Call) -> None:
        self._calls[key := canonical(call)] += 1
        if self._calls[key] > SAME_CALLS:
            raise Stalled(
                f"it called {call.tool} more than {SAME_CALLS} times with the same arguments"
            )

    def after_round(self, observations: Sequence[Observation]) -> None:
        found = {
            canonical([each.call, each.result.data]) for each in observations if each.result.ok
        }
        self._idle_rounds = 0 if found - self._seen else self._idle_rounds + 1
        self._seen |= found
        if self._idle_rounds == IDLE_ROUNDS:
            raise Stalled(f"it made no progress in {IDLE_ROUNDS} rounds")


def canonical(value: object) -> bytes:
    return msgspec.json.encode(value, order="deterministic")
