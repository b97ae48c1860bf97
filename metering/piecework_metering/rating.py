"""Rating: the charge for a given usage, and the usage that a given amount pays for."""

from fractions import Fraction
from math import ceil

from msgspec import Struct

from piecework_schemas import limits
from piecework_schemas.manifests import Capability
from piecework_schemas.money import Money
from piecework_schemas.prices import Charge, Meter, Price

BASIS_POINTS = 10_000


class Usage(Struct, frozen=True, omit_defaults=True):
    """Time by the platform's clock; tool calls and meters by the agent's report."""

    elapsed_ms: int = 0
    tool_calls: int = 0
    meters: dict[str, int] = {}

    def __add__(self, other: "Usage") -> "Usage":
        if self is NO_USAGE:
            return other
        meters = self.meters
        if other.meters:
            meters = meters | {name: n + meters.get(name, 0) for name, n in other.meters.items()}
        return Usage(self.elapsed_ms + other.elapsed_ms, self.tool_calls + other.tool_calls, meters)

    def less(self, used: "Usage") -> "Usage":
        if used is NO_USAGE:
            return self
        return Usage(
            max(0, self.elapsed_ms - used.elapsed_ms),
            max(0, self.tool_calls - used.tool_calls),
            self.meters
            and {name: max(0, n - used.meters.get(name, 0)) for name, n in self.meters.items()},
        )

    def within(self, allowance: "Usage") -> "Usage":
        """The usage capped at `allowance`. Meters that the allowance lacks are dropped."""
        most = allowance.meters
        return Usage(
            min(self.elapsed_ms, allowance.elapsed_ms),
            min(self.tool_calls, allowance.tool_calls),
            most and {name: min(self.meters.get(name, 0), n) for name, n in most.items()},
        )


NO_USAGE = Usage()


def rate(price: Price, usage: Usage) -> Charge:
    """Price one verified attempt. Time is billed by the started second, and meters pro rata."""
    seconds, calls = _beyond_base(price, usage)
    overage = seconds * price.per_second + calls * price.per_tool_call
    if price.meters:
        overage += _metered(price, usage)
    return Charge(price.base, Money(overage), Money(price.base + overage))


def full_allowance(capability: Capability) -> Usage:
    meters = capability.price.meters
    return Usage(
        max(1, round(capability.timeout_seconds * 1000)),
        capability.max_tool_calls,
        {name: meter.cap for name, meter in meters.items()} if meters else {},
    )


def ceiling(capability: Capability) -> Money:
    """The charge at the manifest's time-out and caps."""
    return rate(capability.price, full_allowance(capability)).total


def least_charge(price: Price, usual: Usage = NO_USAGE) -> int:
    """The charge for the `usual` usage, with at least one second and one unit of each meter."""
    if not (price.per_second or price.per_tool_call or price.meters):
        return int(price.base)
    return int(rate(price, _least_usage(price, usual)).total)


def allowance(capability: Capability, share: int, usual: Usage = NO_USAGE) -> Usage:
    """The most that an attempt may use for `share`, which is at least the `least_charge`."""
    return affordable(capability.price, full_allowance(capability), share, usual)


def affordable(price: Price, most: Usage, share: int, usual: Usage = NO_USAGE) -> Usage:
    """As much of `most` as `share` pays for.

    The `usual` usage is paid for first. The time, calls and units beyond it shrink in proportion.
    """
    least = _least_usage(price, usual).within(most)
    floor = rate(price, least).total
    spare, wanted = max(0, share - floor), rate(price, most).total - floor
    if spare >= wanted:
        return most

    def part(low: int, high: int, unit_price: int) -> int:
        return low + (high - low) * spare // wanted if unit_price else high

    calls = part(least.tool_calls, most.tool_calls, price.per_tool_call)
    meters = {
        name: part(least.meters.get(name, 0), most.meters.get(name, 0), meter.price)
        for name, meter in price.meters.items()
    }
    elapsed_ms = most.elapsed_ms
    if price.per_second:
        seconds = (floor + spare - rate(price, Usage(0, calls, meters)).total) // price.per_second
        elapsed_ms = min(elapsed_ms, (price.included_seconds + seconds) * 1000)
    return Usage(elapsed_ms, calls, meters)


def _least_usage(price: Price, usual: Usage) -> Usage:
    return Usage(
        max(1, price.included_seconds * 1000, usual.elapsed_ms),
        max(price.included_tool_calls, usual.tool_calls),
        {
            name: max(1, meter.included, usual.meters.get(name, 0))
            for name, meter in price.meters.items()
        },
    )


def is_rise(old: Price, new: Price) -> bool:
    """Whether any rate is higher, or begins sooner. A higher cap at the same rate is no rise."""
    return (
        new.base > old.base
        or _is_dearer(_time(old), _time(new))
        or _is_dearer(_calls(old), _calls(new))
        or any(_is_dearer(old.meters.get(name), meter) for name, meter in new.meters.items())
    )


def _time(price: Price) -> Meter:
    return Meter(price.per_second, limits.LONG_TIMEOUT_SECONDS, included=price.included_seconds)


def _calls(price: Price) -> Meter:
    return Meter(price.per_tool_call, limits.TOOL_CALLS, included=price.included_tool_calls)


def _is_dearer(old: Meter | None, new: Meter) -> bool:
    if not old or not new.price:
        return bool(new.price)
    return new.price * old.per > old.price * new.per or new.included < old.included


def platform_cut(total: int, take_basis_points: int) -> int:
    """Rounded down, so that the odd micro-unit goes to the seller."""
    return total * take_basis_points // BASIS_POINTS


def cut_given_back(total: int, cut: int, refunded_before: int, amount: int) -> int:
    """The platform's part of a refund. However a total is refunded, the parts add up to its cut."""
    return cut * (refunded_before + amount) // total - cut * refunded_before // total


def _beyond_base(price: Price, usage: Usage) -> tuple[int, int]:
    extra_ms = max(0, usage.elapsed_ms - price.included_seconds * 1000)
    return -(-extra_ms // 1000), max(0, usage.tool_calls - price.included_tool_calls)


def _metered(price: Price, usage: Usage) -> int:
    """The meters' exact sum, rounded up once to a micro-unit."""
    return ceil(
        sum(
            Fraction(max(0, usage.meters.get(name, 0) - meter.included) * meter.price, meter.per)
            for name, meter in price.meters.items()
        )
    )
