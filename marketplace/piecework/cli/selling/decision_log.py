"""Sends the kit's decision log to a file or to an evaluation."""

import logging
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from piecework_schemas.errors import InvalidRequest


@contextmanager
def capture_decisions(handler: logging.Handler) -> Iterator[None]:
    from piecework.kit.decisions import log

    level, propagates = log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates


@contextmanager
def log_decisions_to(name: str | None) -> Iterator[None]:
    """Appends to the file, or writes to standard error for "-"."""
    if name is None:
        yield
    else:
        with closing(_handler(name)) as handler, capture_decisions(handler):
            yield


def _handler(name: str) -> logging.Handler:
    if name == "-":
        return logging.StreamHandler(sys.stderr)
    try:
        Path(name).touch(mode=0o600)  # It will hold customers' words.
        return logging.FileHandler(name, encoding="utf-8")
    except OSError as fault:
        raise InvalidRequest(f"{name} cannot be written: {fault.strerror}.") from None
