"""Interaction with the terminal: confirmation prompts and progress bars, on standard error."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event, Thread

import click

from piecework.cli.exit_codes import ExitCode
from piecework.cli.output import one_line, terminal_width

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.2
_BAR_CHARS = 20
_ERASE_LINE = "\r\x1b[K"


def has_terminal() -> bool:
    """Prompts go to standard error, so that standard output can still be piped."""
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))


def can_ask() -> bool:
    return has_terminal() and not click.get_current_context().params.get("as_json")


def confirm(question: str, yes: bool, show_first: Callable[[], None] = lambda: None) -> None:
    """End the command unless the user confirms, with `--yes` or at the terminal."""
    if yes:
        return
    if not can_ask():
        raise click.UsageError(f"{one_line(question)} Nobody can be asked here, so give --yes.")
    show_first()
    if not click.confirm(one_line(question), err=True):
        click.echo("Nothing was done.", err=True)
        raise click.exceptions.Exit(ExitCode.REFUSED)


@dataclass
class Progress:
    label: str
    #: In any unit, where it is known.
    total: int = 0
    done: int = 0

    def line(self, seconds: float) -> str:
        if not self.total:
            return f"{one_line(self.label)} ({seconds:.0f} s)"
        share = min(1, self.done / self.total)
        bar = "#" * int(share * _BAR_CHARS)
        return f"{one_line(self.label)} [{bar:<{_BAR_CHARS}}] {share:.0%} ({seconds:.0f} s)"


@contextmanager
def show_progress(label: str, total: int = 0) -> Iterator[Progress]:
    """Show a progress line once the block has run for a moment, and erase it afterwards."""
    progress, ended = Progress(label, total), Event()
    if not (sys.stderr and sys.stderr.isatty()) or os.environ.get("TERM") == "dumb":
        yield progress
        return
    (drawing := Thread(target=_draw, args=(progress, ended), daemon=True)).start()
    try:
        yield progress
    finally:
        ended.set()
        drawing.join()


def _draw(progress: Progress, ended: Event) -> None:
    began = time.monotonic()
    if ended.wait(_QUIET_SECONDS):
        return
    while not ended.is_set():
        line = progress.line(time.monotonic() - began)[: (terminal_width(sys.stderr) or 80) - 1]
        click.echo(_ERASE_LINE + line, nl=False, err=True, color=True)
        ended.wait(_REDRAW_SECONDS)
    click.echo(_ERASE_LINE, nl=False, err=True, color=True)
