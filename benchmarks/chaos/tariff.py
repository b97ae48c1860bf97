"""What the run's agents charge, in micro-units. The checker prices every step from this."""

from typing import NamedTuple

from piecework_schemas.money import Money

STEADY, SPARE, ROGUE = "steady", "spare", "rogue"
#: Each seller has one listing, named `agent`.
BASES = {STEADY: 2_000, SPARE: 3_001, ROGUE: 333}
INCLUDED_SECONDS, PER_SECOND = 1, 13
INCLUDED_TOOL_CALLS, PER_TOOL_CALL = 2, 7
TAKE_PERCENT = 15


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
