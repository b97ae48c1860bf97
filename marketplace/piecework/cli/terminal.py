"""Asking the person at the terminal, if there is one."""

import sys
from collections.abc import Callable

import click

from piecework.cli.exits import Exit
from piecework.cli.output import one_line


def has_terminal() -> bool:
    """Prompts go to standard error, so that standard output can still be piped."""
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


def can_ask() -> bool:
    return has_terminal() and not click.get_current_context().params.get("as_json")


def confirm(question: str, yes: bool, show_first: Callable[[], None] = lambda: None) -> None:
    """Ends the command unless it is agreed to, by `--yes` or at the terminal."""
    if yes:
        return
    if not can_ask():
        raise click.UsageError(f"{one_line(question)} Nobody can be asked here, so give --yes.")
    show_first()
    if not click.confirm(one_line(question), err=True):
        click.echo("Nothing was done.", err=True)
        raise click.exceptions.Exit(Exit.REFUSED)
