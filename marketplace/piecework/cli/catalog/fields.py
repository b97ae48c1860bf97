"""The `fields` commands: reading the dictionary, proposing fields, and the operator's decisions."""

from types import NoneType
from typing import TYPE_CHECKING, Any

import click

from piecework.cli.api import connect, list_items_at, request, take
from piecework.cli.options import FILE, account_option, json_option, limit_option, yes_option
from piecework.cli.output import (
    print_details,
    print_done,
    print_json,
    print_list,
    print_table,
    shortened,
)
from piecework.cli.terminal import confirm, show_progress

if TYPE_CHECKING:
    from piecework_schemas.fields import Field, Import, Proposal

_TYPES = ("string", "integer", "number", "boolean", "array", "object")

_digest_option = click.option(
    "--digest", help="Refuse if the definition no longer has this digest."
)


@click.group()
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

    found = take(list_items_at(Field, "fields", q=" ".join(words) or None, status=status), limit)
    rows = [(f.name, f.schema.get("type"), f.unit, shortened(f.description)) for f in found]
    print_list(found, as_json, ("FIELD", "TYPE", "UNIT", "DESCRIPTION"), rows, "No fields.")


@fields.command()
@click.argument("name", metavar="FIELD")
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a field, by its name or an alias.

    \b
    Examples:
      piecework fields show page_title
    """

    (print_json if as_json else _print_field)(connect().field(name))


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

    A proposal reserves its name, but not its aliases, for 14 days.

    \b
    Examples:
      piecework fields propose shoe_size --description "An EU shoe size." --schema number
    """

    field = connect().propose_field(name, description, _schema(schema), unit=unit, aliases=aliases)
    (print_json if as_json else _print_proposal)(field)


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

    found = take(list_items_at(FieldEvent, "fields", name, "history"), limit)
    rows = [(event.at, event.action, event.by, event.field.reason) for event in found]
    print_list(found, as_json, ("AT", "ACTION", "BY", "REASON"), rows, "No history.")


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

    found = take(list_items_at(FieldUse, "fields", name, "usage"), limit)
    rows = [(use.agent, use.capability, use.role, use.optional) for use in found]
    print_list(
        found, as_json, ("LISTING", "CAPABILITY", "ROLE", "OPTIONAL"), rows, "No listing uses it."
    )


@fields.command()
@account_option
@limit_option
@json_option
def proposals(account: str | None, limit: int | None, as_json: bool) -> None:
    """List the review queue, or your own proposals.

    \b
    Examples:
      piecework fields proposals --account acme
    """
    from piecework_schemas.fields import Proposal

    found = take(list_items_at(Proposal, "proposals", proposer=account), limit)
    headings = ("FIELD", "BY", "STATUS", "NEAR-DUPLICATES", "DESCRIPTION", "REASON", "DIGEST")
    rows = [
        (
            each.name,
            each.proposed_by,
            each.status,
            [near.name for near in each.near_duplicates],
            shortened(each.description),
            each.reason,
            each.digest,
        )
        for each in found
    ]
    print_list(found, as_json, headings, rows, "No proposals.")


@fields.command()
@click.argument("name", metavar="FIELD")
@_digest_option
@json_option
def approve(name: str, digest: str | None, as_json: bool) -> None:
    """Approve a proposed field, as the operator.

    \b
    Examples:
      piecework fields approve shoe_size
    """
    _decide(name, "approve", None, as_json, digest=digest)


@fields.command()
@limit_option
@json_option
def common(limit: int | None, as_json: bool) -> None:
    """List the own fields that several sellers declare alike, as the operator.

    \b
    Examples:
      piecework fields common
    """
    from piecework_schemas.opportunities import CommonField

    found = take(list_items_at(CommonField, "common-fields"), limit)
    rows = [
        (it.name, it.schema["type"], it.sellers, it.digest, shortened(it.description))
        for it in found
    ]
    headings = ("FIELD", "TYPE", "SELLERS", "DIGEST", "DESCRIPTION")
    print_list(found, as_json, headings, rows, "No two sellers declare a field alike.")


@fields.command()
@click.argument("common_name", metavar="FIELD")
@click.option("--name", help="Its name in the dictionary. By default, the sellers' own.")
@click.option("--description", help="By default, the one that most of them give.")
@_digest_option
@json_option
def promote(common_name: str, as_json: bool, **promotion: str | None) -> None:
    """Add a common field to the dictionary and offer it to its sellers, as the operator.

    \b
    Examples:
      piecework fields promote shoe_size
    """
    from piecework_schemas.fields import Field

    field = request("POST", Field, "common-fields", common_name, "promote", body=promotion)
    (print_json if as_json else _print_field)(field)


@fields.command()
@click.argument("name", metavar="FIELD")
@yes_option
@json_option
def withdraw(name: str, yes: bool, as_json: bool) -> None:
    """Take back your own proposal.

    \b
    Examples:
      piecework fields withdraw shoe_size
    """
    confirm(f"Withdraw {name}, and delete its history?", yes)
    request("DELETE", NoneType, "proposals", name)
    print_done(f"Withdrew {name}.", {"name": name, "withdrawn": True}, as_json)


@fields.command()
@click.argument("name", metavar="FIELD")
@click.option("--reason", required=True, help="Why, for its proposer.")
@json_option
def reject(name: str, reason: str, as_json: bool) -> None:
    """Reject a proposed field, as the operator.

    \b
    Examples:
      piecework fields reject shoe_size --reason "Say which country's sizes"
    """
    _decide(name, "reject", {"reason": reason}, as_json)


@fields.command()
@click.argument("name", metavar="FIELD")
@click.option(
    "--into", "replaced_by", required=True, metavar="FIELD", help="The field that it equals."
)
@click.option("--reason", help="Why, for its proposer.")
@_digest_option
@json_option
def merge(name: str, digest: str | None, as_json: bool, **merger: str | None) -> None:
    """Accept a proposal as another name for a field, as the operator.

    \b
    Examples:
      piecework fields merge headline --into page_title
    """
    _decide(name, "merge", merger, as_json, digest=digest)


@fields.command()
@click.argument("name", metavar="FIELD")
@click.option("--replaced-by", required=True, metavar="FIELD", help="The field to use instead.")
@click.option("--reason", help="Why.")
@json_option
def deprecate(name: str, as_json: bool, **deprecation: str | None) -> None:
    """Make a field an alias of an equivalent one, as the operator.

    This cannot be undone. The two must have the same unit and schema, and no current capability may
    use both. Outputs then have the value under both names.

    \b
    Examples:
      piecework fields deprecate headline --replaced-by page_title
    """
    _decide(name, "deprecate", deprecation, as_json)


@fields.command()
@click.argument("name", metavar="FIELD")
@click.option("--description", help="The new description.")
@click.option("--alias", "aliases", multiple=True, help="A name to add. Repeat for more.")
@json_option
def amend(name: str, as_json: bool, **amendment: object) -> None:
    """Reword a field or add aliases, as the operator.

    \b
    Examples:
      piecework fields amend page_title --alias headline
    """
    from piecework_schemas.fields import Field

    field = request("PATCH", Field, "fields", name, body=amendment)
    (print_json if as_json else _print_field)(field)


@fields.command()
@click.option("--json", is_flag=True, expose_value=False, help="It prints JSON either way.")
def export() -> None:
    """Print the whole dictionary, as a file that `fields import` reads.

    \b
    Examples:
      piecework fields export > dictionary.json
    """
    print_json(request("GET", dict, "dictionary"))


@fields.command("import")
@click.argument("file", type=FILE)
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@json_option
def import_fields(file: str, dry_run: bool, as_json: bool) -> None:
    """Import a file of fields, all or nothing, as the operator.

    FILE is YAML, JSON or TOML: a list of fields, or the same under `fields`.

    A new field is approved at once. A known field takes the file's description and gains its
    aliases.

    \b
    Examples:
      piecework fields import dictionary.json --dry-run
    """
    from piecework.cli.files import document_file
    from piecework_schemas.fields import DictionaryFile, FiledField, Import

    either: Any = DictionaryFile | list[FiledField]
    with document_file(file, either) as read, show_progress("Importing the fields"):
        body = DictionaryFile(read) if isinstance(read, list) else read
        changes = request("POST", Import, "dictionary", body=body, dry_run=dry_run)
    (print_json if as_json else _print_changes)(changes)


def _schema(text: str) -> dict[str, Any]:
    from piecework.cli.files import read_document_file
    from piecework_schemas.documents.reader import read_document
    from piecework_schemas.errors import InvalidRequest

    if text in _TYPES:
        return {"type": text}
    if text.startswith("@"):
        return read_document_file(text[1:], dict[str, Any])
    try:
        return read_document(text.encode(errors="replace"), dict[str, Any], InvalidRequest)
    except InvalidRequest as error:
        raise InvalidRequest(f"--schema: {error.detail}") from None


def _print_field(field: "Field") -> None:
    import json

    print_details(
        {
            "Field": field.name,
            "Status": field.status,
            "Replaced by": field.replaced_by,
            "Reason": field.reason,
            "Description": field.description,
            "Schema": json.dumps(field.schema, ensure_ascii=False),
            "Unit": field.unit,
            "Aliases": field.aliases,
        }
    )


def _print_proposal(proposal: "Proposal") -> None:
    _print_field(proposal)
    click.echo()
    rows = [
        (near.name, near.status, near.alike_in, shortened(near.description))
        for near in proposal.near_duplicates
    ]
    print_table(
        ("NEAR-DUPLICATE", "STATUS", "ALIKE IN", "DESCRIPTION"), rows, "No near-duplicates."
    )
    if proposal.status == "proposed":
        click.echo(
            f"\nIt can be used once the operator runs: piecework fields approve {proposal.name}"
        )


def _decide(name: str, decision: str, body: object, as_json: bool, **query: object) -> None:
    from piecework_schemas.fields import Field

    field = request("POST", Field, "fields", name, decision, body=body, **query)
    (print_json if as_json else _print_field)(field)


def _print_changes(changes: "Import") -> None:
    names = {"Added": changes.added, "Amended": changes.amended, "Deprecated": changes.deprecated}
    print_details(names)
    if not any(names.values()):
        click.echo("The dictionary has all of this already.")
    elif changes.dry_run:
        click.echo("This was a dry run, and nothing has changed.")
