"""The `import`, `imports` and `credentials` commands."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from types import NoneType
from typing import Any

import click

from piecework.cli.api import list_items_at, listing_segments, request, take
from piecework.cli.exit_codes import ExitCode
from piecework.cli.install import require_full_install
from piecework.cli.options import FILE, combine_options, json_option, limit_option, yes_option
from piecework.cli.output import (
    print_details,
    print_done,
    print_json,
    print_list,
)
from piecework.cli.terminal import confirm, has_terminal, show_progress

_KINDS = ("a2a", "mcp", "openapi", "openai", "apify")
_HAS_DASHES = "piecework.import.has_dashes"


def _repeated(*names: str, metavar: str, help: str) -> Any:
    return click.option(*names, multiple=True, metavar=metavar, help=f"{help} Repeat for more.")


choice_options = combine_options(
    click.option("--name", help="The listing's name. By default, the agent's own."),
    click.option(
        "--visibility",
        type=click.Choice(["public", "unlisted", "private"]),
        help="Who may find it. By default public, or private if it has a credential.",
    ),
    click.option("--key-header", metavar="NAME", help="For a key that is no bearer token."),
    click.option("--price", metavar="AMOUNT", help="The fee for a call. 0.01 by default."),
    click.option("--per-second", metavar="AMOUNT", help="For each second beyond 30."),
    _repeated("--meter", "meters", metavar="NAME=PRICE/UNITS", help="As tokens=0.002/1000."),
    _repeated("--only", metavar="OPERATION", help='Import just these. "*" is a wildcard.'),
    _repeated("--include", metavar="OPERATION", help="Add one that is left out by default."),
    _repeated("--exclude", metavar="OPERATION", help="Leave it out."),
    _repeated("--read-only", metavar="OPERATION", help="It changes nothing, so may be retried."),
    _repeated("--as", "offer_as", metavar="OPERATION=CAPABILITY", help="Compete under an id."),
    _repeated("--accept", metavar="[OPERATION:]NAME", help="Take a match, or an opportunity."),
    _repeated(
        "--sample", "samples", metavar="OPERATION[=JSON]", help="Call it to type its answer."
    ),
    _repeated("--sample-effects", metavar="OPERATION", help="Sample it although it has effects."),
    _repeated("--map", "fields", metavar="[OPERATION:]NAME=FIELD", help="Use this field."),
)


#: No option takes the credential itself, because other users see a command line, and shells keep
#: it.
credential_options = combine_options(
    click.option(
        "--credential-env", metavar="VARIABLE", help="The variable that holds the agent's key."
    ),
    click.option("--ask-credential", is_flag=True, help="Ask for the agent's key."),
)

oauth_options = combine_options(
    click.option("--client-id", metavar="ID", help="An OAuth client, whose secret is the key."),
    click.option("--token-url", metavar="URL", help="Its token endpoint. By default, the agent's."),
    click.option("--scope", metavar="SCOPES", help="Its scopes, with spaces between."),
    click.option("--audience", help="Its audience, where its provider asks for one."),
)


def take_oauth_client(options: dict[str, Any]) -> dict[str, str] | None:
    """Takes an `OAuthClient`, in plain values, out of a command's options."""
    names = ("client_id", "token_url", "scope", "audience")
    client = {name: value for name in names if (value := options.pop(name))}
    if client and "client_id" not in client:
        raise click.UsageError("--token-url, --scope and --audience need --client-id.")
    return client or None


def choices_from(
    meters: tuple[str, ...],
    offer_as: tuple[str, ...],
    fields: tuple[str, ...],
    samples: tuple[str, ...],
    **plain: object,
) -> dict[str, object]:
    """`Choices`, in plain values."""
    rates = {name: rate.partition("/") for name, rate in _pairs("--meter", meters).items()}
    return plain | {
        "meters": {
            name: {"price": price, "per": int(per) if per.isdecimal() else per or 1}
            for name, (price, _, per) in rates.items()
        },
        "offer_as": _pairs("--as", offer_as),
        "fields": _pairs("--map", fields),
        "samples": dict(map(_sample, samples)),
    }


def _sample(given: str) -> tuple[str, object]:
    operation, _, input = given.partition("=")
    try:
        return operation, json.loads(input or "{}")
    except (ValueError, RecursionError):
        example = 'forecast={"city": "Oslo"}'
        raise click.BadParameter(f"write it like '{example}'", param_hint="--sample") from None


def read_credential(variable: str | None, asks: bool) -> str | None:
    if variable is not None:
        if not (credential := os.environ.get(variable, "").strip()):
            # What was given may be the credential itself, so it is not repeated.
            raise click.UsageError("--credential-env must name a variable that is set.")
        return credential
    if asks and not has_terminal():
        raise click.UsageError("There is no terminal to ask at. Use --credential-env VARIABLE.")
    return str(click.prompt("Credential", hide_input=True, err=True)).strip() if asks else None


def _pairs(option: str, given: Iterable[str]) -> dict[str, str]:
    pairs = [each.rpartition("=") for each in given]
    if not all(key and value for key, _, value in pairs):
        raise click.BadParameter('write it with "=", as --help shows', param_hint=option)
    return {key: value for key, _, value in pairs}


class _ImportCommand(click.Command):
    """Notes whether "--" was given, which click would drop."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_HAS_DASHES] = "--" in args
        return super().parse_args(ctx, args)


@click.command("import", cls=_ImportCommand)
@click.argument("kind", type=click.Choice(_KINDS), metavar="KIND")
@click.argument("source", nargs=-1, required=True, type=FILE, metavar="SOURCE")
@click.option(
    "--url", metavar="URL", help="Where to call the agent, whatever its description says."
)
@click.option("--target", "--model", "--actor", help="The model to ask, or the actor to run.")
@choice_options
@credential_options
@oauth_options
@click.option(
    "--manifest",
    "manifest_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Keep the manifest in this YAML file. If it exists, its edits are kept.",
)
@click.option("--dry-run", is_flag=True, help="Publish nothing, and ask no marketplace.")
@click.option("--online", is_flag=True, help="In a dry run, use the marketplace's own dictionary.")
@json_option
def import_(
    source: tuple[str, ...],
    manifest_file: Path | None,
    online: bool,
    as_json: bool,
    credential_env: str | None,
    ask_credential: bool,
    **options: Any,
) -> None:
    """Turn a foreign agent into a listing, or update one.

    KIND is a2a, mcp, openapi, openai or apify. SOURCE is a file or a URL, or for mcp the command
    of a stdio server after "--". The listing is live at once, and its fields keep their names.

    \b
    Examples:
      piecework import mcp https://tools.example/mcp --price 0.02
      piecework import openapi pets.yaml --dry-run --manifest listing.yaml
      piecework import openapi pets.yaml --manifest listing.yaml --credential-env PETS_KEY
      piecework import mcp --name time --manifest time.yaml -- python -m mcp_server_time
    """
    from msgspec.structs import asdict

    from piecework.cli.importing import drafts, reports
    from piecework.cli.importing.drafts import source_fields
    from piecework_schemas import wire
    from piecework_schemas.imports import Imported, ImportRequest

    asked = {key: options.pop(key) for key in ("kind", "url", "target", "dry_run")}
    asked["oauth"] = take_oauth_client(options)
    has_dashes = click.get_current_context().meta[_HAS_DASHES]
    asked["choices"] = choices_from(**options)
    asked |= source_fields(asked["kind"], source, is_after_dashes=has_dashes)
    asked["credential"] = read_credential(credential_env, ask_credential)
    is_local = asked["dry_run"] and not online
    edited = drafts.with_edits(wire.convert(asked, ImportRequest), manifest_file, is_local=is_local)
    with show_progress("Importing"):
        if is_local:
            require_full_install("--dry-run without --online")
            from piecework.cli.importing.dry_run import draft_locally

            imported = draft_locally(edited, source)
        else:
            if edited.is_local_program and edited.choices.samples:
                from piecework.cli.importing.dry_run import sample_locally

                edited = sample_locally(edited, source)
            imported = request("POST", Imported, "imports", body=edited)
    if manifest_file:
        drafts.save(imported, manifest_file)
    if as_json:
        print_json({key: value for key, value in asdict(imported).items() if key != "baseline"})
    else:
        reports.print_import(imported, manifest_file)
    if not imported.manifest:
        raise click.exceptions.Exit(ExitCode.REFUSED)


@click.group()
def imports() -> None:
    """See your imports, and what they could compete for.

    \b
    Examples:
      piecework imports show pets
      piecework imports opportunities pets
    """


@imports.command("list")
@limit_option
@json_option
def list_imports(limit: int | None, as_json: bool) -> None:
    """List your imports.

    \b
    Examples:
      piecework imports list
    """
    from piecework_schemas.imports import ImportedListing

    found = take(list_items_at(ImportedListing, "imports"), limit)
    rows = [(each.name, each.version, each.status) for each in found]
    print_list(found, as_json, ("LISTING", "VERSION", "STATUS"), rows, "No imports.")


@imports.command()
@click.argument("listing")
@json_option
def show(listing: str, as_json: bool) -> None:
    """Say whether an import is live, and why not if it has stalled.

    \b
    Examples:
      piecework imports show pets
    """
    from piecework.cli.importing.reports import print_import_status
    from piecework_schemas.imports import ImportedListing

    found = request("GET", ImportedListing, *_import_path(listing))
    if as_json:
        return print_json(found)
    return print_import_status(found)


@imports.command()
@click.argument("listing")
@limit_option
@json_option
def opportunities(listing: str, limit: int | None, as_json: bool) -> None:
    """List what a listing of yours could compete for, feed or adopt.

    \b
    Examples:
      piecework imports opportunities pets
    """
    from piecework.cli.importing.reports import OPPORTUNITY_HEADINGS, opportunity_rows
    from piecework_schemas.opportunities import Opportunity

    found = take(list_items_at(Opportunity, *listing_segments(listing), "opportunities"), limit)
    print_list(
        found, as_json, OPPORTUNITY_HEADINGS, opportunity_rows(found), "Nothing is on offer."
    )


@imports.command()
@click.argument("listing")
@click.argument("ids", nargs=-1, required=True, metavar="OPPORTUNITY...")
@json_option
def accept(listing: str, ids: tuple[str, ...], as_json: bool) -> None:
    """Publish a listing's next version with these opportunities taken.

    \b
    Examples:
      piecework imports accept words count:compete:text.count_words
    """
    from piecework_schemas.listings import Listing

    path = (*listing_segments(listing), "opportunities")
    published = request("POST", Listing, *path, body={"accept": ids})
    if as_json:
        return print_json(published)
    return click.echo(f"Accepted, and published as a new version of {published.name}.")


@imports.command()
@click.argument("listing")
@yes_option
@json_option
def withdraw(listing: str, yes: bool, as_json: bool) -> None:
    """Give up an import that has stalled.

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
@oauth_options
@json_option
def set_credential(listing: str, credential_env: str | None, as_json: bool, **options: Any) -> None:
    """Set or replace a listing's credential.

    \b
    Examples:
      piecework credentials set pets --credential-env PETS_KEY
      piecework credentials set pets --client-id shop --credential-env PETS_KEY
    """
    from piecework_schemas.imports import StoredCredential

    body = {
        "oauth": take_oauth_client(options),
        "credential": read_credential(credential_env, asks=True),
    }
    stored = request("PUT", StoredCredential, *_credential_path(listing), body=body)
    if as_json:
        return print_json(stored)
    place = stored.oauth.token_url if stored.oauth else stored.origin
    return click.echo(f"Stored. It is sent to {place} and nowhere else.")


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
    places: dict[str, object] = {"Sent to": stored.origin}
    if client := stored.oauth:
        places = {"Client": client.client_id, "Sent to": client.token_url}
        places["Tokens sent to"] = stored.origin
    return print_details(places | {"Set": stored.set_at, "Readable": stored.readable})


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


def _import_path(listing: str) -> tuple[str, ...]:
    return ("imports", *listing_segments(listing)[1:])


def _credential_path(listing: str) -> tuple[str, ...]:
    return (*listing_segments(listing), "upstream-credential")
