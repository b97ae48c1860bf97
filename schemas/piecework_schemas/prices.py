"""What a capability costs, and what a step was charged."""

from typing import Annotated

from msgspec import Meta, Struct

from piecework_schemas import limits
from piecework_schemas.money import ZERO, Money, require_payable

ToolCalls = Annotated[int, Meta(ge=0, le=limits.TOOL_CALLS)]


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """A base fee that covers some time and some tool calls, and the rates beyond them."""

    base: Money
    included_seconds: Annotated[int, Meta(ge=0, le=limits.TIMEOUT_SECONDS)] = 30
    included_tool_calls: ToolCalls = 10
    per_second: Money = ZERO
    per_tool_call: Money = ZERO

    def __post_init__(self) -> None:
        require_payable("base", self.base)
        require_payable("per_second", self.per_second)
        require_payable("per_tool_call", self.per_tool_call)


class Charge(Struct, frozen=True):
    """What one step cost."""

    base: Money = ZERO
    overage: Money = ZERO
    total: Money = ZERO


FREE = Charge()
