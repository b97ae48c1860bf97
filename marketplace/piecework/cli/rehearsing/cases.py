"""Cases to rehearse an agent on: from a file, from its manifest, or from the command line."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import click
from msgspec import Meta, Struct

from piecework.cli.buying.input_values import value_of
from piecework.cli.files import read_bytes
from piecework.cli.output import shortened
from piecework.cli.rehearsing.rehearsal import Rehearsal, Rehearsed
from piecework.kit.trimming import as_json
from piecework.server.market.examples import checked_example
from piecework.server.tasks.verifier import failed_checks
from piecework_schemas import limits
from piecework_schemas.checks import Check
from piecework_schemas.errors import InvalidInput, quoted
from piecework_schemas.manifests import Example, Manifest
from piecework_schemas.names import CapabilityId, FieldName, Label
from piecework_schemas.requests import Reply
from piecework_schemas.tasks import Outcome


class Case(Struct, frozen=True, forbid_unknown_fields=True):
    """One call, and what to expect of it."""

    name: Label
    capability: CapabilityId
    input: dict[FieldName, Any]
    #: Cases that share one are turns of it, in the file's order. All others are strangers.
    conversation: Label | None = None
    replies: tuple[Reply, ...] = ()
    outcome: Outcome = "verified"
    output: dict[FieldName, Any] = {}
    checks: dict[FieldName, Check] = {}
    #: Those that it should call. A call of any other is a wrong one.
    skills: tuple[str, ...] | None = None


Cases = Annotated[list[Case], Meta(min_length=1, max_length=limits.CASES_PER_FILE)]


def example_cases(manifest: Manifest, *, with_effects: bool) -> list[Case]:
    return [
        Case(f"{each.id}[{index}]", each.id, given.input, output=given.output, checks=given.checks)
        for each in manifest.capabilities
        if with_effects or not each.effects
        for index, given in enumerate(each.examples)
    ]


def expected(case: Case, rehearsal: Rehearsal, folder: Path) -> Example:
    """In the dictionary's own names, with each `@PATH` in a file field made a file."""
    given = Example(_with_files(case.input, rehearsal, folder), case.output, case.checks)
    return checked_example(given, rehearsal.capability(case.capability), rehearsal.dictionary)


def shortfalls(result: Rehearsed, outcome: Outcome, example: Example) -> Iterator[str]:
    if result.outcome != outcome:
        yield f"The outcome is {result.outcome}, not {outcome}. {result.detail or ''}".strip()
        return
    for name, value in example.output.items():
        if (given := result.output.get(name)) != value:
            yield f'"{name}" is {shortened(as_json(given))}, not {shortened(as_json(value))}.'
    yield from (f'There is no "{name}".' for name in example.checks if name not in result.output)
    yield from failed_checks(result.output, example.checks)


def typed_input(arguments: Sequence[str], rehearsal: Rehearsal) -> dict[str, Any]:
    """From `name=value` and `name=@file`. A value is text if its field allows, and else JSON."""
    input = {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if not equals or name in input:
            raise click.UsageError(f"{quoted(argument)} is not name=value, or repeats a name.")
        if not rehearsal.dictionary.find(name):
            raise InvalidInput(f"input: {rehearsal.dictionary.explain_unknown(name)}")
        input[name] = _typed(name, text, rehearsal)
    return input


def _typed(name: str, text: str, rehearsal: Rehearsal) -> object:
    field = rehearsal.dictionary[name].field
    if text.startswith("@") and rehearsal.dictionary.holds_files([name]):
        return [text] if field.schema.get("type") == "array" else text
    return value_of(text, field)


def _with_files(input: dict[str, Any], rehearsal: Rehearsal, folder: Path) -> dict[str, Any]:
    def stored(value: object) -> object:
        if isinstance(value, list):
            return [stored(each) for each in value]
        if not (isinstance(value, str) and value.startswith("@")):
            return value
        path = folder / value[1:]
        return rehearsal.stores.keep_file(read_bytes(str(path), limits.FILE_BYTES), path.name).id

    dictionary = rehearsal.dictionary
    return {
        name: stored(value) if dictionary.find(name) and dictionary.holds_files([name]) else value
        for name, value in input.items()
    }
