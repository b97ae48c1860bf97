"""Writes a customer's value as one parameter, in such a way that it can become nothing else."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import quote

from piecework_adapters import hops
from piecework_schemas import wire
from piecework_schemas.errors import InvalidInput, quoted
from piecework_schemas.runtimes.openapi import Style

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
Pair = tuple[str, str]

#: These frame the request, steer it, or say who sends it.
_OWN_HEADERS = frozenset(
    {"accept", "accept-encoding", "authorization", "connection", "cookie", "expect", "host", "te"}
    | {"content-encoding", "content-length", "content-type", "transfer-encoding", "upgrade"}
    | {"forwarded", "x-http-method", "x-http-method-override", "x-method-override"}
    | {"x-original-url", "x-rewrite-url", "idempotency-key", hops.HEADER.lower()}
)
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
#: Frameworks read brackets as structure, some read "." and " " as "_", and `_method` as the method.
_PLAIN_KEY = re.compile(r"(?!_method$)[^\[\]\s]+", re.IGNORECASE)
_escape = partial(quote, safe="")


def is_own_header(name: str) -> bool:
    return name.lower() in _OWN_HEADERS or name.lower().startswith(("proxy-", "x-forwarded-"))


def as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else wire.encode(value).decode()


def in_path(name: str, value: Any, style: Style) -> str:
    value = _json(value) if style.style == "json" else value
    if style.style == "matrix":
        pairs = _form(name, value, style, is_exploded=bool(style.explode))
        return "".join(f";{key}={item}" if item else f";{key}" for key, item in pairs)
    mark = "." if style.style == "label" else ""
    return mark + _joined(value, (style.explode and mark) or ",", style, _escape)


def in_header(name: str, value: Any, style: Style) -> str:
    written = _json(value) if style.style == "json" else _joined(value, ",", style, str)
    if not written.isprintable():
        raise InvalidInput(f"{quoted(name)} must be one line of printable text.")
    return written


def in_form(name: str, value: Any, style: Style) -> list[Pair]:
    """Escaped, for a query, a cookie or a form."""
    if style.style == "json":
        return [(_escape(name), _escape(_json(value)))]
    if style.style == "deepObject":
        return list(_deep(_escape(name), name, value))
    is_exploded = style.style in (None, "form") if style.explode is None else style.explode
    return _form(name, value, style, is_exploded=is_exploded)


def _form(name: str, value: Any, style: Style, *, is_exploded: bool) -> list[Pair]:
    if is_exploded and isinstance(value, dict):
        _require_own_keys(name, value, style)
        return [pair for key, held in value.items() for pair in _repeated(key, held)]
    if is_exploded:
        return _repeated(name, value)
    if (delimiter := _DELIMITERS.get(style.style or "")) is None:
        return [(_escape(name), ",".join(map(_escape, _words(value))))]
    if isinstance(value, list | dict) and any(delimiter in word for word in _words(value)):
        raise InvalidInput(
            f"{quoted(delimiter)} parts the items of {quoted(name)}: none may hold it."
        )
    return [(_escape(name), _escape(delimiter.join(_words(value))))]


def _repeated(name: str, value: Any) -> list[Pair]:
    items = value if isinstance(value, list) else [value]
    return [(_escape(name), _escape(as_text(item))) for item in items if item is not None]


def _deep(written: str, name: str, value: Any) -> Iterator[Pair]:
    if not isinstance(value, dict | list):
        yield written, "" if value is None else _escape(as_text(value))
        return
    for key, held in value.items() if isinstance(value, dict) else enumerate(value):
        if "[" in str(key) or "]" in str(key):
            raise InvalidInput(f"A key of {quoted(name)} may hold no square bracket.")
        yield from _deep(f"{written}%5B{_escape(str(key))}%5D", name, held)


def _require_own_keys(name: str, value: dict[str, Any], style: Style) -> None:
    taken = {_folded(key) for key in style.any_keys_but or ()}
    for key in value:
        is_free = _PLAIN_KEY.fullmatch(key) and _folded(key) not in taken
        if not (key in (style.keys or ()) or (style.any_keys_but is not None and is_free)):
            raise InvalidInput(f"{quoted(name)} may not have the key {quoted(key)}.")


def _folded(key: str) -> str:
    return key.partition("[")[0].casefold().replace(".", "_")


def _joined(value: Any, separator: str, style: Style, escape: Callable[[str], str]) -> str:
    if style.explode and isinstance(value, dict):
        return separator.join(f"{escape(k)}={escape(as_text(v))}" for k, v in value.items())
    if delimiter := _DELIMITERS.get(style.style or ""):
        separator = escape(delimiter)
    return separator.join(map(escape, _words(value)))


def _words(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = [word for pair in value.items() for word in pair]
    return [as_text(item) for item in (value if isinstance(value, list) else [value])]


def _json(value: Any) -> str:
    return wire.encode(value).decode()
