"""From a price and what was used to a charge, and from a cap back to what may be used."""

from msgspec import Struct

from piecework_schemas.manifests import Capability
from piecework_schemas.money import Money
from piecework_schemas.prices import Charge, Price

BASIS_POINTS = 10_000


class Usage(Struct, frozen=True):
    """Time by the platform's clock, and tool calls by the agent's report."""

    elapsed_ms: int = 0
    tool_calls: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.elapsed_ms + other.elapsed_ms, self.tool_calls + other.tool_calls)

    def less(self, used: "Usage") -> "Usage":
        return Usage(
            max(0, self.elapsed_ms - used.elapsed_ms), max(0, self.tool_calls - used.tool_calls)
        )

    def within(self, allowance: "Usage") -> "Usage":
        return Usage(
            min(self.elapsed_ms, allowance.elapsed_ms), min(self.tool_calls, allowance.tool_calls)
        )


def rate(price: Price, usage: Usage) -> Charge:
    """Price one verified attempt. Overage time is billed by the started second."""
    seconds, calls = _beyond_base(price, usage)
    overage = seconds * price.per_second + calls * price.per_tool_call
    return Charge(price.base, Money(overage), Money(price.base + overage))


def full_allowance(capability: Capability) -> Usage:
    return Usage(max(1, round(capability.timeout_seconds * 1000)), capability.max_tool_calls)


def ceiling(capability: Capability) -> Money:
    """The charge at the manifest's time-out and caps."""
    return rate(capability.price, full_allowance(capability)).total


def least_charge(price: Price) -> int:
    """The base fee, and the first second where the base covers none."""
    return price.base + (0 if price.included_seconds else price.per_second)


def allowance(capability: Capability, share: int) -> Usage:
    """The most that an attempt may use for `share`, which is at least the `least_charge`.

    A share below the ceiling shrinks extra time and extra calls in the same proportion.
    """
    price, full = capability.price, full_allowance(capability)
    seconds, calls = _beyond_base(price, full)
    overage = seconds * price.per_second + calls * price.per_tool_call
    spare = share - price.base
    if spare >= overage:
        return full
    if price.per_tool_call:
        first_second = least_charge(price) - price.base
        calls = min(calls * spare // overage, (spare - first_second) // price.per_tool_call)
    if price.per_second:
        seconds = (spare - calls * price.per_tool_call) // price.per_second
    shrunk = Usage((price.included_seconds + seconds) * 1000, price.included_tool_calls + calls)
    return shrunk.within(full)


def platform_cut(total: int, take_basis_points: int) -> int:
    """Rounded down, so that the odd micro-unit goes to the developer."""
    return total * take_basis_points // BASIS_POINTS


def _beyond_base(price: Price, usage: Usage) -> tuple[int, int]:
    extra_ms = max(0, usage.elapsed_ms - price.included_seconds * 1000)
    return -(-extra_ms // 1000), max(0, usage.tool_calls - price.included_tool_calls)
