"""Applies schemas and checks to values. This can take seconds, so a server may do it elsewhere."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from piecework_schemas import limits, wire
from piecework_schemas.checks import Check
from piecework_schemas.errors import quoted
from piecework_schemas.field_schemas import FieldSchema

SchemaAndValue = tuple[FieldSchema, Any]


class Misfit(Struct, frozen=True):
    """Why some values were refused. `too_costly` is said of all of them together."""

    cause: Literal["too_deep", "too_costly", "schema"]
    #: The position of the value at fault.
    index: int = 0
    #: The broken rule, for the value's author and for someone who may not see the value.
    fault: str = ""
    discreet_fault: str = ""


def first_misfit(pairs: Sequence[SchemaAndValue]) -> Misfit | None:
    """The values share one allowance of work."""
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
    return isinstance(value, list | dict) and wire.is_too_deep([value])


def unmet_demand(value: object, check: Check) -> str | None:
    """What the check asks for and the value lacks, in words that come from the check alone."""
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
