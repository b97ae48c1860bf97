"""The units that a mapping converts between, each defined exactly."""

from fractions import Fraction
from functools import cache
from typing import NamedTuple

from piecework_schemas.errors import did_you_mean, quoted

#: Each unit's size in its dimension's base unit. Its spellings are separated by spaces.
_SIZES = {
    "mass": {
        "mg milligrams": "0.001",
        "g grams": "1",
        "kg kilograms": "1000",
        "t tonnes": "1000000",
        "oz ounces": "28.349523125",
        "lb pounds": "453.59237",
    },
    "length": {
        "mm millimetres millimeters": "0.001",
        "cm centimetres centimeters": "0.01",
        "m metres meters": "1",
        "km kilometres kilometers": "1000",
        "in inches": "0.0254",
        "ft feet": "0.3048",
        "yd yards": "0.9144",
        "mi miles": "1609.344",
    },
    "time": {
        "ns nanoseconds": "1e-9",
        "us microseconds": "1e-6",
        "ms milliseconds": "0.001",
        "s seconds": "1",
        "min minutes": "60",
        "h hours": "3600",
        "d days": "86400",
        "wk weeks": "604800",
    },
    "data size": {
        "bit bits": "1/8",
        "byte bytes": "1",
        "kb": "1e3",
        "mb": "1e6",
        "gb": "1e9",
        "tb": "1e12",
        "kib": "1024",
        "mib": "1048576",
        "gib": "1073741824",
        "tib": "1099511627776",
    },
    "proportion": {"ratio": "1", "percent": "0.01"},
    "temperature": {"kelvin k": "1", "celsius c": "1", "fahrenheit f": "5/9"},
}
#: How many of its own degrees a scale's zero is above absolute zero.
_ZEROS = {"celsius c": "273.15", "fahrenheit f": "459.67"}


class _Unit(NamedTuple):
    dimension: str
    size: Fraction
    zero: Fraction


class Scale(NamedTuple):
    """Turns an amount in one unit into the same amount in another."""

    factor: Fraction
    offset: Fraction

    def apply(self, amount: Fraction) -> Fraction:
        return amount * self.factor + self.offset


def scale_between(source: str, target: str) -> Scale:
    """Raises ValueError where a unit is unknown, or the two measure different things."""
    start, end = _unit(source), _unit(target)
    if start.dimension != end.dimension:
        raise ValueError(
            f"{quoted(source)} measures {start.dimension}, "
            f"but {quoted(target)} measures {end.dimension}"
        )
    factor = start.size / end.size
    return Scale(factor, start.zero * factor - end.zero)


def _unit(name: str) -> _Unit:
    if name not in _units():
        raise ValueError(
            f"{quoted(name)} is not a unit that can be converted.{did_you_mean(name, _units())}"
        )
    return _units()[name]


@cache
def _units() -> dict[str, _Unit]:
    return {
        name: _Unit(dimension, Fraction(size), Fraction(_ZEROS.get(spellings, 0)))
        for dimension, sizes in _SIZES.items()
        for spellings, size in sizes.items()
        for name in spellings.split()
    }
