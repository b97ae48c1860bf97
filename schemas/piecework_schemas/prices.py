"""What a capability costs, and what a step was charged."""

from datetime import datetime
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType, field

from piecework_schemas import limits
from piecework_schemas.money import ZERO, Money, require_payable
from piecework_schemas.names import MeterName

ToolCalls = Annotated[int, Meta(ge=0, le=limits.TOOL_CALLS)]


class Meter(Struct, frozen=True, forbid_unknown_fields=True):
    """Something that the agent counts, such as tokens or pages. It is billed pro rata."""

    price: Annotated[Money, Meta(description="For each `per` units.")]
    cap: Annotated[
        int,
        Meta(ge=1, le=limits.METER_UNITS),
        Meta(description="The most that one attempt may count, the `included` units among them."),
    ]
    per: Annotated[
        int,
        Meta(ge=1, le=limits.METER_UNITS),
        Meta(description="The number of units that `price` buys."),
    ] = 1
    included: Annotated[
        int,
        Meta(ge=0, le=limits.METER_UNITS),
        Meta(description="The units that the base fee covers."),
    ] = 0

    def __post_init__(self) -> None:
        require_payable("price", self.price)
        if self.included > self.cap:
            raise ValueError(f"included is {self.included:,}, above the cap of {self.cap:,}")


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """A base fee that covers some time and some tool calls, and the rates beyond them."""

    base: Annotated[Money, Meta(description="For each verified result.")]
    included_seconds: Annotated[
        int,
        Meta(ge=0, le=limits.LONG_TIMEOUT_SECONDS),
        Meta(description="The time that the base fee covers."),
    ] = 30
    included_tool_calls: Annotated[
        ToolCalls, Meta(description="The tool calls that it covers.")
    ] = 10
    # msgspec cannot put a default of a custom type in a JSON Schema, so these have factories.
    per_second: Annotated[
        Money, Meta(description="For each started second beyond the included ones.")
    ] = field(default_factory=Money)
    per_tool_call: Annotated[Money, Meta(description="For each beyond the included ones.")] = field(
        default_factory=Money
    )
    meters: Annotated[
        dict[MeterName, Meter],
        Meta(max_length=limits.METERS_PER_PRICE),
        Meta(description="Other things that are counted and billed, by name."),
    ] = {}

    def __post_init__(self) -> None:
        require_payable("base", self.base)
        require_payable("per_second", self.per_second)
        require_payable("per_tool_call", self.per_tool_call)

    def in_words(self, currency: str = "") -> str:
        parts = [f"{self.base} {currency}".strip()]
        if self.per_second:
            parts.append(f"{self.per_second} a second after {self.included_seconds} s")
        if self.per_tool_call:
            parts.append(f"{self.per_tool_call} a tool call after {self.included_tool_calls}")
        for name, meter in self.meters.items():
            after = f" after {meter.included:,}" if meter.included else ""
            units = f"each of its {name}" if meter.per == 1 else f"every {meter.per:,} {name}"
            parts.append(f"{meter.price} for {units}{after}, up to {meter.cap:,}")
        return " + ".join(parts)


class PriceChange(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The parts of a price to change. The others stay as they are."""

    base: Money | UnsetType = UNSET
    included_seconds: int | UnsetType = UNSET
    included_tool_calls: int | UnsetType = UNSET
    per_second: Money | UnsetType = UNSET
    per_tool_call: Money | UnsetType = UNSET
    meters: Annotated[
        dict[MeterName, Money],
        Meta(max_length=limits.METERS_PER_PRICE),
        Meta(description="By name, the new `price` of meters that it already has."),
    ] = {}


class Charge(Struct, frozen=True):
    """What one step cost."""

    base: Money
    overage: Money
    total: Money


FREE = Charge(ZERO, ZERO, ZERO)


class BilledLimits(Struct, frozen=True):
    """The most time and tool calls that one attempt is billed for."""

    timeout_seconds: int | float
    max_tool_calls: int


class PriceRise(Struct, frozen=True):
    """A capability's new price or limits, at which some call costs more than it did."""

    id: str
    agent: str
    capability: str
    old_price: Price
    new_price: Price
    effective_at: Annotated[
        datetime, Meta(description="Tasks that are accepted before this pay the old price.")
    ]
    old_limits: Annotated[
        BilledLimits | None,
        Meta(description="Null for a rise that was announced before limits were recorded."),
    ] = None
    new_limits: BilledLimits | None = None
    unpinned_only: Annotated[
        bool,
        Meta(
            description="Whether the old price is that of another listing of the seller. A pinned "
            "task pays the new."
        ),
    ] = False
    replaces: Annotated[
        str | None,
        Meta(description="The withdrawn id that had the old price. Only `want` then pays that."),
    ] = None
