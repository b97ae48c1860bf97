"""The `init`, `check`, `publish`, `run` and `bridge` commands."""

import os
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import click

from piecework.cli.api import connect
from piecework.cli.install import require_full_install
from piecework.cli.options import FILE, json_option
from piecework.cli.output import print_json, print_warning
from piecework.cli.selling.starters import FRAMEWORKS, PLAIN
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest

if TYPE_CHECKING:
    from piecework_schemas.listings import Listing

decisions_option = click.option(
    "--decisions",
    type=FILE,
    metavar="FILE",
    help="Add the kit's decisions to FILE as JSON lines; - shows them.",
)


@click.command()
@click.argument("name", required=False)
@click.option(
    "--framework", type=click.Choice(list(FRAMEWORKS)), help="Write it with this framework."
)
@json_option
def init(name: str | None, framework: str | None, as_json: bool) -> None:
    """Write a small agent that runs as it is.

    \b
    Examples:
      piecework init              # writes agent.py
      piecework init page-reader  # writes page_reader.py
      piecework init --framework pydantic-ai
    """
    name = name and _checked_name(name.removesuffix(".py"))
    path = _file_for(name) if name else Path("agent.py")
    starter = FRAMEWORKS[framework] if framework else PLAIN
    name = name or starter.name
    title = name.replace("-", " ").replace("_", " ").capitalize()
    _create(path, starter.source.format(name=name, title=title))
    if as_json:
        return print_json({"name": name, "file": str(path)})
    if starter.needs:
        click.echo(f"Wrote {path}. Try it here:\n\n  {starter.needs}")
    else:
        click.echo(f"Wrote {path}. Try it here, for nothing:\n")
    click.echo(f"  piecework test {path} {starter.input}\n")
    click.echo("Then serve it, and call it from another terminal:\n")
    click.echo(f"  piecework run {path}")
    click.echo(f"  piecework call {starter.capability.format(name=name)} {starter.input}\n")
    click.echo("To give it a page in the store, write a README.md, and run:\n")
    return click.echo(f"  piecework agents edit {name} --readme README.md --category text")


def _checked_name(name: str) -> str:
    from piecework_schemas import wire
    from piecework_schemas.names import Slug

    try:
        return wire.convert(name, Slug)
    except InvalidRequest as error:
        raise click.BadParameter(error.detail, param_hint="NAME") from None


def _file_for(name: str) -> Path:
    """A file named like an installed module would hide that module from the agent."""
    stem = name.replace("-", "_")
    is_taken = not Path(f"{stem}.py").exists() and find_spec(stem) is not None
    return Path(f"{stem}_agent.py" if is_taken else f"{stem}.py")


def _create(path: Path, text: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InvalidRequest(f"{path} exists. Choose another name: piecework init NAME") from None
    except OSError as fault:
        raise InvalidRequest(f"{path} cannot be written: {fault.strerror}.") from None


@click.command()
@click.argument("file", type=FILE)
@json_option
def check(file: str, as_json: bool) -> None:
    """Check a manifest's form, with no server.

    FILE is YAML, JSON or TOML, or a Python file that defines an agent. With --json it prints the
    manifest in canonical form. Publishing also checks its fields against the dictionary.
    Warnings, on vague descriptions and too many required parameters, go to standard error.

    \b
    Examples:
      piecework check manifest.yaml
      piecework check agent.py --json
    """
    from piecework.cli.catalog.listings import print_capabilities
    from piecework.cli.selling.agent_files import read_with_skills
    from piecework.cli.selling.lint import lint_warnings
    from piecework.rules.own_fields import require_usable_schemas

    manifest, skills = read_with_skills(file)
    require_usable_schemas(manifest)
    for warning in lint_warnings(manifest, skills):
        print_warning(warning)
    if as_json:
        return print_json(manifest)
    click.echo(f"{manifest.name} {manifest.version} is well formed.")
    return print_capabilities(manifest.capabilities)


@click.command()
@click.argument("file", type=FILE)
@json_option
def publish(file: str, as_json: bool) -> None:
    """Publish a manifest, without serving it.

    FILE is as for `check`. For an agent over HTTP this prints the secret that signs its calls.

    \b
    Examples:
      piecework publish manifest.yaml
    """
    from piecework.cli.catalog.listings import print_listing
    from piecework.cli.selling.agent_files import manifest_file

    with manifest_file(file) as manifest:
        listing = connect().publish(manifest)
    (print_json if as_json else print_listing)(listing)
    if listing.version != manifest.version:
        click.echo(
            f"\nNothing changed: {manifest.version} was published before, and is not the current "
            f"version. {listing.version} is. To go back, run: "
            f"piecework agents rollback {listing.name} {manifest.version}",
            err=True,
        )
    elif (release := connect().release(listing.name, listing.version)).state != "serving":
        state = release.state.replace("_", " ")
        print_warning(f"{listing.version} does not serve yet ({state}). {release.reason or ''}")
    _warn_if_idle(listing, file)


def _warn_if_idle(listing: "Listing", file: str) -> None:
    from piecework.sdk.agent.http_clients import NOT_ADMITTED

    if file.endswith(".py") and not listing.available:
        print_warning(
            f"Version {listing.version} gets tasks once it is running. "
            f"To serve it, run: piecework run {file}"
        )
    if not connect().account().admitted:
        print_warning(NOT_ADMITTED.format(name=listing.name))


@click.command()
@click.argument("file", type=FILE, metavar="FILE.py")
@click.option(
    "--capacity",
    type=click.IntRange(1, limits.INSTANCE_CAPACITY),
    default=100,
    show_default=True,
    metavar="N",
    help="How many calls it takes at once.",
)
@click.option("--reload", is_flag=True, help="Start again when a Python file beside it changes.")
@decisions_option
def run(file: str, capacity: int, reload: bool, decisions: str | None) -> None:
    """Publish a Python agent, and serve it.

    SIGTERM or Ctrl-C lets the calls that have begun finish. A second one drops them.

    \b
    Examples:
      piecework run agent.py
      piecework run agent.py --reload --decisions -
    """
    from piecework.cli.selling.agent_files import serve_file, serve_reloading

    if not file.endswith(".py"):
        raise click.UsageError("This serves a Python file. For a manifest, use: piecework publish")
    (serve_reloading if reload else serve_file)(file, capacity, decisions)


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
    require_full_install("`piecework bridge`")
    from piecework.cli.selling.agent_files import read_manifest
    from piecework.cli.selling.mcp_bridge import serve_bridged
    from piecework.sdk.agent.agent import serve_until_signalled

    manifest = read_manifest(file)
    serve_until_signalled(partial(serve_bridged, manifest, command, os.environ, capacity))
