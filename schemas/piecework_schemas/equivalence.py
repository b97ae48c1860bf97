"""Whether two fields allow the very same values."""

from typing import Any

from msgspec import json

from piecework_schemas.fields import FieldProposal

_ANNOTATIONS = {"title", "description", "$comment", "examples", "default", "deprecated"}
_DATA = {"const", "enum", "dependentRequired"}
_NAMED_SCHEMAS = {
    *("properties", "patternProperties", "dependentSchemas", "dependencies"),
    *("$defs", "definitions"),
}
_UNORDERED = {"type", "required", "enum", "allOf", "anyOf", "oneOf"}


def difference(one: FieldProposal, other: FieldProposal) -> str | None:
    """What keeps one from standing for the other: "unit", "schema", or nothing."""
    if one.unit != other.unit:
        return "unit"
    return None if fingerprint(one.schema) == fingerprint(other.schema) else "schema"


def fingerprint(schema: dict[str, Any]) -> bytes:
    """The same for schemas that differ only in remarks and order."""
    return _spelling(_rules(schema))


def _rules(schema: Any) -> Any:
    """A schema without its remarks, and with whatever has no order put in one."""
    if isinstance(schema, list):
        return [_rules(each) for each in schema]
    if not isinstance(schema, dict):
        return int(schema) if isinstance(schema, float) and schema.is_integer() else schema
    return {key: _rule(key, value) for key, value in schema.items() if key not in _ANNOTATIONS}


def _rule(key: str, value: Any) -> Any:
    if key in _NAMED_SCHEMAS and isinstance(value, dict):
        return {name: _rules(schema) for name, schema in value.items()}
    value = value if key in _DATA else _rules(value)
    if key in _UNORDERED:
        return sorted(value, key=_spelling) if isinstance(value, list) else [value]
    return value


def _spelling(value: object) -> bytes:
    """In Python `True == 1`; in JSON they differ."""
    return json.encode(value, order="sorted")
