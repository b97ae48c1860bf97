"""A task's input, from `name=value` and `name=@file` on the command line."""

import os
from collections.abc import Sequence
from typing import Any

import click

from piecework.cli.buying.input_values import names_a_file, value_of
from piecework.cli.buying.uploads import upload_once
from piecework.cli.output import print_warning
from piecework.sdk.client import Client
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput, NotFound, TooLarge, quoted
from piecework_schemas.fields import Field
from piecework_schemas.files import FILE_FORMAT
from piecework_schemas.schema_values import branches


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
    are_files = all(map(names_a_file, given))
    if are_files and any(_is_file(each.get("items")) for each in branches(field.schema)):
        return [upload_once(client, value[1:]).id for value in given]
    if len(given) > 1:
        raise click.UsageError(f'"{field.name}" is given twice. Write a list as JSON.')
    if are_files and _is_file(field.schema):
        return upload_once(client, given[0][1:]).id
    if not are_files and os.path.isfile(given[0]):  # noqa: PTH113 (Path raises on a long text)
        print_warning(
            f"{field.name} is the text {quoted(given[0])}, not that file's content. "
            f"For the content, write {field.name}=@{given[0]}"
        )
    return value_of(given[0], field)


def _split(argument: str) -> tuple[str, str]:
    name, equals, value = argument.partition("=")
    if not (name and equals):
        raise click.UsageError(f"{quoted(argument)} is not name=value or name=@file.")
    return name, value


def _is_file(schema: object) -> bool:
    return any(each.get("format") == FILE_FORMAT for each in branches(schema))
