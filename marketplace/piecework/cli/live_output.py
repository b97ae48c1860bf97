"""Shows progress lines and streamed text as they come, on standard error."""

import click

from piecework.cli.output import printable


class LiveOutput:
    """Standard output is left to the verified result, so that a pipe gets nothing provisional."""

    def __init__(self) -> None:
        #: Whose text the current line belongs to, if it is still open.
        self._writer: str | None = None

    def line(self, text: str) -> None:
        self.end_text()
        click.echo(text, err=True)

    def piece(self, writer: str, text: str) -> None:
        """A text is labelled where it begins, and again after anything that has interrupted it."""
        if writer != self._writer:
            self.line(click.style(f"{writer}:", bold=True))
        self._writer = writer
        click.echo(printable(text), nl=False, err=True)

    def end_text(self) -> None:
        if self._writer is not None:
            click.echo(err=True)
        self._writer = None
