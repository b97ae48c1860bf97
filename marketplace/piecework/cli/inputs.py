"""A task's input, from `name=value` and `name=@file` on the command line."""

from collections.abc import Callable, Sequence
from typing import Any

import click
import msgspec

from piecework.cli.files import read_text
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput, TooLarge, quoted
from piecework_schemas.fields import Field

#: Twice a task's limit, because a file in UTF-16 may halve on its way into JSON.
FILE_BYTES = 2 * limits.TASK_BYTES

_EXPECTED = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": 'a JSON list, like ["a", "b"]',
    "object": 'a JSON object, like {"a": 1}',
}


def read_input(arguments: Sequence[str], field_named: Callable[[str], Field]) -> dict[str, Any]:
    """Each value is typed by its field's schema. Files are read before any field is looked up."""
    if len(arguments) > limits.INPUT_FIELDS:
        raise TooLarge(f"A task may have {limits.INPUT_FIELDS} input fields at most.")
    pairs = [_split(argument) for argument in arguments]
    if sum(value == "@-" for _, value in pairs) > 1:
        raise click.UsageError("Only one field can be read from standard input.")
    values: dict[str, Any] = {}
    for name, text in [(name, _text(value)) for name, value in pairs]:
        field = field_named(name)
        if field.name in values:
            raise click.UsageError(f'"{field.name}" is given twice. Write a list as JSON.')
        values[field.name] = _typed(text, field)
    return values


def _split(argument: str) -> tuple[str, str]:
    name, equals, value = argument.partition("=")
    if not (name and equals):
        raise click.UsageError(f"{quoted(argument)} is not name=value or name=@file.")
    return name, value


def _text(value: str) -> str:
    if value.startswith("@") and not value.startswith("@@"):
        return read_text(value[1:], FILE_BYTES)
    return value.removeprefix("@")


def _typed(text: str, field: Field) -> object:
    kinds = _kinds(field.schema)
    if "string" in kinds:
        return text
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        if not kinds:
            return text
    expected = " or ".join(words for kind, words in _EXPECTED.items() if kind in kinds)
    raise InvalidInput(f"{field.name}: {quoted(text)} is not {expected or 'JSON'}.")


def _kinds(schema: object) -> set[str]:
    """The JSON types that a schema names, as far as it does."""
    if not isinstance(schema, dict):
        return set()
    if declared := schema.get("type"):
        return {declared} if isinstance(declared, str) else set(declared)
    if any(isinstance(choice, str) for choice in schema.get("enum", [schema.get("const")])):
        return {"string"}
    branches = [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())]
    return {kind for branch in branches for kind in _kinds(branch)}
