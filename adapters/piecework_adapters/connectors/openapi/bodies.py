"""Writes a request's body in its media type: JSON, a form, text or a file."""

import re
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import unquote

from piecework_adapters.connectors.calls import Files, require_small
from piecework_adapters.connectors.documents import as_dict
from piecework_adapters.connectors.http_responses import medium_of
from piecework_adapters.connectors.openapi.media import ANY_FILE
from piecework_adapters.connectors.openapi.styles import as_json, as_text, in_form
from piecework_schemas.errors import InvalidInput, quoted
from piecework_schemas.runtimes import HttpRoute, Style

_UNFIT_IN_QUOTES = re.compile(r'["\\\x00-\x1f]')
_CHARSET = re.compile(r'charset="?([\w-]+)', re.IGNORECASE)


class Body(NamedTuple):
    content_type: str
    content: bytes


async def body_of(input: dict[str, Any], route: HttpRoute, files: Files) -> Body | None:
    medium, value = medium_of(route.content_type), _value_of(input, route)
    if value is None and not ("body" in input and medium == "json"):
        return None
    if _is_file(value, files):
        file = await files.read(value)
        return Body(_type_among(route.content_type, file.media_type), file.content)
    if medium == "form":
        return Body(route.content_type, _form(_fields(value), route))
    if medium == "multipart":
        return _multipart(await _parts(_fields(value), route, files))
    text = as_json(value) if medium == "json" else as_text(value)
    return Body(route.content_type, _encoded(text, route.content_type))


def _value_of(input: dict[str, Any], route: HttpRoute) -> Any:
    value = input.get("body", {} if route.requires_body else None)
    if not (rest := as_dict(input.get("rest"))):
        return value
    # Go and .NET read properties whatever their case.
    taken = {name.casefold() for name in route.body_properties}
    for key in (key for key in rest if key.casefold() in taken):
        raise InvalidInput(f"{quoted(key)} may not be among the body's other properties.")
    return rest | as_dict(value)


def _encoded(text: str, content_type: str) -> bytes:
    charset = found[1] if (found := _CHARSET.search(content_type)) else "utf-8"
    try:
        return text.encode(charset)
    except UnicodeError:
        raise InvalidInput(f"This agent takes only text that {charset} can write.") from None
    except LookupError:
        return text.encode()


def _type_among(offered: str, own: str) -> str:
    """A file's own media type if the API takes it, and otherwise the first that it does take."""
    patterns = [each.strip() for each in offered.split(",")]
    if any(fnmatchcase(own.lower(), pattern.lower()) for pattern in patterns):
        return own
    return next((each for each in patterns if "*" not in each), own or ANY_FILE)


def _fields(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidInput("The body is a form, so it must be an object.")
    return {name: held for name, held in value.items() if held is not None}


def _form(fields: dict[str, Any], route: HttpRoute) -> bytes:
    pairs = (
        pair
        for name, value in fields.items()
        for pair in in_form(name, value, _style_of(name, value, route))
    )
    return "&".join(map("=".join, pairs)).encode()


def _style_of(name: str, value: Any, route: HttpRoute) -> Style:
    """An object with no style of its own is written as JSON."""
    return route.styles.get(f"body.{name}", Style("json") if isinstance(value, dict) else Style())


async def _parts(fields: dict[str, Any], route: HttpRoute, files: Files) -> list[bytes]:
    parts: list[bytes] = []
    size_bytes = 0
    for name, value in fields.items():
        style = route.styles.get(f"body.{name}", Style())
        for key, item in _items(name, value, style, files):
            parts.append(await _part(key, item, style.content_type, files))
            size_bytes += len(parts[-1])
            require_small(size_bytes)
    return parts


def _items(name: str, value: Any, style: Style, files: Files) -> list[tuple[str, Any]]:
    """Each part's name and value. A list is one part only if its style or its type says so."""
    items = value if isinstance(value, list) else [value]
    is_styled = not style.content_type and style != Style()
    if any(_is_file(item, files) for item in items) or not (is_styled or _is_json(style)):
        return [(name, item) for item in items if item is not None]
    if _is_json(style):
        return [(name, as_json(value))]
    return [(unquote(key), unquote(written)) for key, written in in_form(name, value, style)]


def _is_json(style: Style) -> bool:
    return medium_of((style.content_type or "").partition(",")[0]) == "json"


async def _part(name: str, value: Any, offered: str | None, files: Files) -> bytes:
    head = f"Content-Disposition: form-data; name={_in_quotes(name)}"
    if _is_file(value, files):
        file = await files.read(value)
        content_type = _type_among(offered or "*", file.media_type)
        head += f"; filename={_in_quotes(file.name)}\r\nContent-Type: {content_type}"
        return f"{head}\r\n\r\n".encode() + file.content
    is_structure = isinstance(value, dict | list)
    content_type = "application/json" if is_structure else (offered or "").partition(",")[0]
    if content_type and "*" not in content_type:
        head += f"\r\nContent-Type: {content_type}"
    return f"{head}\r\n\r\n".encode() + _encoded(as_text(value), content_type)


def _multipart(parts: list[bytes]) -> Body:
    """The boundary is the hash of the parts, so no part can contain it."""
    boundary = sha256(b"".join(parts)).hexdigest()
    opening = f"--{boundary}\r\n".encode()
    content = b"".join(piece for part in parts for piece in (opening, part, b"\r\n"))
    return Body(
        f"multipart/form-data; boundary={boundary}", content + f"--{boundary}--\r\n".encode()
    )


def _is_file(value: Any, files: Files) -> bool:
    return isinstance(value, str) and value in files.given


def _in_quotes(name: str) -> str:
    """Quotes and escapes a name as browsers do."""
    return '"' + _UNFIT_IN_QUOTES.sub(lambda unfit: f"%{ord(unfit[0]):02X}", name) + '"'
