"""What can go wrong with the embedded servers."""

from piecework_schemas.errors import PieceworkError

_LAST_LINES = 10


class CannotStart(PieceworkError):
    """The embedded servers cannot be installed or started."""

    code = "cannot_start"


class PortTaken(CannotStart):
    """Another program took a free port before the server could."""


def last_lines(output: bytes) -> str:
    """The end of a program's output, indented to stand under a sentence."""
    lines = output.decode(errors="replace").strip().splitlines()[-_LAST_LINES:]
    return "\n".join(f"  {line}" for line in lines) or "  (nothing)"
