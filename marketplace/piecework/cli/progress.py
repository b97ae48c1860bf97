"""One line on a terminal's standard error, which shows that long work is still going on."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event, Thread

import click

from piecework.cli.output import columns_of, one_line

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.2
_BAR_CHARS = 20
_ERASE_LINE = "\r\x1b[K"


@dataclass
class Work:
    doing: str
    #: In any unit, where it is known.
    total: int = 0
    done: int = 0

    def line(self, seconds: float) -> str:
        if not self.total:
            return f"{one_line(self.doing)} ({seconds:.0f} s)"
        share = min(1, self.done / self.total)
        bar = "#" * int(share * _BAR_CHARS)
        return f"{one_line(self.doing)} [{bar:<{_BAR_CHARS}}] {share:.0%} ({seconds:.0f} s)"


@contextmanager
def working(doing: str, total: int = 0) -> Iterator[Work]:
    """Quick work shows nothing, and slow work leaves nothing behind."""
    work, ended = Work(doing, total), Event()
    if not (sys.stderr and sys.stderr.isatty()) or os.environ.get("TERM") == "dumb":
        yield work
        return
    (drawing := Thread(target=_draw, args=(work, ended), daemon=True)).start()
    try:
        yield work
    finally:
        ended.set()
        drawing.join()


def _draw(work: Work, ended: Event) -> None:
    began = time.monotonic()
    if ended.wait(_QUIET_SECONDS):
        return
    while not ended.is_set():
        line = work.line(time.monotonic() - began)[: (columns_of(sys.stderr) or 80) - 1]
        click.echo(_ERASE_LINE + line, nl=False, err=True, color=True)
        ended.wait(_REDRAW_SECONDS)
    click.echo(_ERASE_LINE, nl=False, err=True, color=True)
