"""Real marketplaces for tests, and the parties and agents that use them."""

from tests.harness.endpoints import Endpoint, failure, never, ok
from tests.harness.markets import FAST_TIMERS, OPERATOR_KEY, Market, Party, capability, manifest
from tests.harness.receipts import attempts, events, problem, statuses
from tests.harness.waiting import eventually

__all__ = [
    "FAST_TIMERS",
    "OPERATOR_KEY",
    "Endpoint",
    "Market",
    "Party",
    "attempts",
    "capability",
    "events",
    "eventually",
    "failure",
    "manifest",
    "never",
    "ok",
    "problem",
    "statuses",
]
