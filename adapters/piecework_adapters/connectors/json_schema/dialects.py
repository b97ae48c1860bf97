"""Normalizes a schema's types and validation keywords, from any dialect to draft 2020-12.

A keyword that is malformed or unknown is left out, so the result can only be looser.
"""

import math
from collections.abc import Iterator
from typing import Any

#: By type, the keyword that allows an empty value when it is 0.
MIN_SIZE_KEYWORDS = {"array": "minItems", "object": "minProperties", "string": "minLength"}
_VALUE_DEPTH = 3
_LARGEST_NUMBER = 2**63
_TYPES = {
    "string": ("string", "str", "text", "file"),
    "integer": ("integer", "int", "long"),
    "number": ("number", "float", "double", "decimal"),
    "boolean": ("boolean", "bool"),
    "array": ("array", "list", "tuple"),
    "object": ("object", "dict"),
    "null": ("null", "none"),
}
_TYPE_BY_WORD = {word: name for name, words in _TYPES.items() for word in words}
_TYPE_BY_CLASS: dict[type, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
    type(None): "null",
}
#: "file" is not among them: here it would mean a file of the marketplace.
_FORMATS = frozenset(
    {"date", "date-time", "time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
    | {"uri", "uri-reference"}
)
_COUNTS = frozenset(
    {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
)
_BOUNDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"})


def types_of(schema: dict[str, Any]) -> tuple[str, ...]:
    """The schema's types. Empty if any type is allowed."""
    declared = schema.get("type")
    if declared is None:
        return ()
    words = declared if isinstance(declared, list) else [declared]
    names = [_TYPE_BY_WORD.get(str(word).lower(), "") for word in words]
    return () if "" in names else tuple(dict.fromkeys(names))


def type_of_value(value: object) -> str:
    return _TYPE_BY_CLASS.get(type(value), "")


def is_of_type(value: object, types: tuple[str, ...]) -> bool:
    own = type_of_value(value)
    return not types or own in types or (own == "integer" and "number" in types)


def rules_of(schema: dict[str, Any]) -> dict[str, Any]:
    """The keywords that hold no subschema, except `type` and `required`."""
    rules = {key: value for key, value in schema.items() if _is_sound(key, value)}
    if "const" in schema and _is_plain(schema["const"]):
        rules["enum"] = [schema["const"]]
    for inclusive, exclusive in _draft_4_bounds(schema):
        if inclusive in rules:
            rules[exclusive] = rules.pop(inclusive)
    return rules


def _draft_4_bounds(schema: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if schema.get("exclusiveMinimum") is True:
        yield "minimum", "exclusiveMinimum"
    if schema.get("exclusiveMaximum") is True:
        yield "maximum", "exclusiveMaximum"


def _is_sound(keyword: str, value: Any) -> bool:
    if keyword in _COUNTS:
        return type(value) is int and 0 <= value < _LARGEST_NUMBER
    if keyword in _BOUNDS:
        return _is_number(value)
    match keyword:
        case "format":
            return isinstance(value, str) and value in _FORMATS
        case "enum":
            return isinstance(value, list) and bool(value) and all(map(_is_plain, value))
        case "default":
            return value is not None and _is_plain(value)
        case "multipleOf":
            return _is_number(value) and value > 0
        case "uniqueItems":
            return value is True
    return False


def _is_number(value: Any) -> bool:
    if type(value) is float:
        return math.isfinite(value)
    return type(value) is int and abs(value) < _LARGEST_NUMBER


def _is_plain(value: Any, depth: int = _VALUE_DEPTH) -> bool:
    """Whether it is shallow JSON that PostgreSQL can store."""
    if isinstance(value, str):
        return "\0" not in value
    if isinstance(value, dict):
        return all(isinstance(key, str) for key in value) and _is_plain(
            [*value, *value.values()], depth
        )
    if isinstance(value, list):
        return depth > 0 and all(_is_plain(item, depth - 1) for item in value)
    return value is None or isinstance(value, bool) or _is_number(value)
