"""Copies the `logging` records that a handler causes into its attempt's log."""

import logging
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from copy import copy
from functools import cache
from typing import Any

#: Set while a handler runs. Its tasks and its thread inherit it.
current_log: ContextVar[Callable[[str], None] | None] = ContextVar("current_log", default=None)
_FORMAT = logging.Formatter("%(levelname)s %(name)s: %(message)s")


@cache
def capture_records() -> None:
    """Wraps the record factory. A handler on the root logger would disable `basicConfig`."""
    make_record = logging.getLogRecordFactory()

    def make_and_copy(*args: Any, **named: Any) -> logging.LogRecord:
        record = make_record(*args, **named)
        if write := current_log.get():
            # `logging` itself reports a record that cannot be formatted.
            with suppress(Exception):
                write(_FORMAT.format(copy(record)))
        return record

    logging.setLogRecordFactory(make_and_copy)
