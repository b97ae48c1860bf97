"""Serializes values in OpenAPI's parameter styles.

They are escaped to prevent injection: a value can never become another parameter, header or path.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

import msgspec

from piecework_schemas import wire
from piecework_schemas.errors import InvalidInput, quoted
from piecework_schemas.runtimes import Style

_Pair = tuple[str, str]
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
#: Frameworks read brackets as structure, some read "." and " " as "_", and `_method` as the method.
_PLAIN_KEY = re.compile(r"(?!_method$)[^\[\]\s]+", re.IGNORECASE)
_escape = partial(quote, safe="")
#: The reserved characters, less those that part or encode a query's values: `&#+;=[]`.
_RESERVED = re.compile("%(?:3A|2F|3F|40|21|24|27|28|29|2A|2C)")
#: A cookie may hold these as they are, and most servers do not unescape one.
_PLAIN_COOKIE = re.compile(r"[!#$&-+\--:<-\[\]-~]*")


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def as_json(value: Any) -> str:
    """A whole number is written with no fraction, since typed servers refuse 2.0 for an integer."""
    encoded = wire.encode(value)
    if b".0" in encoded:
        encoded = wire.encode(msgspec.json.Decoder(float_hook=_number).decode(encoded))
    return encoded.decode()


def _number(text: str) -> int | float:
    return int(text[:-2]) if text.endswith(".0") else float(text)


def in_path(name: str, value: Any, style: Style) -> str:
    value = as_json(value) if style.style == "json" else value
    if style.style == "matrix":
        pairs = _form(name, value, style, is_exploded=bool(style.explode))
        return "".join(f";{key}={item}" if item else f";{key}" for key, item in pairs)
    mark = "." if style.style == "label" else ""
    return mark + _joined(value, (style.explode and mark) or ",", style, _escape)


def in_header(name: str, value: Any, style: Style) -> str:
    written = as_json(value) if style.style == "json" else _joined(value, ",", style, str)
    if not written.isprintable():
        raise InvalidInput(f"{quoted(name)} must be one line of printable text.")
    if style.style != "json":
        _require_no_delimiter(name, value, _DELIMITERS.get(style.style or "", ","))
    return written


def in_cookie(name: str, value: Any, style: Style) -> list[_Pair]:
    return [
        (key, plain if _PLAIN_COOKIE.fullmatch(plain := unquote(written)) else written)
        for key, written in in_form(name, value, style)
    ]


def in_form(name: str, value: Any, style: Style) -> list[_Pair]:
    """Escaped name and value pairs, for a query or a form."""
    pairs = _pairs(name, value, style)
    if not style.allow_reserved:
        return pairs
    is_joined = style.explode is False and isinstance(value, list | dict)

    def unescaped(found: re.Match[str]) -> str:
        return found[0] if is_joined and found[0] == "%2C" else unquote(found[0])

    return [(key, _RESERVED.sub(unescaped, written)) for key, written in pairs]


def _pairs(name: str, value: Any, style: Style) -> list[_Pair]:
    if style.style == "json":
        return [(_escape(name), _escape(as_json(value)))]
    if style.style == "deepObject":
        return list(_deep(_escape(name), name, value))
    is_exploded = style.style in (None, "form") if style.explode is None else style.explode
    return _form(name, value, style, is_exploded=is_exploded)


def _form(name: str, value: Any, style: Style, *, is_exploded: bool) -> list[_Pair]:
    if is_exploded and isinstance(value, dict):
        _require_own_keys(name, value, style)
        return [pair for key, held in value.items() for pair in _repeated(key, held)]
    if is_exploded:
        return _repeated(name, value)
    if (delimiter := _DELIMITERS.get(style.style or "")) is None:
        return [(_escape(name), ",".join(map(_escape, _words(value))))]
    _require_no_delimiter(name, value, delimiter)
    return [(_escape(name), _escape(delimiter.join(_words(value))))]


def _require_no_delimiter(name: str, value: Any, delimiter: str) -> None:
    if isinstance(value, list | dict) and any(delimiter in word for word in _words(value)):
        raise InvalidInput(
            f"{quoted(delimiter)} parts the items of {quoted(name)}: none may hold it."
        )


def _repeated(name: str, value: Any) -> list[_Pair]:
    items = value if isinstance(value, list) else [value]
    return [(_escape(name), _escape(as_text(item))) for item in items if item is not None]


def _deep(written: str, name: str, value: Any) -> Iterator[_Pair]:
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
        given = ((key, held) for key, held in value.items() if held is not None)
        return separator.join(f"{escape(key)}={escape(as_text(held))}" for key, held in given)
    if delimiter := _DELIMITERS.get(style.style or ""):
        separator = escape(delimiter)
    return separator.join(map(escape, _words(value)))


def _words(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = [word for pair in value.items() if pair[1] is not None for word in pair]
    items = value if isinstance(value, list) else [value]
    return [as_text(item) for item in items if item is not None]
