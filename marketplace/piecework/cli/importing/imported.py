"""Commands for listings that were imported: what they wait for, and their credentials."""

from types import NoneType

import click

from piecework.cli.importing.options import read_credential
from piecework.cli.marketplace import first, listed, listing_segments, request
from piecework.cli.options import json_option, limit_option, yes_option
from piecework.cli.output import (
    counted,
    print_done,
    print_facts,
    print_json,
    print_table,
    shortened,
)
from piecework.cli.terminal import confirm


@click.group()
def imports() -> None:
    """See what imported listings wait for.

    \b
    Examples:
      piecework imports show pets
      piecework imports approve acme/pets
    """


@imports.command("list")
@limit_option
@json_option
def list_imports(limit: int | None, as_json: bool) -> None:
    """List your imports. The operator also sees all that are not live.

    \b
    Examples:
      piecework imports list
    """
    from piecework_schemas.imports import ImportedListing

    found = first(listed(ImportedListing, "imports"), limit)
    if as_json:
        return print_json(found)
    rows = [(each.name, each.version, each.status, len(each.awaited_fields)) for each in found]
    return print_table(("LISTING", "VERSION", "STATUS", "AWAITED FIELDS"), rows, "No imports.")


@imports.command()
@click.argument("listing")
@json_option
def show(listing: str, as_json: bool) -> None:
    """Say whether an import is live, and what it waits for if not.

    \b
    Examples:
      piecework imports show pets
    """
    from piecework.cli.importing.reports import print_standing
    from piecework_schemas.imports import ImportedListing

    found = request("GET", ImportedListing, *_import_path(listing))
    if as_json:
        return print_json(found)
    if rows := [(each.name, each.status, each.reason) for each in found.awaited_fields]:
        print_table(("FIELD", "STATUS", "REASON"), rows, "")
    return print_standing(found)


@imports.command()
@click.argument("listing")
@yes_option
@json_option
def approve(listing: str, yes: bool, as_json: bool) -> None:
    """Show and approve all the proposals that a listing waits for, as the operator.

    \b
    Examples:
      piecework imports approve acme/pets
    """
    from piecework_schemas.fields import Field
    from piecework_schemas.imports import Approvals, ImportedListing
    from piecework_schemas.pages import Page

    awaited = request("GET", ImportedListing, *_import_path(listing)).awaited_fields
    names = tuple(each.name for each in awaited if each.status == "proposed")
    if names:
        confirm(
            f"Approve {counted(len(names), 'field')}?", yes, lambda: _print_proposals(set(names))
        )
    approved = request("POST", Page[Field], "proposals", "approve", body=Approvals(names)).items
    print_done(f"Approved {counted(len(approved), 'field')}.", {"approved": names}, as_json)


@imports.command()
@click.argument("listing")
@yes_option
@json_option
def withdraw(listing: str, yes: bool, as_json: bool) -> None:
    """Give up an import that is not live yet.

    \b
    Examples:
      piecework imports withdraw pets
    """
    confirm(f"Give up the import of {listing}?", yes)
    request("DELETE", NoneType, *_import_path(listing))
    print_done(f"Withdrew {listing}.", {"name": listing, "withdrawn": True}, as_json)


@click.group()
def credentials() -> None:
    """Keep the key that an imported listing sends to its agent.

    \b
    Examples:
      piecework credentials set pets
      piecework credentials set pets --credential-env PETS_KEY
    """


@credentials.command("set")
@click.argument("listing")
@click.option("--credential-env", metavar="VARIABLE", help="Read it from there, and do not ask.")
@json_option
def set_credential(listing: str, credential_env: str | None, as_json: bool) -> None:
    """Set or replace a listing's credential.

    \b
    Examples:
      piecework credentials set pets --credential-env PETS_KEY
    """
    from piecework_schemas.imports import StoredCredential

    body = {"credential": read_credential(credential_env, asks=True)}
    stored = request("PUT", StoredCredential, *_credential_path(listing), body=body)
    if as_json:
        return print_json(stored)
    return click.echo(f"Stored. It is sent to {stored.origin} and nowhere else.")


@credentials.command("show")
@click.argument("listing")
@json_option
def show_credential(listing: str, as_json: bool) -> None:
    """Say where a listing's credential is sent. The credential itself is never shown.

    \b
    Examples:
      piecework credentials show pets
    """
    from piecework_schemas.imports import StoredCredential

    stored = request("GET", StoredCredential, *_credential_path(listing))
    if as_json:
        return print_json(stored)
    return print_facts(
        {"Sent to": stored.origin, "Set": stored.set_at, "Readable": stored.readable}
    )


@credentials.command()
@click.argument("listing")
@yes_option
@json_option
def delete(listing: str, yes: bool, as_json: bool) -> None:
    """Delete a listing's credential.

    \b
    Examples:
      piecework credentials delete pets
    """
    confirm(f"Delete the credential of {listing}?", yes)
    request("DELETE", NoneType, *_credential_path(listing))
    print_done(f"{listing} has no credential now.", {"name": listing, "deleted": True}, as_json)


def _print_proposals(names: set[str]) -> None:
    from piecework_schemas.fields import Proposal

    rows = [
        (
            each.name,
            each.schema.get("type"),
            shortened(each.description),
            [alike.name for alike in each.near_duplicates if alike.status == "approved"],
        )
        for each in listed(Proposal, "proposals")
        if each.name in names
    ]
    print_table(("FIELD", "TYPE", "DESCRIPTION", "NEAR-DUPLICATES"), rows, "")


def _import_path(listing: str) -> tuple[str, ...]:
    return ("imports", *listing_segments(listing)[1:])


def _credential_path(listing: str) -> tuple[str, ...]:
    return (*listing_segments(listing), "upstream-credential")
