"""The command that sells a local MCP server's tools."""

import os

import click

from piecework_schemas import limits


@click.command()
@click.argument("file", metavar="MANIFEST")
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
@click.option(
    "--capacity",
    type=click.IntRange(1, limits.INSTANCE_CAPACITY),
    default=10,
    show_default=True,
    help="How many calls it takes at once.",
)
def bridge(file: str, command: tuple[str, ...], capacity: int) -> None:
    """Publish a manifest, and serve it from an MCP server that runs here over stdio.

    The manifest's runtime is of kind mcp, with no url; `piecework import mcp` writes one. The
    server is started again if it dies. It gets your environment, less Piecework's keys.

    \b
    Example:
      piecework bridge time.yaml -- mcp-server-time --local-timezone UTC
    """
    from piecework.cli.agent_files import read_manifest
    from piecework.cli.bridged_agents import serve_bridged
    from piecework.sdk.program import serve_until_signalled

    manifest = read_manifest(file)
    serve_until_signalled(lambda stop: serve_bridged(manifest, command, os.environ, capacity, stop))
