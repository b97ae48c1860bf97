"""Structured logging: one line per event on standard error, as JSON or as text."""

import json
import logging
import sys
from datetime import UTC, datetime
from types import TracebackType
from typing import Any

from piecework.server.settings import Settings
from piecework.server.telemetry.context import current_ids
from piecework.server.telemetry.redaction import Redactor, is_own

log = logging.getLogger(__name__)

_MESSAGE_CHARS = 2_000


def start_logging(settings: Settings) -> None:
    """Takes over all logging in the process, including libraries, warnings and crashes."""
    logging.basicConfig(handlers=[LogWriter(settings)], level=logging.WARNING, force=True)
    logging.getLogger("piecework").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)
    # A record that cannot be formatted would be printed with its arguments.
    logging.raiseExceptions = False
    sys.excepthook = _log_crash
    sys.unraisablehook = _log_unraisable


class LogWriter(logging.StreamHandler[Any]):
    def __init__(self, settings: Settings) -> None:
        super().__init__(sys.stderr)
        self.setLevel(settings.log_level.upper())
        self._redactor = Redactor(settings)
        self._as_line = _as_text if settings.log_format == "text" else json.dumps

    def filter(self, record: logging.LogRecord) -> bool:
        """Libraries log only warnings and above, even if they lower their own logger's level."""
        return is_own(record) or record.levelno >= logging.WARNING

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        event: dict[str, Any] = {
            "time": at.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self._redactor.message_of(record)[:_MESSAGE_CHARS],
            **current_ids(),
        }
        if error := record.exc_info and record.exc_info[1]:
            event["traceback"] = self._redactor.traceback_of(error)
        return self._as_line(event)


def _as_text(event: dict[str, Any]) -> str:
    """Only a traceback has further lines, and those are indented."""
    time, level, logger, message = map(event.pop, ("time", "level", "logger", "message"))
    traceback = [f"  {line}" for line in event.pop("traceback", ())]
    ids = "".join(f" {name}={id}" for name, id in event.items())
    lines = [f"{time} {level.upper()} {logger}: {message}{ids}", *traceback]
    return "\n".join(map(_printable, lines))


def _printable(line: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)


def _log_crash(_kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
    log.critical("The process has failed", exc_info=error)


def _log_unraisable(report: "sys.UnraisableHookArgs") -> None:
    log.warning("An error was ignored during clean-up", exc_info=report.exc_value)
