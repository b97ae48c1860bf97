"""Whether the values of an agent's field and of a dictionary field fit each other."""

import re
from contextlib import suppress
from typing import Any, NamedTuple, cast, get_args

from piecework_adapters.connectors.agents import ForeignField
from piecework_schemas.fields import FieldProposal, fingerprint
from piecework_schemas.imports import Role
from piecework_schemas.manifests import SimpleType
from piecework_schemas.mappings import scale_between
from piecework_schemas.names import snake_case

_Schema = dict[str, Any]
_STATED_UNIT = re.compile(r"(?:\bin |\()([a-z]{1,12})\b")
_BOUNDS = ("minimum", "maximum")
_FIGURES = {"n", "num", "number", "count", "total", "amount", "size", "length", "score", "value"}
#: From these sizes on, a field's ceiling only guards against abuse, and says nothing of its values.
_GUARDS = {"maxLength": 8000, "maxItems": 100}
_VALUE_RULES = (
    *("enum", "const", "pattern", "format", "multipleOf", "uniqueItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "minItems"),
)
_NARROWER = dict.fromkeys(
    ("pattern", "format"), "Their formats may differ: the field takes only its own."
) | dict.fromkeys(("enum", "const"), "They allow different values.")
#: By format, the words in which a description states it.
_STATED_FORMATS = {"date": re.compile(r"yyyy-mm-dd(?![ t']*hh)(?!.*\bor\b)", re.IGNORECASE)}


class Fit(NamedTuple):
    doubt: str | None = None
    #: The agent's own type and unit, where they are not the field's.
    type: SimpleType | None = None
    unit: str | None = None


def fit(foreign: ForeignField, role: Role, field: FieldProposal) -> Fit | None:
    """How the two fields' values fit each other. None if no mapping could convert them."""
    theirs, ours = type_of(foreign.schema), type_of(field.schema)
    sent, taken = (ours, theirs) if role == "input" else (theirs, ours)
    unit, unit_doubt = _unit(foreign, field)
    if sent == taken or (sent, taken) == ("integer", "number"):
        rules = _rules_of(foreign)
        doubt = unit_doubt or _rule_doubt(rules, role, field.schema)
        return Fit(doubt or _narrowing(rules, role, field.schema, field.unit), unit=unit)
    if theirs is None or ours is None:
        return Fit("One of the two has no single type.")
    if (role, theirs) == ("output", "string") and not _may_be_a_figure(foreign, field):
        return None
    if {theirs, ours} <= set(get_args(SimpleType)):
        doubt = f"The agent's type is {theirs}, and the field's is {ours}."
        return Fit(doubt, cast(SimpleType, theirs), unit)
    return None


def _rules_of(foreign: ForeignField) -> _Schema:
    """Its schema without a branch for null, and with a format that only its description states."""
    branches = [each for each in foreign.schema.get("anyOf", ()) if not _is_null(each)]
    rules = foreign.schema
    if len(branches) == 1 and isinstance(branches[0], dict):
        rules = branches[0] | {key: rule for key, rule in rules.items() if key != "anyOf"}
    stated = (name for name, words in _STATED_FORMATS.items() if words.search(foreign.description))
    return {"format": name} | rules if (name := next(stated, None)) else rules


def _narrowing(theirs: _Schema, role: Role, ours: _Schema, unit: str | None) -> str | None:
    """A rule of the field that would refuse what the agent takes or gives."""
    if ours.get("format") == "file":
        return None
    for key, guard in _GUARDS.items():
        if key in ours and theirs.get(key, guard) > ours[key]:
            return f"The field has a {key} of {ours[key]:,}."
    for key in (key for key in _VALUE_RULES if key in ours and theirs.get(key) != ours[key]):
        # Neither a size nor an amount of some unit can be negative.
        is_implied = ours[key] == 0 and (key.startswith("min") and (unit or key != "minimum"))
        if not (is_implied or (key == "enum" and role == "output")):
            return _NARROWER.get(key, f"The field has a {key} of {ours[key]}, unlike the agent's.")
    if isinstance(ours.get("items"), dict) and isinstance(theirs.get("items"), dict):
        return _narrowing(theirs["items"], role, ours["items"], unit)
    return None


def _may_be_a_figure(foreign: ForeignField, field: FieldProposal) -> bool:
    """Whether a text that an agent gives could be a number or a switch, rather than prose."""
    if not foreign.schema.keys().isdisjoint(("pattern", "format", "enum")):
        return True
    words = set(snake_case(foreign.name).split("_"))
    return not words.isdisjoint(_FIGURES.union(field.name.split("_")) - {"text"})


def type_of(schema: Any) -> str | None:
    """The schema's only type besides null, or None if it has several."""
    if not isinstance(schema, dict):
        return None
    branches = schema.get("anyOf") or schema.get("oneOf") or ()
    declared = schema.get("type") or [type_of(each) for each in branches if not _is_null(each)]
    kinds = set(declared if isinstance(declared, list) else [declared]) - {"null"}
    return kinds.pop() if len(kinds) == 1 else None


def _is_null(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("type") == "null"


def _unit(foreign: ForeignField, field: FieldProposal) -> tuple[str | None, str | None]:
    """The agent's unit if it differs, and a doubt unless the two are clearly the same."""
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
    """Whether the unit can be converted. A count, such as of words, cannot."""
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
    if _choices(theirs) and not _choices(ours):
        return "The agent has a list of values, which the field lacks."
    if (theirs.get("format") == "file") != (ours.get("format") == "file"):
        return "Only one of the two is an uploaded file."
    if any(theirs[key] != ours[key] for key in _BOUNDS if key in theirs and key in ours):
        return "Their ranges differ."
    if _is_spelt_otherwise(theirs, ours):
        return "Their formats differ."
    return _inner_doubt(theirs, role, ours)


def _is_spelt_otherwise(theirs: _Schema, ours: _Schema) -> bool:
    if theirs.get("format") in ("uuid", "date", "date-time", "byte") and "format" not in ours:
        return True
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
