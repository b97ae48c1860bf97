"""A JSON Schema in words."""

import json
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from piecework_schemas.names import PATTERN_HINTS, PYTHONS_END

_Json = dict[str, Any]

_DEPTH = 4
_CHOICES = 30
_VALUE_CHARS = 80
_TYPES = {
    "string": "text",
    "integer": "whole number",
    "number": "number",
    "boolean": "true or false",
    "object": "object",
    "array": "list",
    "null": "null",
}
_FORMATS = {
    "file": "file id",
    "email": "email address",
    "uri": "web address",
    "date": "date",
    "date-time": "date and time",
    "decimal": "amount",
}
_COUNTABLE = ("text", "whole number", "number", "object", "choice", "file id", "date", "amount")
_LIMITS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "multipleOf": "a multiple of {}",
}
_SIZES = {"Length": "character", "Items": "item", "Properties": "key"}
_NOTES = {
    "contentMediaType": "holds {}",
    "contentEncoding": "encoded as {}",
}


class Word(Struct, frozen=True):
    text: str
    #: The name of the API's shape that it stands for.
    shape: str | None = None


class Part(Struct, frozen=True):
    """A key of an object."""

    name: str
    is_required: bool
    description: str
    shape: "Shape"


class Shape(Struct, frozen=True):
    kind: list[Word]
    rules: list[str]
    #: The keys of the object that it is, or is a list of.
    parts: list[Part]


def shape_of(schema: object, depth: int = _DEPTH) -> Shape:
    """What a `$ref` leads to is named, and not described."""
    rules = [rule for each in _alternatives(schema) for rule in _rules(each)]
    return Shape(kind_of(schema, depth), list(dict.fromkeys(rules)), _parts(schema, depth))


def _alternatives(schema: object) -> list[_Json]:
    if not isinstance(schema, dict):
        return [{}]
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        shared = {key: value for key, value in schema.items() if key not in ("anyOf", "oneOf")}
        merged = (shared | choice for choice in choices[:_CHOICES] if isinstance(choice, dict))
        return [each for choice in merged for each in _alternatives(choice)]
    if isinstance(types := schema.get("type"), list):
        return [schema | {"type": each} for each in types]
    return [schema]


def kind_of(schema: object, depth: int = _DEPTH) -> list[Word]:
    kinds = dict.fromkeys(_one_kind(each, depth) for each in _alternatives(schema))
    return [word for kind in kinds for word in (Word("or"), *kind)][1:]


def _one_kind(schema: _Json, depth: int) -> tuple[Word, ...]:
    if name := str(schema.get("$ref", "")).rpartition("/")[2]:
        return (Word(name, name),)
    if depth and schema.get("type") == "array" and schema.get("items"):
        return (Word("list of"), *map(_plural, kind_of(schema["items"], depth - 1)))
    if depth and (values := schema.get("additionalProperties")):
        return (Word("map of"), *map(_plural, kind_of(values, depth - 1)))
    if "enum" in schema or "const" in schema:
        return (Word("choice"),)
    named = _FORMATS.get(schema.get("format", "")) or _TYPES.get(schema.get("type", ""))
    return (Word(named or "any value"),)


def _plural(word: Word) -> Word:
    return Word(f"{word.text}s") if word.text in _COUNTABLE else word


def _rules(schema: _Json) -> Iterator[str]:
    if choices := [schema["const"]] if "const" in schema else schema.get("enum"):
        more = f" and {len(choices) - _CHOICES:,} more" if choices[_CHOICES:] else ""
        yield ", ".join(map(_value, choices[:_CHOICES])) + more
    yield from _bounds(schema)
    if (pattern := schema.get("pattern")) and schema.get("format") not in _FORMATS:
        yield PATTERN_HINTS.get(pattern.removesuffix("$") + PYTHONS_END) or f"matches {pattern}"
    yield from (words.format(schema[key]) for key, words in _NOTES.items() if key in schema)
    if schema.get("uniqueItems"):
        yield "no item twice"
    if schema.get("default") not in (None, "", [], {}):
        yield f"{_value(schema['default'])} by default"


def _bounds(schema: _Json) -> Iterator[str]:
    for key, words in _LIMITS.items():
        if type(limit := schema.get(key)) in (int, float):
            yield words.format(f"{limit:,}")
    for key, noun in _SIZES.items():
        for end, words in (("min", "at least"), ("max", "up to")):
            if size := schema.get(end + key):
                yield f"{words} {size:,} {noun}{'' if size == 1 else 's'}"


def _parts(schema: object, depth: int) -> list[Part]:
    for each in _alternatives(schema) if depth else ():
        if properties := each.get("properties"):
            required = each.get("required", ())
            return [
                Part(name, name in required, _description(part), shape_of(part, depth - 1))
                for name, part in properties.items()
            ]
        if each.get("items"):
            return _parts(each["items"], depth - 1)
    return []


def _description(schema: object) -> str:
    return str(schema.get("description", "")) if isinstance(schema, dict) else ""


def _value(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _VALUE_CHARS else f"{text[:_VALUE_CHARS]}…"
