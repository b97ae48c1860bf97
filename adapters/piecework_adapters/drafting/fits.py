"""Whether a foreign field's values and a dictionary field's can stand for each other."""

import re
from contextlib import suppress
from typing import Any, NamedTuple, cast, get_args

from piecework_adapters.drafting.words import snake_case
from piecework_adapters.foreign.agents import ForeignField
from piecework_schemas.equivalence import fingerprint
from piecework_schemas.fields import FieldProposal
from piecework_schemas.imports import Role
from piecework_schemas.mapping_entries import SimpleType
from piecework_schemas.units import scale_between

_Schema = dict[str, Any]
_STATED_UNIT = re.compile(r"(?:\bin |\()([a-z]{1,12})\b")
_BOUNDS = ("minimum", "maximum")


class Fit(NamedTuple):
    doubt: str | None = None
    #: The agent's own type and unit, where they are not the field's.
    type: SimpleType | None = None
    unit: str | None = None


def fit(foreign: ForeignField, role: Role, field: FieldProposal) -> Fit | None:
    """None where no mapping could make the one's values the other's."""
    theirs, ours = type_of(foreign.schema), type_of(field.schema)
    sent, taken = (ours, theirs) if role == "input" else (theirs, ours)
    unit, unit_doubt = _unit(foreign, field)
    if sent == taken or (sent, taken) == ("integer", "number"):
        return Fit(unit_doubt or _rule_doubt(foreign.schema, role, field.schema), unit=unit)
    if theirs is None or ours is None:
        return Fit("One of the two has no single type.")
    if {theirs, ours} <= set(get_args(SimpleType)):
        doubt = f"The agent's type is {theirs}, and the field's is {ours}."
        return Fit(doubt, cast(SimpleType, theirs), unit)
    return None


def type_of(schema: Any) -> str | None:
    """Its one type besides null, if it has just one."""
    if not isinstance(schema, dict):
        return None
    branches = schema.get("anyOf") or schema.get("oneOf") or ()
    declared = schema.get("type") or [type_of(each) for each in branches if not _is_null(each)]
    kinds = set(declared if isinstance(declared, list) else [declared]) - {"null"}
    return kinds.pop() if len(kinds) == 1 else None


def _is_null(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("type") == "null"


def _unit(foreign: ForeignField, field: FieldProposal) -> tuple[str | None, str | None]:
    """The agent's unit where it differs, and the doubt where it is not plainly the same."""
    named = snake_case(foreign.name).split("_")
    if not field.unit or field.unit in named:
        return None, None
    if field.unit == "currency":
        return None, "An amount may be in another currency, or in cents."
    for word in (*named[-1:], *_STATED_UNIT.findall(foreign.description.lower())):
        with suppress(ValueError):
            scale = scale_between(word, field.unit)
            if scale.factor == 1 and not scale.offset:
                return None, None
            return word, f"The agent seems to count in {word}, and the field is in {field.unit}."
    return None, f"The field is in {field.unit}." if _is_measure(field.unit) else None


def _is_measure(unit: str) -> bool:
    """As opposed to a count, such as of words, which has no other scale."""
    try:
        scale_between(unit, unit)
    except ValueError:
        return False
    return True


def _rule_doubt(theirs: _Schema, role: Role, ours: _Schema) -> str | None:
    if fingerprint(theirs) == fingerprint(ours):
        return None
    sent, taken = (ours, theirs) if role == "input" else (theirs, ours)
    if (allowed := _choices(taken)) and not (_choices(sent) or {b""}) <= allowed:
        return "They allow different values."
    if (theirs.get("format") == "file") != (ours.get("format") == "file"):
        return "Only one of the two is an uploaded file."
    if any(theirs[key] != ours[key] for key in _BOUNDS if key in theirs and key in ours):
        return "Their ranges differ."
    if _is_spelt_otherwise(theirs, ours):
        return "Their formats differ."
    return _inner_doubt(theirs, role, ours)


def _is_spelt_otherwise(theirs: _Schema, ours: _Schema) -> bool:
    rules = ("format", "pattern", "contentEncoding")
    return any(theirs[key] != ours[key] for key in rules if key in theirs and key in ours)


def _inner_doubt(theirs: _Schema, role: Role, ours: _Schema) -> str | None:
    if type_of(ours) == "object":
        return "Their properties differ."
    if type_of(ours) != "array":
        return None
    their_items, our_items = theirs.get("items"), ours.get("items")
    if not type_of(our_items) or type_of(their_items) != type_of(our_items):
        return "Their items differ."
    return _rule_doubt(cast(_Schema, their_items), role, cast(_Schema, our_items))


def _choices(schema: _Schema) -> set[bytes]:
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    return {fingerprint({"const": value}) for value in values if value is not None}
