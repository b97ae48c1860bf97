"""Describes JSON Schemas in words, for the tables of fields and for the API reference."""

import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.http.named_schemas import DEFAULT
from piecework_schemas import limits
from piecework_schemas.catalog import ContractTerms
from piecework_schemas.fields import Field
from piecework_schemas.manifests import Capability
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


class TypeWord(Struct, frozen=True):
    text: str
    #: The name of the OpenAPI schema that the word links to.
    shape: str | None = None


class SchemaProperty(Struct, frozen=True):
    """A key of an object."""

    name: str
    is_required: bool
    description: str
    shape: "SchemaSummary"


class SchemaSummary(Struct, frozen=True):
    kind: list[TypeWord]
    rules: list[str]
    #: The properties of an object, or of a list's items.
    parts: list[SchemaProperty]


def summarize_schema(schema: object, depth: int = _DEPTH) -> SchemaSummary:
    """The target of a `$ref` is named, and not described."""
    rules = [rule for each in _alternatives(schema) for rule in _rules(each)]
    return SchemaSummary(kind_of(schema, depth), list(dict.fromkeys(rules)), _parts(schema, depth))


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


def kind_of(schema: object, depth: int = _DEPTH) -> list[TypeWord]:
    kinds = dict.fromkeys(_one_kind(each, depth) for each in _alternatives(schema))
    return [word for kind in kinds for word in (TypeWord("or"), *kind)][1:]


def _one_kind(schema: _Json, depth: int) -> tuple[TypeWord, ...]:
    if name := str(schema.get("$ref", "")).rpartition("/")[2]:
        return (TypeWord(name, name),)
    if depth and schema.get("type") == "array" and schema.get("items"):
        return (TypeWord("list of"), *map(_plural, kind_of(schema["items"], depth - 1)))
    if depth and (values := schema.get("additionalProperties")):
        return (TypeWord("map of"), *map(_plural, kind_of(values, depth - 1)))
    if "enum" in schema or "const" in schema:
        return (TypeWord("choice"),)
    named = _FORMATS.get(schema.get("format", "")) or _TYPES.get(schema.get("type", ""))
    return (TypeWord(named or "any value"),)


def _plural(word: TypeWord) -> TypeWord:
    return TypeWord(f"{word.text}s") if word.text in _COUNTABLE else word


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
    if (default := schema.get("default", schema.get(DEFAULT))) not in (None, "", [], {}):
        yield f"{_value(default)} by default"


def _bounds(schema: _Json) -> Iterator[str]:
    for key, words in _LIMITS.items():
        if type(limit := schema.get(key)) in (int, float):
            yield words.format(f"{limit:,}")
    for key, noun in _SIZES.items():
        for end, words in (("min", "at least"), ("max", "up to")):
            if size := schema.get(end + key):
                yield f"{words} {size:,} {noun}{'' if size == 1 else 's'}"


def _parts(schema: object, depth: int) -> list[SchemaProperty]:
    for each in _alternatives(schema) if depth else ():
        if properties := each.get("properties"):
            required = each.get("required", ())
            return [
                SchemaProperty(
                    name, name in required, _description(part), summarize_schema(part, depth - 1)
                )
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


def inline_refs(schema: _Json) -> _Json:
    """Inline `$ref` and `allOf`, so that the schema can be read from the top."""
    return _RefInliner(schema).of(schema, limits.NESTING_DEPTH)


class _RefInliner:
    def __init__(self, root: _Json) -> None:
        self._root = root
        self._parts_left = limits.SCHEMA_PARTS

    def of(self, schema: object, depth: int) -> _Json:
        self._parts_left -= 1
        if not isinstance(schema, dict) or not depth or self._parts_left < 0:
            return {}
        bases = [self._target(schema["$ref"])] if "$ref" in schema else []
        whole: _Json = {}
        for base in (*bases, *schema.get("allOf", ())):
            whole = _merged(whole, self.of(base, depth - 1))
        return _merged(whole, self._own(schema, depth - 1))

    def _own(self, schema: _Json, depth: int) -> _Json:
        own = {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}
        for key in own.keys() & {"items", "additionalProperties"}:
            own[key] = self.of(own[key], depth)
        for key in own.keys() & {"anyOf", "oneOf"}:
            own[key] = [self.of(each, depth) for each in own[key]]
        if parts := own.get("properties"):
            own["properties"] = {name: self.of(part, depth) for name, part in parts.items()}
        return own

    def _target(self, reference: str) -> object:
        """Resolves only local JSON pointers that pass through objects. Others give None."""
        start, *keys = unquote(reference).split("/")
        target: object = self._root if start == "#" else None
        for key in (key.replace("~1", "/").replace("~0", "~") for key in keys):
            target = target.get(key) if isinstance(target, dict) else None
        return target


def _merged(first: _Json, second: _Json) -> _Json:
    both = first | second
    if "properties" in first and "properties" in second:
        both["properties"] = first["properties"] | second["properties"]
    if "required" in first and "required" in second:
        both["required"] = first["required"] + second["required"]
    return both


class FieldRow(Struct, frozen=True):
    field: Field
    kind: list[TypeWord]
    is_optional: bool


def row_of(field: Field, *, is_optional: bool = False) -> FieldRow:
    return FieldRow(field, kind_of(inline_refs(field.schema)), is_optional)


def sides_of(
    terms: Capability | ContractTerms, dictionary: Dictionary
) -> dict[str, list[FieldRow]]:
    sides = {
        "Takes": (terms.inputs, terms.optional_inputs),
        "Gives": (terms.outputs, terms.optional_outputs),
    }
    return {
        title: [
            row_of(dictionary[name].field, is_optional=name in optional)
            for name in required + optional
        ]
        for title, (required, optional) in sides.items()
    }
