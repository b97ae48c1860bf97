"""Serving an agent's file, and serving it afresh whenever the code beside it changes."""

import os
import sys
from pathlib import Path

import click

from piecework.cli.files import read_bytes
from piecework.cli.output import printable
from piecework.cli.saved_login import login_in_force
from piecework.cli.selling.agent_files import load_to_run
from piecework.cli.selling.decision_logs import written_to
from piecework.sdk.program import serve_until_signalled
from piecework_schemas import limits
from piecework_schemas.errors import PieceworkError

_DRAIN_SECONDS = 10


def serve_file(file: str, capacity: int, decisions: str | None) -> None:
    agent, login = load_to_run(file), login_in_force(os.environ)
    with written_to(decisions):
        serve_until_signalled(
            lambda stop: agent.serve(login.url, login.api_key, capacity=capacity, stop=stop)
        )


def serve_reloading(file: str, capacity: int, decisions: str | None) -> None:
    """Each version of the code has a process of its own, so that nothing of the last one stays."""
    from watchfiles import PythonFilter, run_process

    read_bytes(file, limits.DOCUMENT_BYTES)  # A wrong path is not worth waiting on.
    run_process(
        Path(file).expanduser().resolve().parent,
        target=_serve_or_say_why,
        args=(file, capacity, decisions),
        callback=lambda _: click.echo("The code has changed. Reloading.", err=True),
        watch_filter=PythonFilter(),
        sigint_timeout=_DRAIN_SECONDS,
        ignore_permission_denied=True,
    )


def _serve_or_say_why(file: str, capacity: int, decisions: str | None) -> None:
    # Python trusts a cached module whose source has the same size and the same second.
    sys.dont_write_bytecode = True
    try:
        serve_file(file, capacity, decisions)
    except PieceworkError as error:
        message = f"Error ({error.code}): {printable(error.detail)}\nWaiting for a change."
        click.echo(message, err=True)
    except KeyboardInterrupt:
        return
