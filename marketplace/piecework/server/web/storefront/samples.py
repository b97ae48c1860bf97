"""An input to show a call with: the seller's own example, or values that fit the fields."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from math import floor
from typing import Any

from piecework.server.market.dictionary import Dictionary, Entry
from piecework.server.market.examples import named_example
from piecework.server.web.storefront.unrolling import unrolled
from piecework_schemas import wire
from piecework_schemas.errors import InvalidInput
from piecework_schemas.manifests import Capability

#: Stands where only the reader can have a file's id.
FILE_ID = "FILE_ID"

_EXAMPLE_BYTES = 2_000
_DEPTH = 4
_GUESSES = 20
_MOST_REPEATS = 200
_SENTENCE = "Water mills ground grain. A few still turn."
_ADDRESS = "https://example.com/mills"
_BY_FORMAT = {
    "file": FILE_ID,
    "email": "ada@example.com",
    "uri": _ADDRESS,
    "date": "2030-01-31",
    "date-time": "2030-01-31T09:00:00Z",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
}
#: By the last word of a field's name.
_BY_NAME = {
    "html": f"<title>Mills</title><p>{_SENTENCE}</p>",
    "url": _ADDRESS,
    "urls": _ADDRESS,
    "name": "Acme",
    "title": "Water mills",
    "message": "Hello! What can you do for me?",
}
#: Between them, these fit the commonest patterns.
_SHORT_TEXTS = ("example", "USD", "en", _ADDRESS, "12345", "A")


def sample_input(capability: Capability, dictionary: Dictionary) -> dict[str, Any]:
    """The capability has its fields' own names. A value is None where no guess fits."""
    for example in capability.examples:
        if len(wire.encode(example.input)) <= _EXAMPLE_BYTES:
            with suppress(InvalidInput):
                return named_example(example, capability, dictionary).input
    return {name: _sample(dictionary[name]) for name in capability.inputs}


def _sample(entry: Entry) -> Any:
    guesses = _guesses(unrolled(entry.field.schema), entry.name, _DEPTH)
    return next(filter(entry.schema.accepts, islice(guesses, _GUESSES)), None)


def _guesses(schema: object, name: str, depth: int) -> Iterator[Any]:
    """The likeliest first."""
    if not isinstance(schema, dict) or not depth:
        return
    if isinstance(examples := schema.get("examples"), list):
        yield from examples
    yield from (schema[key] for key in ("const", "default") if key in schema)
    yield from schema.get("enum", ())
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
        yield from _guesses(choice, name, depth - 1)
    types = schema.get("type", "string")
    for kind in types if isinstance(types, list) else [types]:
        yield from _of_type(kind, schema, name, depth - 1)


def _of_type(kind: str, schema: dict[str, Any], name: str, depth: int) -> Iterator[Any]:
    if kind == "string":
        yield from _texts(schema, name)
    elif kind in ("integer", "number"):
        yield from _numbers(schema)
    elif kind == "boolean":
        yield True
    elif kind == "array":
        count = int(min(max(1, schema.get("minItems", 1)), _DEPTH))
        yield from ([item] * count for item in _guesses(schema.get("items", {}), name, depth))
    elif kind == "object":
        parts, keys = schema.get("properties", {}), schema.get("required", ())
        yield {key: next(_guesses(parts.get(key, {}), key, depth), None) for key in keys}


def _texts(schema: dict[str, Any], name: str) -> Iterator[str]:
    known = _BY_FORMAT.get(schema.get("format", "")) or _BY_NAME.get(name.rpartition("_")[2])
    yield known or _SENTENCE
    yield from _SHORT_TEXTS
    yield "a" * int(min(schema.get("minLength", 1), _MOST_REPEATS))


def _numbers(schema: dict[str, Any]) -> Iterator[float]:
    least = schema.get("minimum", schema.get("exclusiveMinimum", 0))
    most = schema.get("maximum", schema.get("exclusiveMaximum", least + 6))
    yield from (3,) if least < 3 < most else ()
    yield from (floor(least) + 1, least, most, least / 2 + most / 2, schema.get("multipleOf", 1))
