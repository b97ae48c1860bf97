"""Commands for the field dictionary."""

from typing import Any

import click

from piecework.cli.catalog import governance
from piecework.cli.marketplace import connect, first, listed
from piecework.cli.options import json_option, limit_option
from piecework.cli.output import print_json, print_table, shortened

_TYPES = ("string", "integer", "number", "boolean", "array", "object")


@click.group(commands=governance.COMMANDS)
def fields() -> None:
    """Read the dictionary, propose fields, and govern it.

    \b
    Examples:
      piecework fields show page_title
      piecework fields propose shoe_size --description "An EU shoe size." \\
        --schema '{"type": "number", "minimum": 15}'
      piecework fields export > dictionary.json
    """


@fields.command("list")
@click.argument("words", nargs=-1)
@click.option(
    "--status",
    type=click.Choice(["approved", "proposed", "rejected", "deprecated"]),
    help="List these instead.",
)
@limit_option
@json_option
def list_fields(
    words: tuple[str, ...], status: str | None, limit: int | None, as_json: bool
) -> None:
    """List the fields that manifests may use, or find some by words.

    \b
    Examples:
      piecework fields list web page
      piecework fields list --status deprecated
    """
    from piecework_schemas.fields import Field

    found = first(listed(Field, "fields", q=" ".join(words) or None, status=status), limit)
    if as_json:
        return print_json(found)
    rows = [(f.name, f.schema.get("type"), f.unit, shortened(f.description)) for f in found]
    return print_table(("FIELD", "TYPE", "UNIT", "DESCRIPTION"), rows, "No fields.")


@fields.command()
@click.argument("name", metavar="FIELD")
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a field, by its name or an alias.

    \b
    Examples:
      piecework fields show page_title
    """
    from piecework.cli.catalog.field_entries import print_field

    (print_json if as_json else print_field)(connect().field(name))


@fields.command()
@click.argument("name", metavar="FIELD")
@click.option("--description", required=True, help="What the value means, for every seller.")
@click.option("--schema", required=True, help='A JSON Schema, @FILE, or a type such as "string".')
@click.option("--unit", help='What a number counts, such as "kg".')
@click.option("--alias", "aliases", multiple=True, help="Another name for it. Repeat for more.")
@json_option
def propose(
    name: str,
    description: str,
    schema: str,
    unit: str | None,
    aliases: tuple[str, ...],
    as_json: bool,
) -> None:
    """Propose a field. It can be used once the operator approves it.

    \b
    Examples:
      piecework fields propose shoe_size --description "An EU shoe size." --schema number
    """
    from piecework.cli.catalog.field_entries import print_proposal

    field = connect().propose_field(name, description, _schema(schema), unit=unit, aliases=aliases)
    (print_json if as_json else print_proposal)(field)


@fields.command()
@click.argument("name", metavar="FIELD")
@limit_option
@json_option
def history(name: str, limit: int | None, as_json: bool) -> None:
    """List what has been done to a field, newest first.

    \b
    Examples:
      piecework fields history page_title
    """
    from piecework_schemas.fields import FieldEvent

    found = first(listed(FieldEvent, "fields", name, "history"), limit)
    if as_json:
        return print_json(found)
    rows = [(event.at, event.action, event.by, event.field.reason) for event in found]
    return print_table(("AT", "ACTION", "BY", "REASON"), rows, "No history.")


@fields.command()
@click.argument("name", metavar="FIELD")
@limit_option
@json_option
def usage(name: str, limit: int | None, as_json: bool) -> None:
    """List who produces and who consumes a field.

    \b
    Examples:
      piecework fields usage page_title
    """
    from piecework_schemas.fields import FieldUse

    found = first(listed(FieldUse, "fields", name, "usage"), limit)
    if as_json:
        return print_json(found)
    rows = [(use.agent, use.capability, use.role, use.optional) for use in found]
    return print_table(("LISTING", "CAPABILITY", "ROLE", "OPTIONAL"), rows, "No listing uses it.")


def _schema(text: str) -> dict[str, Any]:
    from piecework.cli.files import read_document_file
    from piecework_schemas.documents import read_document
    from piecework_schemas.errors import InvalidRequest

    if text in _TYPES:
        return {"type": text}
    if text.startswith("@"):
        return read_document_file(text[1:], dict[str, Any])
    try:
        return read_document(text.encode(errors="replace"), dict[str, Any], InvalidRequest)
    except InvalidRequest as error:
        raise InvalidRequest(f"--schema: {error.detail}") from None
