"""What the run's agents charge, in micro-units. The checker prices every step from this."""

from typing import NamedTuple

from piecework_schemas.money import Money

STEADY, SPARE, ROGUE, GIVER, RELEASER = "steady", "spare", "rogue", "giver", "releaser"
#: Each seller has one listing, named `agent`.
BASES = {STEADY: 2_000, SPARE: 3_001, ROGUE: 333, GIVER: 1_500, RELEASER: 777}
INCLUDED_SECONDS, PER_SECOND = 1, 13
INCLUDED_TOOL_CALLS, PER_TOOL_CALL = 2, 7
TAKE_PERCENT = 15
#: What the giver gives each customer.
FREE_CALLS = 5
#: What the tasks with any one label may cost.
LABEL_BUDGET = 15_000
#: The releaser's, oldest first. The broken one fails every step.
BROKEN_VERSION, SOUND_VERSIONS = "1.0.0", ("1.1.0", "1.2.0")


class PlanTerms(NamedTuple):
    price: int
    included_calls: int


PLAN = PlanTerms(250_001, 40)


def price_of(seller: str) -> dict[str, object]:
    return {
        "base": str(Money(BASES[seller])),
        "included_seconds": INCLUDED_SECONDS,
        "per_second": str(Money(PER_SECOND)),
        "included_tool_calls": INCLUDED_TOOL_CALLS,
        "per_tool_call": str(Money(PER_TOOL_CALL)),
    }
