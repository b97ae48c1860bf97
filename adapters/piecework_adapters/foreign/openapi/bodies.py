"""A request's body: JSON, a form, text or a file."""

import re
from hashlib import sha256
from typing import Any, NamedTuple

from piecework_adapters.foreign.attachments import require_small
from piecework_adapters.foreign.calls import Files
from piecework_adapters.foreign.http_answers import medium_of
from piecework_adapters.foreign.openapi.styles import as_text, in_form
from piecework_schemas import wire
from piecework_schemas.errors import InvalidInput
from piecework_schemas.runtimes.openapi import HttpRoute, Style

_UNFIT_IN_QUOTES = re.compile(r'["\\\x00-\x1f]')


class Body(NamedTuple):
    content_type: str
    content: bytes


async def body_of(value: Any, route: HttpRoute, files: Files) -> Body:
    medium = medium_of(route.content_type)
    if medium != "json" and _is_file(value, files):
        return Body(route.content_type, (await files.read(value)).content)
    if medium == "json":
        return Body(route.content_type, wire.encode(value))
    if medium == "form":
        return Body(route.content_type, _form(_fields(value), route))
    if medium == "multipart":
        return _multipart(await _parts(_fields(value), files))
    return Body(route.content_type, as_text(value).encode())


def _fields(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidInput("The body is a form, so it must be an object.")
    return {name: held for name, held in value.items() if held is not None}


def _form(fields: dict[str, Any], route: HttpRoute) -> bytes:
    pairs = (
        pair
        for name, value in fields.items()
        for pair in in_form(name, value, route.styles.get(f"body.{name}", Style()))
    )
    return "&".join(map("=".join, pairs)).encode()


async def _parts(fields: dict[str, Any], files: Files) -> list[bytes]:
    parts: list[bytes] = []
    size_bytes = 0
    for name, value in fields.items():
        for item in value if isinstance(value, list) else [value]:
            parts.append(await _part(name, item, files))
            size_bytes += len(parts[-1])
            require_small(size_bytes)
    return parts


async def _part(name: str, value: Any, files: Files) -> bytes:
    head = f"Content-Disposition: form-data; name={_in_quotes(name)}"
    if _is_file(value, files):
        file = await files.read(value)
        head += f"; filename={_in_quotes(file.name)}\r\nContent-Type: {file.media_type}"
        return f"{head}\r\n\r\n".encode() + file.content
    if isinstance(value, dict | list):
        head += "\r\nContent-Type: application/json"
    return f"{head}\r\n\r\n{as_text(value)}".encode()


def _multipart(parts: list[bytes]) -> Body:
    """No part can hold the hash of itself, so none can forge the boundary."""
    boundary = sha256(b"".join(parts)).hexdigest()
    opening = f"--{boundary}\r\n".encode()
    content = b"".join(piece for part in parts for piece in (opening, part, b"\r\n"))
    return Body(
        f"multipart/form-data; boundary={boundary}", content + f"--{boundary}--\r\n".encode()
    )


def _is_file(value: Any, files: Files) -> bool:
    return isinstance(value, str) and value in files.given


def _in_quotes(name: str) -> str:
    """As browsers write it."""
    return '"' + _UNFIT_IN_QUOTES.sub(lambda unfit: f"%{ord(unfit[0]):02X}", name) + '"'
