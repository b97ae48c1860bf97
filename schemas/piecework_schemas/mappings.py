"""Translates between the dictionary's fields and an agent's own names, units and types."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, cast, get_args

from piecework_schemas.conversions import Conversion
from piecework_schemas.errors import quoted
from piecework_schemas.fields import FieldProposal
from piecework_schemas.manifests import Capability
from piecework_schemas.mapping_entries import MappingEntry, Path, SimpleType, entry_of, path_of
from piecework_schemas.units import scale_between

FieldLookup = Callable[[str], FieldProposal]


class MappingError(ValueError):
    """A value cannot be converted. The text holds nothing of the value."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{quoted(field)} cannot be converted: it {cause}.")
        self.field = field


class _Route(NamedTuple):
    field: str
    path: Path
    conversion: Conversion | None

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
        self._inputs = [
            _route(name, capability, fields, inward=False) for name in capability.all_inputs
        ]
        self._outputs = [
            _route(name, capability, fields, inward=True) for name in capability.all_outputs
        ]

    def to_agent(self, input: dict[str, Any]) -> dict[str, Any]:
        """The declared inputs in the agent's shape. Raises MappingError."""
        if self._is_plain:
            return {name: input[name] for name, _, _ in self._inputs if name in input}
        shaped: dict[str, Any] = {}
        for route in self._inputs:
            if route.field in input:
                _put(shaped, route.path, route.convert(input[route.field]))
        return shaped

    def from_agent(self, data: dict[str, Any]) -> dict[str, Any]:
        """The declared outputs that are there and not null. Raises MappingError."""
        if self._is_plain and isinstance(data, dict):
            return {name: data[name] for name, _, _ in self._outputs if data.get(name) is not None}
        return {
            route.field: route.convert(value)
            for route in self._outputs
            if (value := _get(data, route.path)) is not None
        }


def _route(name: str, capability: Capability, fields: FieldLookup, *, inward: bool) -> _Route:
    entry, path = entry_of(name, capability.mapping), path_of(name, capability.mapping)
    if entry.unit is None and entry.type is None:
        return _Route(name, path, None)
    try:
        return _Route(name, path, _conversion(entry, fields(name), inward=inward))
    except ValueError as fault:
        raise ValueError(f"the mapping of {quoted(name)}: {fault}") from None


def _conversion(entry: MappingEntry, field: FieldProposal, *, inward: bool) -> Conversion | None:
    same_unit = entry.unit in (None, field.unit)
    if same_unit and entry.type is None:
        return None
    field_type = _simple_type(field)
    # A whole number of one unit is seldom a whole number of another.
    agent_type = entry.type or ("number" if field_type == "integer" else field_type)
    target = field_type if inward else agent_type
    if same_unit or entry.unit is None:
        return Conversion(target, None)
    if field.unit is None or "boolean" in (field_type, entry.type):
        raise ValueError(f"only a number with a unit can be converted to {quoted(entry.unit)}")
    units = (entry.unit, field.unit) if inward else (field.unit, entry.unit)
    return Conversion(target, scale_between(*units))


def _simple_type(field: FieldProposal) -> SimpleType:
    declared = field.schema.get("type")
    named = declared if isinstance(declared, list) else [declared]
    kinds = [kind for kind in named if kind != "null"]
    if len(kinds) != 1 or kinds[0] not in get_args(SimpleType):
        raise ValueError("only a field of type string, number, integer or boolean is converted")
    return cast(SimpleType, kinds[0])


def _get(value: Any, path: Path) -> Any:
    for part in path:
        if isinstance(part, str):
            value = value.get(part) if isinstance(value, dict) else None
        else:
            value = value[part] if isinstance(value, list | tuple) and part < len(value) else None
    return value


def _put(container: Any, path: Path, value: object) -> None:
    """The manifest's own check has made sure that no two paths collide."""
    for part, next_part in pairwise(path):
        if _get(container, (part,)) is None:
            _set(container, part, [] if isinstance(next_part, int) else {})
        container = container[part]
    _set(container, path[-1], value)


def _set(container: Any, part: str | int, value: object) -> None:
    if isinstance(part, int):
        container.extend([None] * (part + 1 - len(container)))
    container[part] = value
