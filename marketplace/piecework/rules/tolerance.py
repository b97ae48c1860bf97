"""The liberties that an imported agent may take with its schemas, where its meaning is plain.

Its seller did not write it for this marketplace, and its description often lags behind it. A value
of the wrong type is repaired where that loses nothing. Any other near miss is delivered as it came.
"""

from contextlib import suppress
from typing import Any

from piecework_schemas.files import FILE_FORMAT
from piecework_schemas.mappings import converted

Schema = dict[str, Any]

_DAY = r"\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_TIME = r"([01]\d|2[0-4]):[0-5]\d(:[0-6]\d([.,]\d+)?)?( ?([Zz]|UTC|GMT|[+-]\d\d(:?\d\d)?))?"
_MOMENT = rf"{_DAY}([Tt ]{_TIME})?"
#: What is read as a format, though the standard would refuse it.
_NEAR_FORMATS = {"date-time": _MOMENT, "date": _MOMENT, "time": _TIME}
_NEAR_OWN_FORMATS = _NEAR_FORMATS | {"email": r".+@.+", "uuid": r"\{?[0-9A-Fa-f-]+\}?"}
#: The rules that servers outgrow without telling their descriptions.
_OFTEN_STALE = frozenset(
    {"format", "pattern", "maxLength", "maxItems", "maxProperties", "multipleOf", "uniqueItems"}
)


def relaxed(schema: Any, *, is_own: bool) -> Any:
    """The schema that an answer must still fit. Others rely on a dictionary field's rules."""
    if not isinstance(schema, dict) or schema.get("format") == FILE_FORMAT:
        return schema
    loose = _without_stale_rules(schema) if is_own else dict(schema)
    if near := (_NEAR_OWN_FORMATS if is_own else _NEAR_FORMATS).get(schema.get("format", "")):
        loose.pop("format", None)
        loose.setdefault("pattern", f"^({near})?$" if is_own else f"^{near}$")
    for keyword in loose.keys() & {"items", "additionalProperties"}:
        loose[keyword] = relaxed(loose[keyword], is_own=is_own)
    for keyword in loose.keys() & {"anyOf", "prefixItems"}:
        loose[keyword] = [relaxed(each, is_own=is_own) for each in loose[keyword]]
    if properties := loose.get("properties"):
        loose["properties"] = {k: relaxed(held, is_own=is_own) for k, held in properties.items()}
        optional = properties.keys() - set(loose.get("required", ())) if is_own else ()
        loose["properties"] |= {name: _or_null(loose["properties"][name]) for name in optional}
    return loose


def _without_stale_rules(schema: Schema) -> Schema:
    loose = {keyword: rule for keyword, rule in schema.items() if keyword not in _OFTEN_STALE}
    if loose.get("additionalProperties") is False:
        del loose["additionalProperties"]
    # One allowed value is a promise, such as `status: ok`, and no list that may grow.
    if "type" in loose and sum(each is not None for each in loose.get("enum", ())) > 1:
        del loose["enum"]
    return loose


def _or_null(schema: Any) -> Any:
    if not isinstance(schema, dict) or not schema:
        return schema
    if "type" in schema and schema.keys().isdisjoint({"enum", "const", "anyOf", "oneOf", "allOf"}):
        return schema | {"type": list(dict.fromkeys([*_types(schema), "null"]))}
    return {"anyOf": [schema, {"type": "null"}]}


def repaired(value: Any, schema: Any, *, is_own: bool) -> Any:
    """A copy with the types that the schema names, wherever they say the same."""
    if not isinstance(schema, dict):
        return value
    if (types := _types(schema)) and not _is_among(value, types):
        return _retyped(value, types, is_own=is_own)
    branches = [each for each in schema.get("anyOf", ()) if _is_among(value, _types(each))]
    if len(branches) == 1:
        value = repaired(value, branches[0], is_own=is_own)
    if isinstance(value, list) and "items" in schema and "prefixItems" not in schema:
        return [repaired(item, schema["items"], is_own=is_own) for item in value]
    return _repaired_object(value, schema, is_own=is_own) if isinstance(value, dict) else value


def _repaired_object(value: dict[str, Any], schema: Schema, *, is_own: bool) -> dict[str, Any]:
    properties, others = schema.get("properties", {}), schema.get("additionalProperties")
    kept = {}
    for name, held in value.items():
        if held is not None or name not in properties or name in schema.get("required", ()):
            kept[name] = repaired(held, properties.get(name, others), is_own=is_own)
        elif is_own or _is_among(None, _types(properties[name])):
            kept[name] = None
    return kept


def _retyped(value: Any, types: list[str], *, is_own: bool) -> Any:
    # Go writes an empty list as null, and PHP an empty object as a list.
    if value is None or value == []:
        return [] if "array" in types else {} if value == [] and "object" in types else value
    for target in types if not isinstance(value, bool) else ():
        is_an_id = target == "string" and is_own and isinstance(value, int)
        if is_an_id or target in ("integer", "number", "boolean"):
            with suppress(ValueError):
                return converted(value, target)
    return value


def has_its_type(value: Any, schema: Any) -> bool:
    return _is_among(value, _types(schema))


def _types(schema: Any) -> list[str]:
    declared = schema.get("type", []) if isinstance(schema, dict) else []
    return declared if isinstance(declared, list) else [declared]


def _is_among(value: Any, types: list[str]) -> bool:
    return not types or any(name in types for name in _TYPE_NAMES.get(type(value), ()))


_TYPE_NAMES: dict[type, tuple[str, ...]] = {
    str: ("string",),
    int: ("integer", "number"),
    float: ("number",),
    bool: ("boolean",),
    list: ("array",),
    dict: ("object",),
    type(None): ("null",),
}
