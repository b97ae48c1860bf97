"""Commands for the field dictionary."""

import json
from typing import TYPE_CHECKING, Any

import click

from piecework.cli.marketplace import connect, request
from piecework.cli.output import json_option, print_facts, print_json, print_table, shortened

if TYPE_CHECKING:
    from piecework_schemas.fields import Field

_TYPES = ("string", "integer", "number", "boolean", "array", "object")


@click.group()
def fields() -> None:
    """Read the dictionary, and propose new fields.

    \b
    Examples:
      piecework fields show page_title
      piecework fields propose shoe_size --description "An EU shoe size." \\
        --schema '{"type": "number", "minimum": 15}'
    """


@fields.command("list")
@click.option("--proposed", is_flag=True, help="List the fields that await approval instead.")
@json_option
def list_fields(proposed: bool, as_json: bool) -> None:
    """List the fields that manifests may use."""
    found = list(connect().fields(status="proposed" if proposed else None))
    if as_json:
        return print_json(found)
    rows = [(f.name, f.schema.get("type"), f.unit, shortened(f.description)) for f in found]
    return print_table(("FIELD", "TYPE", "UNIT", "DESCRIPTION"), rows, "No fields.")


@fields.command()
@click.argument("name")
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a field, by its name or an alias."""
    (print_json if as_json else _print_field)(connect().field(name))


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
    field = connect().propose_field(name, description, _schema(schema), unit=unit, aliases=aliases)
    (print_json if as_json else _print_field)(field)


@fields.command()
@click.argument("name")
@json_option
def approve(name: str, as_json: bool) -> None:
    """Approve a proposed field, as the operator."""
    from piecework_schemas.fields import Field

    (print_json if as_json else _print_field)(request("POST", Field, "fields", name, "approve"))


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


def _print_field(field: "Field") -> None:
    print_facts(
        {
            "Field": field.name,
            "Status": field.status,
            "Description": field.description,
            "Schema": json.dumps(field.schema, ensure_ascii=False),
            "Unit": field.unit,
            "Aliases": field.aliases,
        }
    )
