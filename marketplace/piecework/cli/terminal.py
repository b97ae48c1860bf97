"""Whether a person is there to be asked."""

import sys


def has_terminal() -> bool:
    """Prompts go to standard error, so that standard output can still be piped."""
    return all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stderr))
