"""The command that sells a local MCP server's tools."""

import os
import time
from contextlib import suppress
from functools import partial

import click

from piecework.cli.marketplace import listing_name, request
from piecework.cli.options import FILE
from piecework_schemas import limits

_POLL_SECONDS = 1


@click.command()
@click.argument("file", type=FILE, metavar="MANIFEST")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
@click.option(
    "--capacity",
    type=click.IntRange(1, limits.INSTANCE_CAPACITY),
    default=10,
    show_default=True,
    metavar="N",
    help="How many calls it takes at once.",
)
def bridge(file: str, command: tuple[str, ...], capacity: int) -> None:
    """Publish a manifest, and serve it from a local MCP server.

    The manifest's runtime is of kind mcp, with no url; `piecework import mcp` writes one. The
    server speaks over stdio, and is started again if it dies. It gets your environment, less
    Piecework's keys.

    \b
    Examples:
      piecework bridge time.yaml -- mcp-server-time --local-timezone UTC
    """
    from piecework.cli.selling.agent_files import read_manifest
    from piecework.cli.selling.bridged_agents import serve_bridged
    from piecework.sdk.program import serve_until_signalled

    manifest = read_manifest(file)
    _wait_for_fields(manifest.name)
    serve_until_signalled(partial(serve_bridged, manifest, command, os.environ, capacity))


def _wait_for_fields(name: str) -> None:
    """An import that has stalled is not waited for: publishing then says what is missing."""
    from piecework_schemas.errors import NotFound
    from piecework_schemas.imports import ImportedListing

    listing = listing_name(name)

    def is_waiting() -> bool:
        with suppress(NotFound):
            found = request("GET", ImportedListing, "imports", *listing.split("/"))
            return found.status == "waiting"
        return False

    if is_waiting():
        click.echo(f"Waiting for the operator to approve the fields of {listing}.", err=True)
        while is_waiting():
            time.sleep(_POLL_SECONDS)
