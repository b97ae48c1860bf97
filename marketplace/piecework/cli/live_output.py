"""Shows progress lines and streamed text as they come, on standard error."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import click

from piecework.cli.output import printable


class LiveOutput:
    """Standard output is left to the verified result, so that a pipe gets nothing provisional."""

    def __init__(self) -> None:
        #: Whose text the current line belongs to, if it is still open.
        self._writer: str | None = None
        self._held: list[str] | None = None
        self._releasing = threading.Lock()

    @contextmanager
    def quiet_for(self, seconds: float) -> Iterator[None]:
        """Holds lines back for so long, or until `release`. Work that ends sooner shows none."""
        self._held = []
        timer = threading.Timer(seconds, self.release)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()

    def release(self) -> None:
        with self._releasing:
            for text in self._held or ():
                click.echo(text, err=True)
            self._held = None

    def line(self, text: str) -> None:
        with self._releasing:
            if self._held is not None:
                self._held.append(text)
                return
        self.end_text()
        click.echo(text, err=True)

    def piece(self, writer: str, text: str) -> None:
        """A text is labelled where it begins, and again after anything that has interrupted it."""
        self.release()
        if writer != self._writer:
            self.line(click.style(f"{writer}:", bold=True))
        self._writer = writer
        click.echo(printable(text), nl=False, err=True)

    def end_text(self) -> None:
        if self._writer is not None:
            click.echo(err=True)
        self._writer = None
