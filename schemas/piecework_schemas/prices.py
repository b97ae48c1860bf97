"""What a capability costs, and what a step was charged."""

from typing import Annotated

from msgspec import Meta, Struct, field

from piecework_schemas import limits
from piecework_schemas.money import ZERO, Money, require_payable

ToolCalls = Annotated[int, Meta(ge=0, le=limits.TOOL_CALLS)]


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """A base fee that covers some time and some tool calls, and the rates beyond them."""

    base: Money
    included_seconds: Annotated[int, Meta(ge=0, le=limits.TIMEOUT_SECONDS)] = 30
    included_tool_calls: ToolCalls = 10
    # msgspec cannot put a default of a custom type in a JSON Schema, so these have factories.
    per_second: Money = field(default_factory=Money)
    per_tool_call: Money = field(default_factory=Money)

    def __post_init__(self) -> None:
        require_payable("base", self.base)
        require_payable("per_second", self.per_second)
        require_payable("per_tool_call", self.per_tool_call)


class Charge(Struct, frozen=True):
    """What one step cost."""

    base: Money
    overage: Money
    total: Money


FREE = Charge(ZERO, ZERO, ZERO)
