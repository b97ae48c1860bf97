"""Types JSON values that a model or its host has put in strings: `"[1]"` where a list is wanted.

A string stays as it is wherever the schema may allow a string, and wherever it does not spell a
value of a type that is wanted. Validation then has its say.
"""

import re
from contextlib import suppress
from typing import Any

import msgspec

from piecework_schemas import limits
from piecework_schemas.documents.schema_coercion import member_of
from piecework_schemas.documents.tree import number_in
from piecework_schemas.schema_costs import follow

_ANY = frozenset({"string", "integer", "number", "boolean", "null", "array", "object"})
_TYPES: dict[type, str] = {str: "string", bool: "boolean", list: "array", dict: "object"}
_BOOLEANS = {"true": True, "false": False}
#: As programs write it. The word "none" may mean a zero, which is not the same as a default.
_NOTHING = ("", "null", "None", "undefined")
#: "1.000" may be a thousand, and a float would round a longer whole number.
_WHOLE = re.compile(r"[+-]?(\d+|\d{1,15}\.00?)")
#: A list whose first items are all well typed was written by a program, and is not read on.
_SAMPLED_ITEMS = 20
_ABSENT = object()


class StringCoercion:
    """One request's coercion, which looks at a bounded number of values and schemas."""

    def __init__(self) -> None:
        self._steps_left = limits.COERCION_STEPS
        self._root: object = None

    def typed(self, value: object, schema: object) -> Any:
        self._root = schema
        return self._typed(value, schema, 0)

    def typed_members(self, given: dict[str, Any], schemas: dict[str, Any]) -> dict[str, Any]:
        """Each of `schemas` is a document of its own. A value that means nothing is left out."""
        typed = dict(given)
        for name in given.keys() & schemas.keys():
            self._root = schemas[name]
            if (value := self._member(given[name], schemas[name], 0)) is _ABSENT:
                del typed[name]
            else:
                typed[name] = value
        return typed

    def _member(self, value: object, schema: object, depth: int) -> object:
        if value is None or isinstance(value, str):
            kinds = self._kinds(schema)
            if value is None or ("string" not in kinds and value.strip() in _NOTHING):
                return None if "null" in kinds else _ABSENT
        return self._typed(value, schema, depth)

    def _typed(self, value: object, schema: object, depth: int) -> object:
        self._steps_left -= 1
        if self._steps_left < 0 or depth > limits.NESTING_DEPTH or not schema:
            return value
        if isinstance(value, str) and "string" not in (kinds := self._kinds(schema)):
            value = _spelt_by(value, kinds)
        if isinstance(value, list):
            return self._items(value, self._flattened(schema), depth + 1)
        if isinstance(value, dict) and len(value) <= self._steps_left:
            return self._members(value, self._flattened(schema), depth + 1)
        return value

    def _members(self, value: dict[str, Any], schema: dict[str, Any], depth: int) -> object:
        members = (
            (key, self._member(held, member_of(schema, key), depth)) for key, held in value.items()
        )
        return {key: held for key, held in members if held is not _ABSENT}

    def _items(self, value: list[Any], schema: dict[str, Any], depth: int) -> list[Any]:
        typed: list[Any] = []
        for index, item in enumerate(value):
            if self._steps_left < 0 or (index == _SAMPLED_ITEMS and typed == value[:index]):
                break
            typed.append(self._typed(item, member_of(schema, index), depth))
        return typed + value[len(typed) :]

    def _flattened(self, schema: object) -> dict[str, Any]:
        """The one branch that a list or an object can be meant for, or nothing if that is open."""
        schema = self._resolved(schema)
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            fitting = [each for each in choices if self._kinds(each) & {"array", "object"}]
            return self._resolved(fitting[0]) if len(fitting) == 1 else {}
        if "patternProperties" in schema:
            return schema | {"additionalProperties": None}
        return schema

    def _resolved(self, schema: object) -> dict[str, Any]:
        while isinstance(schema, dict) and "$ref" in schema and self._steps_left > 0:
            self._steps_left -= 1
            try:
                schema = follow(self._root, schema["$ref"].split("/")[1:])
            except LookupError:
                return {}
        return schema if isinstance(schema, dict) else {}

    def _kinds(self, schema: object) -> frozenset[str]:
        """The types that a schema may allow. In doubt, that is all of them."""
        self._steps_left -= 1
        if self._steps_left < 0:
            return _ANY
        schema = self._resolved(schema)
        if declared := schema.get("type"):
            return frozenset([declared] if isinstance(declared, str) else declared)
        if values := schema.get("enum") or ([schema["const"]] if "const" in schema else ()):
            return frozenset(map(_kind_of, values))
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return frozenset().union(*map(self._kinds, choices))
        return _ANY.intersection(*map(self._kinds, schema.get("allOf", ())))


def _kind_of(value: object) -> str:
    return "null" if value is None else _TYPES.get(type(value), "number")


def _spelt_by(text: str, kinds: frozenset[str]) -> object:
    bare = text.strip()
    if "boolean" in kinds and bare.lower() in _BOOLEANS:
        return _BOOLEANS[bare.lower()]
    may_be_number = "number" in kinds or ("integer" in kinds and _WHOLE.fullmatch(bare))
    if may_be_number and (number := number_in(bare)) is not None:
        return number
    if kinds & {"array", "object"}:
        with suppress(msgspec.DecodeError, RecursionError):
            if _kind_of(value := msgspec.json.decode(bare)) in kinds & {"array", "object"}:
                return value
    return text
