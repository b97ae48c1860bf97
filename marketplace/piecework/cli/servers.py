"""The operator's commands: running a marketplace, and checking its books."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from piecework.cli.exits import Exit
from piecework.cli.output import json_option, print_json

if TYPE_CHECKING:
    from piecework_schemas.accounts import Audit

F = TypeVar("F", bound=Callable[..., object])


def _server_options(command: F) -> F:
    home = click.option(
        "--home",
        type=click.Path(file_okay=False, path_type=Path),
        envvar="PIECEWORK_HOME",
        default="~/.piecework",
        show_default=True,
        help="Where its keys, files and any embedded servers' data are kept.",
    )
    port = click.option("--port", type=click.IntRange(0, 65535), default=8400, show_default=True)
    workers = click.option(
        "--workers",
        type=click.IntRange(1, 16),
        default=1,
        show_default=True,
        help="Server processes. More than one a core gains nothing.",
    )
    return home(port(workers(command)))


@click.command()
@_server_options
@click.option(
    "--examples", is_flag=True, help="Also serve the example agents, and fund a customer."
)
def up(home: Path, port: int, workers: int, examples: bool) -> None:
    """Run a whole marketplace on this machine, PostgreSQL and NATS included.

    \b
    Example:
      piecework up --examples
    """
    from piecework.cli.launching import run_embedded

    run_embedded(home.expanduser(), port, workers, with_examples=examples)


@click.command()
@_server_options
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
def serve(home: Path, host: str, port: int, workers: int) -> None:
    """Run the server on your own PostgreSQL and NATS. Any number share the work.

    To store sellers' upstream credentials, give every server the same PIECEWORK_SECRET_KEY.

    \b
    Example:
      export PIECEWORK_DATABASE_URL=postgresql://piecework:secret@db/piecework
      export PIECEWORK_NATS_URL=nats://bus:4222
      piecework serve --workers 2
    """
    from piecework.cli.launching import run_server

    run_server(home.expanduser(), host, port, workers)


@click.command()
@json_option
def demo(as_json: bool) -> None:
    """Start a throw-away marketplace, run paid tasks on it, and check its books."""
    from piecework.cli.demonstration import run_demo

    run_demo(as_json)


@click.command()
@json_option
def audit(as_json: bool) -> None:
    """Recompute the books from their entries. Exits with 1 on any difference.

    It reads PIECEWORK_DATABASE_URL if that is set. Otherwise it asks the marketplace, with
    PIECEWORK_OPERATOR_KEY or PIECEWORK_API_KEY.
    """
    from piecework.cli.books import print_books

    books = _audit()
    (print_json if as_json else print_books)(books)
    if not books.ok:
        click.get_current_context().exit(Exit.REFUSED)


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def nats_config(folder: Path) -> None:
    """Write to FOLDER what your own NATS needs to confine agents to their own subjects.

    \b
    Example:
      piecework nats-config secrets
      nats-server --config secrets/nats.conf
      export PIECEWORK_NATS_ACCOUNT_SEED=$(cat secrets/account.seed)
    """
    from piecework.cli.launching import write_nats_config

    write_nats_config(folder)


def _audit() -> "Audit":
    if database_url := os.environ.get("PIECEWORK_DATABASE_URL"):
        import asyncio

        from piecework.server.tasks.books import audit_database

        return asyncio.run(audit_database(database_url))
    from piecework.sdk.client import Client

    with Client(api_key=os.environ.get("PIECEWORK_OPERATOR_KEY")) as client:
        return client.audit()
