"""Redaction of secrets and customer data from the log.

An exception's text or a library's message can quote anything that passed through it. So neither is
written unless it is known to be safe, and secrets are removed from what is left.
"""

import os
import re
from collections.abc import Iterable, Iterator
from logging import LogRecord
from traceback import walk_tb
from urllib.parse import unquote

import asyncpg
import nats.errors
from msgspec.structs import asdict

from piecework.server.settings import Settings
from piecework_adapters.llm.interfaces import ModelError
from piecework_schemas.errors import PieceworkError, TryLater

_WITHHELD = "[withheld]"
_MOST_CAUSES = 8
_MOST_FRAMES = 40
#: The messages of these errors are written by us, and quote no user's data.
_SAFE_ERRORS = (TryLater, ModelError)
#: SQLSTATEs whose messages are about the server or its tables, never about a statement's values.
_SERVER_STATES = (
    *("08", "25", "28", "3D", "40", "53", "55", "57", "58", "XX001", "XX002"),
    *("42501", "42703", "42883", "42P01"),
)
#: These libraries pass values as arguments, so their message templates are safe.
_TEMPLATING_LIBRARIES = ("uvicorn", "opentelemetry")
_SECRET_SETTINGS = ("_key", "_seed", "_secrets")
#: A shorter secret would match ordinary words, and the gaps would then reveal it.
_SHORTEST_SECRET_CHARS = 8
_PASSWORDS = re.compile(r"://(?:[^\s/:@]*:)?([^\s/]+)@|password=([^\s&]+)")
_SECRET_FORMS = re.compile(
    r"(?<=://)[^\s/]+(?=@)"
    r"|(?<=\w\?)[\w.%-]+=[^\s'\"]+"
    r"|(?<=Bearer )[^\s'\"]+"
    r"|\b(?:pw|sk|rk|whsec)_[\w*+/=-]{8,}"
)


class Redactor:
    def __init__(self, settings: Settings) -> None:
        secrets = {each for each in _secrets_in(settings) if len(each) >= _SHORTEST_SECRET_CHARS}
        self._secrets = sorted(secrets, key=len, reverse=True)

    def message_of(self, record: LogRecord) -> str:
        return self._redact(_own_message(record) if is_own(record) else _library_message(record))

    def traceback_of(self, error: BaseException) -> list[str]:
        lines = [line for each in _with_causes(error) for line in (_describe(each), *_frames(each))]
        return [self._redact(line) for line in lines]

    def _redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, _WITHHELD)
        return _SECRET_FORMS.sub(_WITHHELD, text)


class _Described(str):
    """Reads the same under `%s` and `%r`."""

    __repr__ = str.__str__


def is_own(record: LogRecord) -> bool:
    return record.name.partition(".")[0] == "piecework"


def _own_message(record: LogRecord) -> str:
    if not (record.args and isinstance(record.args, tuple)):
        return record.getMessage()
    return str(record.msg) % tuple(
        _in_brief(each) if isinstance(each, BaseException) else each for each in record.args
    )


def _in_brief(error: BaseException) -> _Described:
    causes = [error] if isinstance(error, _SAFE_ERRORS) else _with_causes(error)
    return _Described(", from ".join(map(_describe, causes)))


def _library_message(record: LogRecord) -> str:
    """The safe part of a library's record, with the file and line that wrote it."""
    place, library = f"({record.filename}:{record.lineno})", record.name.partition(".")[0]
    if library in _TEMPLATING_LIBRARIES and isinstance(record.msg, str):
        return f"{_with_numbers(record.msg, record.args).strip()} {place}"
    if library == "asyncio" and (words := re.match(r"[A-Za-z ]+", str(record.msg))):
        return f"{words[0].strip()} {place}"
    return f"{_WITHHELD} {place}"


def _with_numbers(template: str, arguments: object) -> str:
    if not (arguments and isinstance(arguments, tuple)):
        return template
    return template % tuple(each if isinstance(each, int | float) else "..." for each in arguments)


def _describe(error: BaseException) -> str:
    if isinstance(error, _SAFE_ERRORS):
        return str(error)
    kind = type(error)
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    facts = " ".join(str(fact) for fact in _facts(error) if fact)
    return f"{name}: {facts}" if facts else name


def _facts(error: BaseException) -> Iterable[object]:
    if isinstance(error, PieceworkError):
        return [error.code]
    if isinstance(error, asyncpg.PostgresError):
        parts = ["sqlstate", "table_name", "column_name", "constraint_name"]
        if (error.sqlstate or "").startswith(_SERVER_STATES):
            parts.append("message")
        return [getattr(error, part, None) for part in parts]
    if isinstance(error, ImportError):
        return [error.name]
    if isinstance(error, OSError):
        return [getattr(error, "reason", None) if _is_of_tls(error) else _errno_words(error)]
    if isinstance(error, nats.errors.Error):
        return [error] if "parser" not in str(error) else []
    return []


def _is_of_tls(error: OSError) -> bool:
    return type(error).__module__ == "ssl"


def _errno_words(error: OSError) -> str | None:
    return os.strerror(error.errno) if isinstance(error.errno, int) and error.errno > 0 else None


def _with_causes(error: BaseException) -> list[BaseException]:
    found = [error]
    for each in found:
        cause = each.__cause__ or (None if each.__suppress_context__ else each.__context__)
        for other in (*(each.exceptions if isinstance(each, BaseExceptionGroup) else ()), cause):
            if other is not None and other not in found and len(found) < _MOST_CAUSES:
                found.append(other)
    return found


def _frames(error: BaseException) -> list[str]:
    """The innermost first. A template has no module, and goes by its file."""
    frames = list(walk_tb(error.__traceback__))[: -_MOST_FRAMES - 1 : -1]
    return [
        f"  at {frame.f_globals.get('__name__') or frame.f_code.co_filename}:{line} "
        f"in {frame.f_code.co_qualname}"
        for frame, line in frames
    ]


def _secrets_in(settings: Settings) -> Iterator[str]:
    for name, value in asdict(settings).items():
        if value and name.endswith(_SECRET_SETTINGS):
            yield from (part.strip() for part in (value, *value.split(",")))
        elif value and name.endswith("_url"):
            for password in map("".join, _PASSWORDS.findall(value)):
                yield from (password, unquote(password))
