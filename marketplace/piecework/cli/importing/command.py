"""The command that turns a foreign agent into a listing."""

from pathlib import Path
from typing import Any

import click

from piecework.cli.exits import Exit
from piecework.cli.importing.options import choice_options, choices_from, credential_options
from piecework.cli.options import FILE, json_option
from piecework.cli.output import print_json
from piecework.cli.progress import working

_KINDS = ("a2a", "mcp", "openapi", "openai", "apify")


@click.command("import")
@click.argument("kind", type=click.Choice(_KINDS), metavar="KIND")
@click.argument("source", nargs=-1, required=True, type=FILE, metavar="SOURCE")
@click.option(
    "--url", metavar="URL", help="Where to call the agent, whatever its description says."
)
@click.option("--target", "--model", "--actor", help="The model to ask, or the actor to run.")
@choice_options
@credential_options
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
    of a stdio server after "--". New fields are proposed, and the listing goes live by itself
    once the operator has approved them.

    \b
    Examples:
      piecework import mcp https://tools.example/mcp --price 0.02
      piecework import openapi pets.yaml --dry-run --manifest listing.yaml
      piecework import openapi pets.yaml --manifest listing.yaml --credential-env PETS_KEY
      piecework import mcp --name time --manifest time.yaml -- python -m mcp_server_time
    """
    from msgspec.structs import asdict

    from piecework.cli.importing import drafts, reports
    from piecework.cli.importing.options import read_credential
    from piecework.cli.importing.sources import described
    from piecework_schemas import wire
    from piecework_schemas.imports import ImportRequest

    asked = {key: options.pop(key) for key in ("kind", "url", "target", "dry_run")}
    asked |= {"choices": choices_from(**options), **described(asked["kind"], source)}
    asked["credential"] = read_credential(credential_env, ask_credential)
    is_local = asked["dry_run"] and not online
    request = drafts.with_edits(
        wire.convert(asked, ImportRequest), manifest_file, is_local=is_local
    )
    with working("Importing"):
        imported = (drafts.draft_here if is_local else drafts.send)(request)
    if manifest_file:
        drafts.save(imported, manifest_file)
    if as_json:
        print_json({key: value for key, value in asdict(imported).items() if key != "baseline"})
    else:
        reports.print_import(imported, manifest_file)
    if not imported.manifest:
        raise click.exceptions.Exit(Exit.REFUSED)
