"""The `doctor` command."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from piecework.cli.exit_codes import ExitCode
from piecework.cli.install import has_server, require_full_install
from piecework.cli.operator.servers import home_option, host_option, port_option
from piecework.cli.options import json_option
from piecework.cli.output import hanging_indent, one_line, print_json, terminal_width
from piecework.cli.terminal import show_progress

if TYPE_CHECKING:
    from piecework.cli.doctor.results import CheckResult

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}
_TITLES = {"client": "a client", "up": "`piecework up`", "serve": "`piecework serve`"}


@click.command()
@click.argument("setup", type=click.Choice(list(_TITLES)), required=False)
@home_option
@host_option
@port_option
@json_option
def doctor(setup: str | None, home: Path, host: str, port: int, as_json: bool) -> None:
    """Name what is wrong with a set-up, and the way out.

    Give it the environment and the flags that the real command gets. By default it examines
    `serve` if PIECEWORK_DATABASE_URL is set, a client if an address or a key is set or saved, and
    otherwise `up`. It changes nothing, contacts only what the set-up names, and exits with 1 on a
    fault. A warning does not stop anything from working.

    \b
    Examples:
      piecework doctor
      piecework doctor up --home ./market --port 9000
      piecework doctor serve --json
    """
    setup = setup or _default_setup()
    if setup != "client":
        require_full_install(f"`piecework doctor {setup}`")
    with show_progress("Examining"):
        results = list(_run_checks(setup, home, host, port))
    is_healthy = all(each.status != "fault" for each in results)
    if as_json:
        print_json({"setup": setup, "ok": is_healthy, "findings": results})
    else:
        _print_results(setup, results)
    if not is_healthy:
        raise click.exceptions.Exit(ExitCode.REFUSED)


def _default_setup() -> str:
    from piecework.sdk.client.saved_login import login_file

    if not has_server():
        return "client"
    if os.environ.get("PIECEWORK_DATABASE_URL"):
        return "serve"
    is_named = os.environ.get("PIECEWORK_URL") or os.environ.get("PIECEWORK_API_KEY")
    return "client" if is_named or os.access(login_file(os.environ), os.F_OK) else "up"


def _run_checks(setup: str, home: Path, host: str, port: int) -> Iterator["CheckResult"]:
    import logging

    from piecework.cli.doctor.variables import unknown_variables

    # The components under test log their errors, which the results explain better.
    logging.getLogger("piecework").addHandler(logging.NullHandler())
    yield from unknown_variables(os.environ)
    if setup == "client":
        from piecework.cli.doctor.client import check_client

        yield from check_client(os.environ)
    elif setup == "up":
        from piecework.cli.doctor.up import check_up

        yield from check_up(os.environ, home, port)
    else:
        from piecework.cli.doctor.serve import check_serve

        yield from check_serve(os.environ, home, host, port)


def _print_results(setup: str, results: list["CheckResult"]) -> None:
    click.secho(f"The set-up of {_TITLES[setup]}", bold=True)
    longest = max(len(each.check) for each in results)
    for each in results:
        print_check_result(each, longest)
    statuses = [each.status for each in results]
    click.echo(f"Faults: {statuses.count('fault')}. Warnings: {statuses.count('warning')}.")


def print_check_result(result: "CheckResult", name_columns: int) -> None:
    status = click.style(f"{result.status:<7}", fg=_COLOURS.get(result.status))
    label = f"  {status}  {result.check:<{name_columns}}  "
    click.echo(hanging_indent(label, one_line(result.detail), terminal_width(sys.stdout)))
