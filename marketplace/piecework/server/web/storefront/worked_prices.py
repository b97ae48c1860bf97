"""What a capability's calls would cost, by the code that rates real ones."""

from msgspec import Struct

from piecework_metering.rating import Usage, full_allowance, rate
from piecework_schemas.manifests import Capability
from piecework_schemas.prices import Charge

#: The middle example uses this part of what is allowed beyond the base fee.
_PART = 4


class WorkedPrice(Struct, frozen=True):
    title: str
    usage: Usage
    charge: Charge


def worked_prices(capability: Capability) -> list[WorkedPrice]:
    """From the least charge to the ceiling. There is one only, where every call costs the same."""
    price, full = capability.price, full_allowance(capability)
    units = {name: max(meter.included, 1) for name, meter in price.meters.items()}
    short = Usage(max(price.included_seconds, 1) * 1000, price.included_tool_calls, units).within(
        full
    )
    usages = {
        "A short job": short,
        "A longer job": short + _part_of(full.less(short)),
        "The most it can cost": full,
    }
    worked = [WorkedPrice(title, usage, rate(price, usage)) for title, usage in usages.items()]
    return list({each.charge.total: each for each in worked}.values())


def _part_of(usage: Usage) -> Usage:
    meters = {name: units // _PART for name, units in usage.meters.items()}
    return Usage(usage.elapsed_ms // _PART // 1000 * 1000, usage.tool_calls // _PART, meters)
