"""Applies a capability's `mapping`: converts field names, types and units to and from the agent's.

Units are defined exactly, and a conversion that would lose a value's meaning is refused.
"""

import re
from collections.abc import Callable
from decimal import Context, Decimal, Inexact
from fractions import Fraction
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple, cast, get_args

from msgspec import DecodeError, json

from piecework_schemas.errors import did_you_mean, quoted
from piecework_schemas.fields import FieldProposal
from piecework_schemas.manifests import (
    Capability,
    MappingEntry,
    Path,
    SimpleType,
    entry_of,
    path_of,
)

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
_NUMBER = re.compile(r"[+-]?(\d{1,40}(\.\d{0,40})?|\.\d{1,40})([eE][+-]?\d{1,3})?", re.ASCII)
_BOOLEAN_WORDS = {"true": True, "false": False}
#: Beyond this a float cannot hold every whole number.
_EXACT_INTEGERS = 2**53
_LARGEST = 10**300
_DECIMAL_DIGITS = 100
FieldLookup = Callable[[str], FieldProposal]


class _Unit(NamedTuple):
    dimension: str
    size: Fraction
    zero: Fraction


class _Scale(NamedTuple):
    """Turns an amount in one unit into the same amount in another."""

    factor: Fraction
    offset: Fraction

    def apply(self, amount: Fraction) -> Fraction:
        return amount * self.factor + self.offset


def scale_between(source: str, target: str) -> _Scale:
    """Raises ValueError where a unit is unknown, or the two measure different things."""
    start, end = _unit(source), _unit(target)
    if start.dimension != end.dimension:
        raise ValueError(
            f"{quoted(source)} measures {start.dimension}, "
            f"but {quoted(target)} measures {end.dimension}"
        )
    factor = start.size / end.size
    return _Scale(factor, start.zero * factor - end.zero)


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


class _Conversion(NamedTuple):
    """The type to reach, and the change of unit on the way."""

    target: SimpleType
    scale: _Scale | None

    def apply(self, value: object) -> object:
        """Raises ValueError with a phrase that follows "it", and that never quotes the value."""
        if not isinstance(value, str | int | float):
            raise ValueError("is not a text, a number or a boolean")
        if self.scale:
            return _write(self.scale.apply(_amount(value)), self.target)
        if self.target == "boolean":
            return _boolean(value)
        if self.target == "string" and isinstance(value, str | bool):
            return value if isinstance(value, str) else str(value).lower()
        return _write(_amount(int(value) if isinstance(value, bool) else value), self.target)


def converted(value: object, target: str) -> object:
    """The same value in another simple type. Raises ValueError."""
    return _Conversion(cast(SimpleType, target), None).apply(value)


def _amount(value: str | float) -> Fraction:
    # A float is read by its shortest digits, so 0.1 is a tenth.
    if isinstance(value, int) and not isinstance(value, bool):
        return Fraction(value)
    if not _NUMBER.fullmatch(text := str(value).strip()):
        raise ValueError("is not a number")
    return Fraction(text)


def _boolean(value: str | float) -> bool:
    boolean = _BOOLEAN_WORDS.get(value.strip().lower()) if isinstance(value, str) else None
    if boolean is None and value not in (0, 1, "0", "1"):
        raise ValueError("is neither true nor false")
    return value in (1, "1") if boolean is None else boolean


def _write(amount: Fraction, target: SimpleType) -> object:
    if amount and not Fraction(1, _LARGEST) <= abs(amount) <= _LARGEST:
        raise ValueError("is too large or too small a number to convert")
    if target == "string":
        return _digits(amount)
    if amount.denominator == 1 and (target == "integer" or abs(amount) <= _EXACT_INTEGERS):
        return amount.numerator
    if target == "integer":
        raise ValueError("does not come to a whole number")
    return float(amount)


def _digits(amount: Fraction) -> str:
    """All the digits of a terminating decimal, and otherwise a float's precision."""
    exactly = Context(prec=_DECIMAL_DIGITS, traps=[Inexact])
    try:
        return f"{exactly.divide(amount.numerator, amount.denominator):f}"
    except Inexact:
        return f"{Decimal(repr(float(amount))):f}"


class MappingError(ValueError):
    """A value cannot be converted. The text holds nothing of the value."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{quoted(field)} cannot be converted: it {cause}.")
        self.field = field


class _Route(NamedTuple):
    field: str
    path: Path
    conversion: _Conversion | None

    def convert(self, value: object) -> object:
        if self.conversion is None or value is None:
            return value
        try:
            return self.conversion.apply(value)
        except ValueError as fault:
            raise MappingError(self.field, str(fault)) from None


class Mapping:
    """A capability's mapping, ready to apply. `fields` gives the dictionary's entry for a name.

    Raises ValueError, naming the entry, for a conversion that cannot work.
    """

    def __init__(self, capability: Capability, fields: FieldLookup) -> None:
        self._is_plain = not capability.mapping
        self._nullable = capability.nullable_inputs
        self._inputs = [
            _route(name, capability, fields, inward=False) for name in capability.all_inputs
        ]
        self._outputs = [
            _route(name, capability, fields, inward=True) for name in capability.all_outputs
        ]
        self._is_nested = any(route.path[1:] for route in self._outputs)

    def to_agent(self, input: dict[str, Any]) -> dict[str, Any]:
        """The declared inputs in the agent's shape. Raises MappingError."""
        if None in input.values():
            input = {k: v for k, v in input.items() if v is not None or k in self._nullable}
        if self._is_plain:
            return {name: input[name] for name, _, _ in self._inputs if name in input}
        shaped: dict[str, Any] = {}
        for route in self._inputs:
            if route.field in input:
                put_at(shaped, route.path, route.convert(input[route.field]))
        return shaped

    def from_agent(self, data: dict[str, Any]) -> dict[str, Any]:
        """The declared outputs that are there and not null. Raises MappingError."""
        if self._is_plain and isinstance(data, dict):
            return {name: data[name] for name, _, _ in self._outputs if data.get(name) is not None}
        read = cache(json_in) if self._is_nested else json_in
        return {
            route.field: route.convert(value)
            for route in self._outputs
            if (value := value_at(data, route.path, read)) is not None
        }

    def excerpts(self) -> set[str]:
        """The outputs that only repeat a part of another, as a key does of an answer in JSON."""
        paths = {route.path for route in self._outputs}
        has_whole_text = ("$text",) in paths
        return {
            field
            for field, path, _ in self._outputs
            if path[:-1] in paths or (has_whole_text and not str(path[0]).startswith("$"))
        }

    def nulls_in(self, data: dict[str, Any]) -> list[str]:
        """The declared outputs that the agent gave as null, and did not just leave out."""
        holders = ((route, value_at(data, route.path[:-1])) for route in self._outputs)
        return [
            route.field
            for route, holder in holders
            if isinstance(holder, dict) and holder.get(route.path[-1], ...) is None
        ]


def _route(name: str, capability: Capability, fields: FieldLookup, *, inward: bool) -> _Route:
    entry, path = entry_of(name, capability.mapping), path_of(name, capability.mapping)
    if entry.unit is None and entry.type is None:
        return _Route(name, path, None)
    try:
        return _Route(name, path, _conversion(entry, fields(name), inward=inward))
    except ValueError as fault:
        raise ValueError(f"the mapping of {quoted(name)}: {fault}") from None


def _conversion(entry: MappingEntry, field: FieldProposal, *, inward: bool) -> _Conversion | None:
    same_unit = entry.unit in (None, field.unit)
    if same_unit and entry.type is None:
        return None
    field_type = _simple_type(field)
    # A whole number of one unit is seldom a whole number of another.
    agent_type = entry.type or ("number" if field_type == "integer" else field_type)
    target = field_type if inward else agent_type
    if same_unit or entry.unit is None:
        return _Conversion(target, None)
    if field.unit is None or "boolean" in (field_type, entry.type):
        raise ValueError(f"only a number with a unit can be converted to {quoted(entry.unit)}")
    units = (entry.unit, field.unit) if inward else (field.unit, entry.unit)
    return _Conversion(target, scale_between(*units))


def _simple_type(field: FieldProposal) -> SimpleType:
    declared = field.schema.get("type")
    named = declared if isinstance(declared, list) else [declared]
    kinds = [kind for kind in named if kind != "null"]
    if len(kinds) != 1 or kinds[0] not in get_args(SimpleType):
        raise ValueError("only a field of type string, number, integer or boolean is converted")
    return cast(SimpleType, kinds[0])


def json_in(text: str) -> Any:
    """The value that a text spells in JSON, or None. Models often put a fence around it."""
    try:
        return json.decode(text.strip().removeprefix("```json").strip("`"))
    except (DecodeError, RecursionError, UnicodeError):
        return None


def value_at(value: Any, path: Path, read: Callable[[str], Any] = str) -> Any:
    """Where the path goes on into a text, `read` says what that holds."""
    for part in path:
        value = read(value) if isinstance(value, str) else value
        if isinstance(part, str):
            value = value.get(part) if isinstance(value, dict) else None
        else:
            value = value[part] if isinstance(value, list | tuple) and part < len(value) else None
    return value


def put_at(container: Any, path: Path, value: object) -> None:
    """The manifest's own check has made sure that no two paths collide."""
    for part, next_part in pairwise(path):
        if value_at(container, (part,)) is None:
            _set(container, part, [] if isinstance(next_part, int) else {})
        container = container[part]
    _set(container, path[-1], value)


def _set(container: Any, part: str | int, value: object) -> None:
    if isinstance(part, int):
        container.extend([None] * (part + 1 - len(container)))
    container[part] = value
