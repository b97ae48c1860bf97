"""Log files: which are in use and which are old, and the problems that their lines report."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from piecework.examples.operations_check.root_folder import FileEntry, read_file
from piecework.examples.text import clipped
from piecework_schemas.text import decode

Severity = Literal["info", "warning", "error", "critical"]

_TAIL_BYTES = 256 * 1024
_LINE_CHARS = 1_000
#: A program may go on writing to a log for a while after it has been rotated.
_SETTLING = timedelta(hours=1)
_LOG = r"(?:[^.].*\.(?:log|out|err)|.*_log|syslog|messages)"
_IN_USE = re.compile(_LOG)
_ROTATED = re.compile(rf"{_LOG}[.-][0-9][0-9_-]*")
_LEVEL = re.compile(
    r"(?<!no )(?<![\w/.-])(?:(?P<critical>crit|critical|fatal|panic|emerg)"
    r"|(?P<error>err|error|severe)|(?P<warning>warn|warning)|info|notice|debug|trace)"
    r'(?![\w/.=-]|": ?(?:null|false))|(?P<server_error>(?<=HTTP/\d\.\d" )5\d\d\b)'
    r"|(?P<exception>^[\w.]*(?:error|exception)(?::|$))",
    re.IGNORECASE,
)
_VARYING = re.compile(r"\b[0-9a-f-]{8,}\b|\d+")
_SECRET = re.compile(
    r"""(?i)((?:password|passwd|secret|token|api.?key)["']?\s?[=:]\s?["']?|bearer |://[^/:\s]+:(?=\S+@))"""
    r"""[^\s"'@&,]+"""
)


@dataclass
class LogFinding:
    severity: Severity
    message: str
    count: int = 1
    file: str = ""


def is_in_use(entry: FileEntry) -> bool:
    return bool(_IN_USE.fullmatch(entry.name))


def is_old(entry: FileEntry, now: datetime) -> bool:
    """Whether a log is rotated, as app.log.1 or app.log-20260131 is, and no longer written to."""
    has_settled = entry.status.st_mtime < (now - _SETTLING).timestamp()
    return bool(_ROTATED.fullmatch(entry.name)) and has_settled and entry.status.st_size > 0


def findings_in(entry: FileEntry) -> list[LogFinding]:
    """The problems at the end of a log. Lines that differ only in their numbers are one finding."""
    try:
        lines = _tail(entry)
    except OSError as fault:
        return [
            LogFinding("warning", f"The log cannot be read: {fault.strerror}.", file=entry.path)
        ]
    findings: dict[tuple[Severity, str], LogFinding] = {}
    for severity, line in _problems(lines):
        finding = LogFinding(severity, clipped(_SECRET.sub(r"\1***", line), 300), 0, entry.path)
        findings.setdefault((severity, _VARYING.sub("", line)), finding).count += 1
    return list(findings.values())


def _tail(entry: FileEntry) -> list[str]:
    with read_file(entry.folder, entry.name) as file:
        start = max(0, entry.status.st_size - _TAIL_BYTES)
        # The first bytes hold any byte-order mark. They join the partial line that is dropped.
        head = file.read(4) if start else b""
        file.seek(start)
        lines = decode(head + file.read(_TAIL_BYTES), errors="replace").splitlines()
    return lines[1:] if start else lines


def _problems(lines: list[str]) -> Iterator[tuple[Severity, str]]:
    """A line's first level counts, so "INFO retrying after an error" is no problem."""
    for whole in lines:
        line = re.sub(r"\x1b\[[0-9;]*m|\ufeff", "", whole[:_LINE_CHARS])
        # An indented line belongs to the one above, as a stack trace does.
        found = None if line[:1].isspace() else _LEVEL.search(line)
        match found and found.lastgroup:
            case "critical":
                yield "critical", line
            case "error" | "server_error" | "exception":
                yield "error", line
            case "warning":
                yield "warning", line
