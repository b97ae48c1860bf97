"""Commands for listings that were imported: what they wait for, and their credentials."""

import click

from piecework.cli.import_options import read_credential
from piecework.cli.marketplace import listed, listing_segments, request
from piecework.cli.output import (
    json_option,
    print_done,
    print_facts,
    print_json,
    print_table,
    shortened,
)


@click.group()
def imports() -> None:
    """See what imported listings wait for.

    \b
    Examples:
      piecework imports show pets
      piecework imports approve acme/pets
    """


@imports.command("list")
@json_option
def list_imports(as_json: bool) -> None:
    """List your imports. The operator also sees all that are not live."""
    from piecework_schemas.imports import ImportedListing

    found = list(listed(ImportedListing, "imports"))
    if as_json:
        return print_json(found)
    rows = [(each.name, each.version, each.status, len(each.awaited_fields)) for each in found]
    return print_table(("LISTING", "VERSION", "STATUS", "AWAITED FIELDS"), rows, "No imports.")


@imports.command()
@click.argument("listing")
@json_option
def show(listing: str, as_json: bool) -> None:
    """Say whether an import is live, and what it waits for if not."""
    from piecework.cli.import_reports import print_standing
    from piecework_schemas.imports import ImportedListing

    found = request("GET", ImportedListing, *_import_path(listing))
    if as_json:
        return print_json(found)
    if rows := [(each.name, each.status, each.reason) for each in found.awaited_fields]:
        print_table(("FIELD", "STATUS", "REASON"), rows, "")
    return print_standing(found)


@imports.command()
@click.argument("listing")
@click.option("--yes", is_flag=True, help="Approve without asking.")
@json_option
def approve(listing: str, yes: bool, as_json: bool) -> None:
    """Show the proposals that a listing waits for, and approve them all. For the operator."""
    from piecework_schemas.fields import Field
    from piecework_schemas.imports import Approvals, ImportedListing
    from piecework_schemas.pages import Page

    awaited = request("GET", ImportedListing, *_import_path(listing)).awaited_fields
    names = tuple(each.name for each in awaited if each.status == "proposed")
    if names and not yes:
        _confirm(set(names))
    approved = request("POST", Page[Field], "proposals", "approve", body=Approvals(names)).items
    print_done(f"Approved {len(approved)} fields.", {"approved": names}, as_json)


@imports.command()
@click.argument("listing")
@json_option
def withdraw(listing: str, as_json: bool) -> None:
    """Give up an import that is not live yet."""
    request("DELETE", type(None), *_import_path(listing))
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
    """Set or replace a listing's credential."""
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
    """Say where a listing's credential is sent. The credential itself is never shown."""
    from piecework_schemas.imports import StoredCredential

    stored = request("GET", StoredCredential, *_credential_path(listing))
    if as_json:
        return print_json(stored)
    return print_facts(
        {"Sent to": stored.origin, "Set": stored.set_at, "Readable": stored.is_readable}
    )


@credentials.command()
@click.argument("listing")
@json_option
def remove(listing: str, as_json: bool) -> None:
    """Forget a listing's credential."""
    request("DELETE", type(None), *_credential_path(listing))
    print_done(f"{listing} has no credential now.", {"name": listing, "removed": True}, as_json)


def _confirm(names: set[str]) -> None:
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
    click.confirm(f"Approve these {len(names)}?", abort=True, err=True)


def _import_path(listing: str) -> tuple[str, ...]:
    return ("imports", *listing_segments(listing)[1:])


def _credential_path(listing: str) -> tuple[str, ...]:
    return (*listing_segments(listing), "upstream-credential")
