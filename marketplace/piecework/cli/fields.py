"""Commands for the field dictionary."""

from typing import TYPE_CHECKING, Any

import click

from piecework.cli import governance
from piecework.cli.marketplace import connect, listed
from piecework.cli.output import json_option, print_json, print_table, shortened

if TYPE_CHECKING:
    from piecework_schemas.fields import FieldStatus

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
@click.option(
    "--status",
    type=click.Choice(["approved", "proposed", "rejected", "deprecated"]),
    help="List these instead.",
)
@json_option
def list_fields(status: "FieldStatus | None", as_json: bool) -> None:
    """List the fields that manifests may use."""
    found = list(connect().fields(status=status))
    if as_json:
        return print_json(found)
    rows = [(f.name, f.schema.get("type"), f.unit, shortened(f.description)) for f in found]
    return print_table(("FIELD", "TYPE", "UNIT", "DESCRIPTION"), rows, "No fields.")


@fields.command()
@click.argument("name")
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a field, by its name or an alias."""
    from piecework.cli.field_entries import print_field

    (print_json if as_json else print_field)(connect().field(name))


@fields.command()
@click.argument("name")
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
    """Propose a field. It can be used once the operator approves it."""
    from piecework.cli.field_entries import print_proposal

    field = connect().propose_field(name, description, _schema(schema), unit=unit, aliases=aliases)
    (print_json if as_json else print_proposal)(field)


@fields.command()
@click.argument("name")
@json_option
def history(name: str, as_json: bool) -> None:
    """List what has been done to a field, newest first."""
    from piecework_schemas.fields import FieldEvent

    found = list(listed(FieldEvent, "fields", name, "history"))
    if as_json:
        return print_json(found)
    rows = [(event.at, event.action, event.by, event.field.reason) for event in found]
    return print_table(("AT", "ACTION", "BY", "REASON"), rows, "No history.")


@fields.command()
@click.argument("name")
@json_option
def usage(name: str, as_json: bool) -> None:
    """List who produces and who consumes a field."""
    from piecework_schemas.fields import FieldUse

    found = list(listed(FieldUse, "fields", name, "usage"))
    if as_json:
        return print_json(found)
    rows = [(use.agent, use.capability, use.role, use.optional) for use in found]
    return print_table(("LISTING", "CAPABILITY", "ROLE", "OPTIONAL"), rows, "No listing uses it.")


def _schema(text: str) -> dict[str, Any]:
    from piecework.cli.files import read_bytes
    from piecework_schemas import limits
    from piecework_schemas.documents import read_document
    from piecework_schemas.errors import InvalidRequest

    if text in _TYPES:
        return {"type": text}
    from_file = text.startswith("@")
    data = (
        read_bytes(text[1:], limits.REQUEST_BYTES) if from_file else text.encode(errors="replace")
    )
    try:
        return read_document(data, dict[str, Any], InvalidRequest)
    except InvalidRequest as error:
        raise InvalidRequest(f"--schema: {error.detail}") from None
