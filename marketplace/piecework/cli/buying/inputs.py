"""Parsing a task's input from `name=value` and `name=@file` on the command line."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import click

from piecework.cli.files import display_name, read_text
from piecework.cli.output import print_warning
from piecework.cli.transfers import upload_once
from piecework.rules.page_addresses import address_fault
from piecework.sdk.client.sync_client import Client
from piecework.sdk.client.transport import path
from piecework_schemas import limits
from piecework_schemas.catalog import CapabilityDetail
from piecework_schemas.documents.reader import read_value, syntax_of
from piecework_schemas.documents.schema_coercion import branches, types_of
from piecework_schemas.errors import InvalidInput, NotFound, TooLarge, quoted
from piecework_schemas.fields import Field, OwnField
from piecework_schemas.files import FILE_FORMAT, SEND_AS_FILE
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import Task
from piecework_schemas.workflows import Workflow

_EXPECTED = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": 'a JSON list, like ["a", "b"]',
    "object": 'a JSON object, like {"a": 1}',
}
#: A string with one of these keywords is a code or an address, so a file's trailing newline is not
#: part of it.
_FORMAT_KEYWORDS = frozenset({"enum", "const", "format", "pattern"})


#: A capability's id, and the listing that it is pinned to or served by.
Target = tuple[str, str | None]


def read_input(
    arguments: Sequence[str], client: Client, targets: Iterable[Target] = ()
) -> dict[str, Any]:
    """Parse each value by its field's schema. A list of files repeats its name for each file."""
    fields: dict[str, Field] = {}
    given: dict[str, list[str]] = {}
    pairs = _pairs(arguments)
    own = own_fields(targets, client) if pairs else {}
    for name, value in pairs:
        field = own.get(name) or _field(name, client, is_lenient=bool(own))
        fields[field.name] = field
        given.setdefault(field.name, []).append(value)
    return {name: _value(given[name], field, client) for name, field in fields.items()}


def targets_of(order: TaskRequest | Task) -> list[Target]:
    if isinstance(order, Task):
        return [
            (step.capability, step.agent) for step in order.steps if step.status == "input_required"
        ]
    if order.capability:
        return [(order.capability, order.agent)]
    steps = order.workflow.steps if isinstance(order.workflow, Workflow) else order.workflow
    return [(step.capability, step.agent or order.agent) for step in steps or ()]


def own_fields(targets: Iterable[Target], client: Client) -> dict[str, Field]:
    """The sellers' own fields of these capabilities. The order itself reports an unknown one."""
    found: list[OwnField] = []
    for id, agent in dict.fromkeys(targets):
        with suppress(NotFound):
            if agent and (offered := [c for c in client.listing(agent).capabilities if c.id == id]):
                found += offered[0].fields or ()
            else:
                found += client.request("GET", path("capabilities", id), CapabilityDetail).fields
    return {each.name: Field(each.name, each.description, each.schema) for each in reversed(found)}


def _field(name: str, client: Client, *, is_lenient: bool) -> Field:
    """With `is_lenient`, an unknown name is left for the order to refuse, with the right hint."""
    try:
        return client.field(name)
    except NotFound as fault:
        if is_lenient:
            return Field(name, name, {})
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
    if (
        not are_files
        and field.status == "approved"
        and (fault := address_fault(field.name, given[0]))
    ):
        raise InvalidInput(
            f"{field.name}: {fault} Write {field.name}=@FILE, or pipe it in: "
            f"curl -fsSL URL | piecework ... {field.name}=@-"
        )
    if not are_files and os.path.isfile(given[0]):  # noqa: PTH113 (Path raises on a long text)
        print_warning(
            f"{field.name} is the text {quoted(given[0])}, not that file's content. "
            f"For the content, write {field.name}=@{given[0]}"
        )
    return parse_value(given[0], field)


def _split(argument: str) -> tuple[str, str]:
    name, equals, value = argument.partition("=")
    if not (name and equals):
        raise click.UsageError(f"{quoted(argument)} is not name=value or name=@file.")
    return name, value


def _is_file(schema: object) -> bool:
    return any(each.get("format") == FILE_FORMAT for each in branches(schema))


def parse_value(given: str, field: Field) -> object:
    """Text if the field allows, and else JSON. A file may be YAML or TOML, if it is named so."""
    if names_a_file(given):
        return _value_in(given[1:], field)
    text, kinds = given.removeprefix("@"), types_of(field.schema)
    if text == "null" and "null" in kinds:
        return None
    try:
        return text if "string" in kinds else read_value(text, "json")
    except InvalidInput as fault:
        if not kinds:
            return text
        cause = f" {fault.detail.removeprefix('line 1: ')}" if text.startswith(("[", "{")) else ""
    expected = " or ".join(words for kind, words in _EXPECTED.items() if kind in kinds)
    raise InvalidInput(f"{field.name}: {quoted(text)} is not {expected or 'JSON'}.{cause}")


def names_a_file(given: str) -> bool:
    return given.startswith("@") and not given.startswith("@@")


def _value_in(file: str, field: Field) -> object:
    text, kinds, syntax = _text_in(file), types_of(field.schema), syntax_of(file)
    if "string" in kinds:
        has_format = any(_FORMAT_KEYWORDS & each.keys() for each in branches(field.schema))
        return text.rstrip("\n") if has_format else text
    try:
        return read_value(text, syntax or "json", field.schema)
    except InvalidInput as fault:
        if not (kinds or syntax):
            return text
        raise InvalidInput(f"{field.name}: {display_name(file)}: {fault.detail}") from None


def _text_in(file: str) -> str:
    try:
        return read_text(file, limits.TEXT_FILE_BYTES)
    except TooLarge as fault:
        raise TooLarge(f"{fault.detail} {SEND_AS_FILE}") from None
