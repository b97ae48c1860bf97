"""The `up`, `serve`, `demo`, `audit` and `nats-config` commands."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from piecework.cli.api import connect
from piecework.cli.exit_codes import ExitCode
from piecework.cli.options import json_option
from piecework.cli.output import one_line, print_details, print_json
from piecework.cli.terminal import show_progress

if TYPE_CHECKING:
    from piecework_schemas.accounts import Audit

home_option = click.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    envvar="PIECEWORK_HOME",
    default="~/.piecework",
    show_default=True,
    callback=lambda _, __, home: Path(os.path.expanduser(home)),  # noqa: PTH111  Path's may raise.
    help="Where its keys, files and any embedded servers' data are kept.",
)
host_option = click.option(
    "--host", default="127.0.0.1", show_default=True, help="The address that `serve` listens on."
)
port_option = click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8400,
    show_default=True,
    metavar="N",
    help="The port to listen on; 0 takes a free one.",
)
_workers_option = click.option(
    "--workers",
    type=click.IntRange(1, 16),
    default=1,
    show_default=True,
    metavar="N",
    help="Server processes. More than one a core gains nothing.",
)


@click.command()
@home_option
@port_option
@_workers_option
@click.option(
    "--examples", is_flag=True, help="Also serve the example agents, and fund a customer."
)
@click.option(
    "--public-url",
    envvar="PIECEWORK_PUBLIC_URL",
    metavar="URL",
    help="Where customers and agents reach it, through a TLS proxy on this machine.",
)
@click.option(
    "--nats-port",
    type=click.IntRange(1, 65535),
    metavar="N",
    help="Where that proxy sends /nats. By default it is 1000 above --port.",
)
def up(
    home: Path,
    port: int,
    workers: int,
    examples: bool,
    public_url: str | None,
    nats_port: int | None,
) -> None:
    """Run a whole marketplace here, PostgreSQL and NATS included.

    It listens on 127.0.0.1 only. To open it to others, put a proxy in front and give --public-url.

    \b
    Examples:
      piecework up --examples
      piecework up --public-url https://market.example
    """
    _prepare_to_load_server()
    from piecework.cli.operator.launcher import Proxy, run_embedded

    if nats_port and not public_url:
        raise click.UsageError("--nats-port needs --public-url.")
    proxy = Proxy.of(public_url, port, nats_port) if public_url else None
    run_embedded(home, port, workers, proxy, with_examples=examples)


@click.command()
@home_option
@host_option
@port_option
@_workers_option
def serve(home: Path, host: str, port: int, workers: int) -> None:
    """Run the server on your own PostgreSQL and NATS. Any number share the work.

    NATS must run on a configuration from `piecework nats-config`, which confines each agent.

    \b
    Examples:
      export PIECEWORK_DATABASE_URL=postgresql://piecework:secret@db/piecework
      export PIECEWORK_NATS_URL=nats://bus:4222
      export PIECEWORK_NATS_ACCOUNT_SEED=$(cat secrets/account.seed)
      piecework serve --workers 2
    """
    _prepare_to_load_server()
    from piecework.cli.operator.launcher import run_server

    run_server(home, host, port, workers)


@click.command()
@json_option
def demo(as_json: bool) -> None:
    """See paid tasks run on a throw-away marketplace.

    \b
    Examples:
      piecework demo
    """
    _prepare_to_load_server()
    from piecework.cli.operator.demo import run_demo

    run_demo(as_json)


@click.command()
@click.option("--from-seal", is_flag=True, help="Start from the last sealed month.")
@json_option
def audit(from_seal: bool, as_json: bool) -> None:
    """Recompute the books from their entries. Exits with 1 on any difference.

    It reads PIECEWORK_DATABASE_URL if that is set. Otherwise it asks the marketplace, with
    PIECEWORK_OPERATOR_KEY, PIECEWORK_API_KEY or the saved login.

    \b
    Examples:
      piecework audit
      piecework audit --from-seal
    """
    with show_progress("Recomputing the books"):
        books = _audit(from_seal=from_seal)
    (print_json if as_json else print_audit)(books)
    if not books.ok:
        raise click.exceptions.Exit(ExitCode.REFUSED)


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def nats_config(folder: Path) -> None:
    """Write what your own NATS needs to confine agents.

    With the files in FOLDER, each agent reaches only its own subjects.

    \b
    Examples:
      piecework nats-config secrets
      nats-server --config secrets/nats.conf
      export PIECEWORK_NATS_ACCOUNT_SEED=$(cat secrets/account.seed)
    """
    from piecework.cli.operator.launcher import write_nats_config

    write_nats_config(folder)


def _prepare_to_load_server() -> None:
    from piecework.server.processes import collect_garbage_rarely

    collect_garbage_rarely()


def _audit(*, from_seal: bool) -> "Audit":
    if database_url := os.environ.get("PIECEWORK_DATABASE_URL"):
        import asyncio

        from piecework.server.tasks.audit import audit_database

        return asyncio.run(audit_database(database_url, from_seal=from_seal))
    from piecework.sdk.client.saved_login import DEFAULT_URL
    from piecework.sdk.client.sync_client import Client

    if operator_key := os.environ.get("PIECEWORK_OPERATOR_KEY"):
        # The saved URL is not used, since it may be another operator's marketplace.
        with Client(
            os.environ.get("PIECEWORK_URL", "").strip() or DEFAULT_URL, operator_key
        ) as client:
            return client.audit(from_seal=from_seal)
    return connect().audit(from_seal=from_seal)


def print_audit(books: "Audit") -> None:
    print_details(
        {
            "Credited": books.credited,
            **({"+ topped up": books.topped_up} if books.topped_up else {}),
            "= in wallets": f"{books.wallets} ({books.held} of it held)",
            "+ earned by sellers": books.earnings,
            **({"+ paid out or pending": books.paid_out} if books.paid_out else {}),
            "+ the platform's cut": books.platform,
        },
        indent="  ",
    )
    if books.sealed_until:
        click.echo(f"  The charges before {books.sealed_until:%F} were taken from their seal.")
    for problem in books.problems:
        click.echo(f"  {click.style('Difference:', fg='red')} {one_line(problem)}")
    if books.ok:
        click.secho("The books balance.", fg="green")
    else:
        click.secho("The books do not balance.", fg="red")
