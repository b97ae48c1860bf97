"""Validates values against fields' JSON Schemas and against checks.

This can take seconds, so a server may do it in another process. Each error has two wordings, one of
which reveals nothing of the value.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Literal

from jsonschema_rs import ReferencingError, RegexOptions, ValidationError, meta, validator_for
from msgspec import Struct, json

from piecework_schemas import limits, wire
from piecework_schemas.checks import Check
from piecework_schemas.errors import quoted
from piecework_schemas.schema_costs import Cost, follow, weigh

_PATTERN_BYTES = 256 * limits.KIB
_RULE_CHARS = 200
#: To say why no branch fits, the validator collects every fault of each. A fault is slow to make.
_STEPS_PER_FAULT = 400
TOO_COSTLY = "is too large to be checked by so demanding a schema. Send less at once"
_EMPTY_BOUNDS = ("minLength", "minItems", "minProperties")
#: The validator's own message states every rule but these.
_UNSTATED_RULES = ("anyOf", "oneOf", "contains", "enum")
_INEXPLICABLE = "the value breaks a rule, but is too large to say which. Try a part of it"
_TYPES = "string, number, integer, boolean, array, object or null"


class FieldSchema:
    """Checks values against a schema. Raises ValueError for a schema that cannot be used."""

    def __init__(self, schema: dict[str, Any]) -> None:
        with _as_value_error():
            self._weight = weigh(schema)
            self._validator = validator_for(
                schema,
                offline=True,
                validate_formats=True,
                mask="the value",
                pattern_options=RegexOptions(size_limit=_PATTERN_BYTES),
                keywords={"uniqueItems": _UniqueItems},
            )
        self.schema = schema
        #: The most work that checking a value can be. Raises ValueError or TypeError if not JSON.
        self.steps_for = self._weight.cost.steps_for
        #: Whether the schema says outright that an empty value is an honest one.
        self.allows_empty = _allows_empty(schema)

    @cached_property
    def encoded(self) -> bytes:
        return wire.encode(self.schema)

    def accepts(self, value: object) -> bool:
        try:
            return self.steps_for(value) <= limits.CHECK_STEPS and self._validator.is_valid(value)
        except (ValueError, TypeError):
            return False

    def faults(self, value: object) -> tuple[str, str]:
        """Which rule it breaks, in two wordings. Both are empty for a value that fits.

        The first is for the value's author. The second comes from the schema alone, and is for
        someone who may not see the value.
        """
        fault = self._first_fault(value)
        if not isinstance(fault, ValidationError):
            return fault, fault
        return self._in_full(fault), self._without_value(fault)

    def _in_full(self, fault: ValidationError) -> str:
        place = f"at {_place(fault.instance_path)}, " if fault.instance_path else ""
        if fault.kind.name in _UNSTATED_RULES:
            return _clipped(f"{place}the value breaks the rule {self._rule(fault)}")
        return _clipped(place + _clipped(fault.message, _RULE_CHARS))

    def _without_value(self, fault: ValidationError) -> str:
        within = fault.schema_path[:-1]
        place = f" in its schema's {_place(within)}" if within else ""
        return _clipped(f"the value breaks the rule {self._rule(fault)}{place}")

    def steps_to_explain(self, value: object) -> int:
        """The work of saying why it does not fit, beyond that of checking it."""
        rules = self._weight.cost.per_value
        # Each fault holds a copy of its part of the value.
        faults = Cost(per_value=rules * _STEPS_PER_FAULT, per_char=rules)
        return faults.steps_for(value) if self._weight.has_branches else 0

    def _first_fault(self, value: Any) -> ValidationError | str:
        try:
            if self.steps_for(value) > limits.CHECK_STEPS:
                return f"the value {TOO_COSTLY}"
            if self.steps_to_explain(value) > limits.CHECK_STEPS:
                return "" if self._validator.is_valid(value) else _INEXPLICABLE
            self._validator.validate(value)
        except ValidationError as fault:
            return fault
        except (ValueError, TypeError):
            return "the value is not plain JSON"
        return ""

    def _rule(self, fault: ValidationError) -> str:
        steps = [str(step) for step in fault.schema_path]
        try:
            setting = wire.encode(follow(self.schema, steps)).decode()
        except LookupError:
            return fault.kind.name
        return _clipped(": ".join([*steps[-1:], setting]), _RULE_CHARS)


class _UniqueItems:
    """Replaces the validator's check, which is quadratic in items with equal hashes."""

    def __init__(self, _schema: object, is_demanded: object, _path: object) -> None:
        self._is_demanded = is_demanded is True

    def validate(self, items: object) -> None:
        if self._is_demanded and isinstance(items, list):
            alike = json.Decoder(float_hook=_whole_if_possible).decode(json.encode(items))
            if len(set(map(json.Encoder(order="sorted").encode, alike))) < len(items):
                raise ValueError("the value has an item twice")


def _whole_if_possible(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number


def require_schema(schema: dict[str, Any]) -> None:
    """Checks a schema that is only passed on, and need not be compiled. Raises ValueError."""
    with _as_value_error():
        weigh(schema)
        meta.validate({key: value for key, value in schema.items() if key != "$schema"})


@contextmanager
def _as_value_error() -> Iterator[None]:
    try:
        yield
    except ValidationError as fault:
        raise ValueError(_schema_fault(fault)) from None
    except (ReferencingError, TypeError) as fault:
        raise ValueError(_clipped(f"this is not a JSON Schema: {fault}")) from None


def _allows_empty(schema: dict[str, Any]) -> bool:
    declared = schema.get("type")
    branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    return (
        "null" in (declared if isinstance(declared, list) else [declared])
        or any(schema.get(bound) == 0 for bound in _EMPTY_BOUNDS)
        or any(isinstance(branch, dict) and _allows_empty(branch) for branch in branches)
    )


def _schema_fault(fault: ValidationError) -> str:
    cause = fault.message
    if fault.instance_path[-1:] == ["type"] and fault.kind.name == "anyOf":
        cause = f"a type is one of {_TYPES}"
    elif '"regex"' in cause:
        cause = "the pattern is malformed or too large, or uses look-around or a back-reference"
    place = f"at {_place(fault.instance_path)}, " if fault.instance_path else ""
    return _clipped(f"this is not a JSON Schema that can be used: {place}{cause}")


def _place(path: list[str | int]) -> str:
    steps = (
        f".{step}" if re.fullmatch(r"[A-Za-z_$][\w$]{0,63}", str(step)) else f"[{_subscript(step)}]"
        for step in path
    )
    return _clipped("".join(steps).removeprefix("."), _RULE_CHARS)


def _subscript(step: str | int) -> str:
    return str(step) if isinstance(step, int) else quoted(step, 40)


def _clipped(text: str, most: int = limits.MESSAGE_CHARS) -> str:
    shown = "".join(c if c.isprintable() else "?" for c in text[: most + 1])
    return shown if len(shown) <= most else f"{shown[: most - 1]}…"


SchemaAndValue = tuple[FieldSchema, Any]


class Misfit(Struct, frozen=True):
    """Why values were refused. `too_costly` applies to all of them together."""

    cause: Literal["too_deep", "too_costly", "schema"]
    #: The position of the value at fault.
    index: int = 0
    #: The broken rule, for the value's author and for someone who may not see the value.
    fault: str = ""
    discreet_fault: str = ""


def first_misfit(pairs: Sequence[SchemaAndValue]) -> Misfit | None:
    """The first value that does not fit its schema. All the values share one budget of work."""
    for index, (_, value) in enumerate(pairs):
        if _is_too_deep(value):
            return Misfit("too_deep", index)
    if len(pairs) > 1 and sum(s.steps_for(value) for s, value in pairs) > limits.CHECK_STEPS:
        return Misfit("too_costly")
    for index, (schema, value) in enumerate(pairs):
        if not schema.accepts(value):
            return Misfit("schema", index, *schema.faults(value))
    return None


def fits(schema: FieldSchema, value: object) -> bool:
    """Saying only whether a value fits can be much less work than saying why it does not."""
    return not _is_too_deep(value) and schema.accepts(value)


def _is_too_deep(value: object) -> bool:
    """The object that holds a field's value counts as a level."""
    return isinstance(value, (list, dict)) and wire.is_too_deep([value])


def unmet_demand(value: object, check: Check) -> str | None:
    """The rule of the check that the value breaks, worded without quoting the value."""
    return _unmet_range(value, check) or _unmet_length(value, check) or _unmet_words(value, check)


def _unmet_range(value: object, check: Check) -> str | None:
    number = value if isinstance(value, int | float) and not isinstance(value, bool) else None
    if check.min is not None and (number is None or number < check.min):
        return f"be a number of at least {check.min:.15g}"
    if check.max is not None and (number is None or number > check.max):
        return f"be a number of at most {check.max:.15g}"
    return None


def _unmet_length(value: object, check: Check) -> str | None:
    length = len(value) if isinstance(value, str | list | dict) else None
    if check.min_length is not None and (length is None or length < check.min_length):
        return f"have a length of at least {check.min_length}"
    if check.max_length is not None and (length is None or length > check.max_length):
        return f"have a length of at most {check.max_length}"
    return None


def _unmet_words(value: object, check: Check) -> str | None:
    if not (check.contains or check.excludes):
        return None
    text = " ".join(_texts(value, [])).casefold()
    if absent := next((word for word in check.contains if word.casefold() not in text), None):
        return f"contain {quoted(absent)}"
    if any(word.casefold() in text for word in check.excludes):
        return "contain none of the excluded words"
    return None


def _texts(value: object, found: list[str]) -> list[str]:
    if isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            _texts(inner, found)
    elif value is not None:
        found.append(str(value))
    return found
