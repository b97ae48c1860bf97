"""A task's input, from `name=value` and `name=@file` on the command line."""

from collections.abc import Sequence
from typing import Any

import click
import msgspec

from piecework.cli.files import read_text
from piecework.cli.uploads import upload_once
from piecework.sdk.client import Client
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput, NotFound, TooLarge, quoted
from piecework_schemas.fields import Field
from piecework_schemas.files import FILE_FORMAT, SEND_AS_FILE

#: Twice a task's limit, because a file in UTF-16 may halve on its way into JSON.
FILE_BYTES = 2 * limits.TASK_BYTES

_EXPECTED = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": 'a JSON list, like ["a", "b"]',
    "object": 'a JSON object, like {"a": 1}',
}


def read_input(arguments: Sequence[str], client: Client) -> dict[str, Any]:
    """Each value is typed by its field's schema. A list of files takes its name once a file."""
    fields: dict[str, Field] = {}
    given: dict[str, list[str]] = {}
    for name, value in _pairs(arguments):
        field = _field(name, client)
        fields[field.name] = field
        given.setdefault(field.name, []).append(value)
    return {name: _value(given[name], field, client) for name, field in fields.items()}


def _field(name: str, client: Client) -> Field:
    try:
        return client.field(name)
    except NotFound as fault:
        raise InvalidInput(f"input: {fault.detail}") from None


def _pairs(arguments: Sequence[str]) -> list[tuple[str, str]]:
    if len(arguments) > limits.INPUT_FIELDS:
        raise TooLarge(f"A task may have {limits.INPUT_FIELDS} input fields at most.")
    pairs = [_split(argument) for argument in arguments]
    if sum(value == "@-" for _, value in pairs) > 1:
        raise click.UsageError("Only one field can be read from standard input.")
    return pairs


def _value(given: list[str], field: Field, client: Client) -> object:
    are_files = all(map(_names_a_file, given))
    if are_files and any(_is_file(each.get("items")) for each in _branches(field.schema)):
        return [upload_once(client, value[1:]).id for value in given]
    if len(given) > 1:
        raise click.UsageError(f'"{field.name}" is given twice. Write a list as JSON.')
    if are_files and _is_file(field.schema):
        return upload_once(client, given[0][1:]).id
    return _typed(_text(given[0]), field)


def _names_a_file(value: str) -> bool:
    return value.startswith("@") and not value.startswith("@@")


def _split(argument: str) -> tuple[str, str]:
    name, equals, value = argument.partition("=")
    if not (name and equals):
        raise click.UsageError(f"{quoted(argument)} is not name=value or name=@file.")
    return name, value


def _text(value: str) -> str:
    if not _names_a_file(value):
        return value.removeprefix("@")
    try:
        return read_text(value[1:], FILE_BYTES)
    except TooLarge as fault:
        raise TooLarge(f"{fault.detail} {SEND_AS_FILE}") from None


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


def _is_file(schema: object) -> bool:
    return any(each.get("format") == FILE_FORMAT for each in _branches(schema))


def _kinds(schema: object) -> set[str]:
    """The JSON types that a schema names, as far as it does."""
    if not isinstance(schema, dict):
        return set()
    if declared := schema.get("type"):
        return {declared} if isinstance(declared, str) else set(declared)
    if any(isinstance(choice, str) for choice in schema.get("enum", [schema.get("const")])):
        return {"string"}
    return {kind for branch in _branches(schema)[1:] for kind in _kinds(branch)}


def _branches(schema: object) -> list[dict[str, Any]]:
    """A schema, and then those that it combines."""
    if not isinstance(schema, dict):
        return []
    combined = [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())]
    return [schema, *(each for each in combined if isinstance(each, dict))]
