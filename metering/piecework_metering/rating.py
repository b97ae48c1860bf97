"""From a price and what was used to a charge, and from a cap back to what may be used."""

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
        meters = self.meters
        if other.meters:
            meters = meters | {name: n + meters.get(name, 0) for name, n in other.meters.items()}
        return Usage(self.elapsed_ms + other.elapsed_ms, self.tool_calls + other.tool_calls, meters)

    def less(self, used: "Usage") -> "Usage":
        return Usage(
            max(0, self.elapsed_ms - used.elapsed_ms),
            max(0, self.tool_calls - used.tool_calls),
            self.meters
            and {name: max(0, n - used.meters.get(name, 0)) for name, n in self.meters.items()},
        )

    def within(self, allowance: "Usage") -> "Usage":
        """It has the allowance's meters, and no others."""
        most = allowance.meters
        return Usage(
            min(self.elapsed_ms, allowance.elapsed_ms),
            min(self.tool_calls, allowance.tool_calls),
            most and {name: min(self.meters.get(name, 0), n) for name, n in most.items()},
        )


def rate(price: Price, usage: Usage) -> Charge:
    """Price one verified attempt. Overage time is billed by the started second."""
    seconds, calls = _beyond_base(price, usage)
    overage = seconds * price.per_second + calls * price.per_tool_call
    for name, meter in price.meters.items():
        overage += _blocks(meter, usage.meters.get(name, 0)) * meter.price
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


def least_charge(price: Price) -> int:
    """The base fee, and the first second and first units of a meter where the base covers none."""
    least = price.base + (0 if price.included_seconds else price.per_second)
    for meter in price.meters.values():
        least += 0 if meter.included else meter.price
    return least


def allowance(capability: Capability, share: int) -> Usage:
    """The most that an attempt may use for `share`, which is at least the `least_charge`.

    A share below the ceiling shrinks extra time, calls and units in the same proportion.
    """
    price, full = capability.price, full_allowance(capability)
    least = least_charge(price)
    spare, wanted = share - least, rate(price, full).total - least
    if spare >= wanted:
        return full
    meters = {name: _units(meter, spare, wanted) for name, meter in price.meters.items()}
    seconds, calls = _beyond_base(price, full)
    if price.per_tool_call:
        calls = calls * spare // wanted
    calls += price.included_tool_calls
    if price.per_second:
        seconds = (share - rate(price, Usage(0, calls, meters)).total) // price.per_second
    return Usage((price.included_seconds + seconds) * 1000, calls, meters).within(full)


def is_rise(old: Price, new: Price) -> bool:
    """Whether any rate is higher, or begins sooner. A higher cap at the same rate is no rise."""
    return (
        new.base > old.base
        or _is_dearer(_time(old), _time(new))
        or _is_dearer(_calls(old), _calls(new))
        or any(_is_dearer(old.meters.get(name), meter) for name, meter in new.meters.items())
    )


def _time(price: Price) -> Meter:
    return Meter(price.per_second, limits.TIMEOUT_SECONDS, included=price.included_seconds)


def _calls(price: Price) -> Meter:
    return Meter(price.per_tool_call, limits.TOOL_CALLS, included=price.included_tool_calls)


def _is_dearer(old: Meter | None, new: Meter) -> bool:
    if not old or not new.price:
        return bool(new.price)
    is_dearer_by_the_unit = new.price * old.per > old.price * new.per
    return is_dearer_by_the_unit or new.price > old.price or new.included < old.included


def platform_cut(total: int, take_basis_points: int) -> int:
    """Rounded down, so that the odd micro-unit goes to the seller."""
    return total * take_basis_points // BASIS_POINTS


def cut_given_back(total: int, cut: int, refunded_before: int, amount: int) -> int:
    """The platform's part of a refund. However a total is refunded, the parts add up to its cut."""
    return cut * (refunded_before + amount) // total - cut * refunded_before // total


def _beyond_base(price: Price, usage: Usage) -> tuple[int, int]:
    extra_ms = max(0, usage.elapsed_ms - price.included_seconds * 1000)
    return -(-extra_ms // 1000), max(0, usage.tool_calls - price.included_tool_calls)


def _blocks(meter: Meter, units: int) -> int:
    return -(-max(0, units - meter.included) // meter.per)


def _units(meter: Meter, spare: int, wanted: int) -> int:
    if not meter.price:
        return meter.cap
    first = 0 if meter.included else 1
    blocks = first + (_blocks(meter, meter.cap) - first) * spare // wanted
    return min(meter.cap, meter.included + blocks * meter.per)
