"""Builds an HTTP request from a customer's input: its URL, headers and body.

Values are serialized in OpenAPI's parameter styles, and escaped to prevent injection: a value can
never become another parameter, header or path.
"""

import re
from base64 import b64encode
from collections.abc import Callable, Iterator
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from yarl import URL

from piecework_adapters.connectors.calls import Call, Files, require_small
from piecework_adapters.connectors.documents import as_dict
from piecework_adapters.connectors.http_responses import medium_of
from piecework_adapters.net import hops
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidInput, quoted
from piecework_schemas.runtimes import SAFE_METHODS, Auth, HttpRoute, Style

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_Pair = tuple[str, str]
#: Headers that a customer may not set: they frame, route or authenticate the request.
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
_SAFE_IN_A_TEMPLATE = "/:@!$&'()*+,;=%?"
#: Some servers decode a path before they resolve it, and some drop what follows a ";".
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;])")
_UNFIT_IN_QUOTES = re.compile(r'["\\\x00-\x1f]')


class Request:
    def __init__(self, route: HttpRoute, auth: Auth, call: Call) -> None:
        self._route = route
        self._auth = auth
        self._call = call

    def url(self, base_url: str) -> URL:
        """Marked as encoded, or yarl would turn an escaped ";" or "," into a delimiter."""
        base, (path, _, fixed_query) = URL(base_url), self._route.path.partition("?")
        segments = "/".join(map(self._segment, path.split("/")))
        queries = (base.raw_query_string, self._filled(fixed_query), *self._pairs("query"))
        query = "&".join(filter(None, queries))
        _require_short(len(segments) + len(query))
        return URL.build(
            scheme=base.scheme,
            authority=base.raw_authority,
            path=base.raw_path.rstrip("/") + segments,
            query_string=query,
            encoded=True,
        )

    def headers(self) -> dict[str, str]:
        headers = {
            name: _in_header(name, value, style)
            for name, value, style in self._given("header")
            if not is_own_header(name)
        }
        if cookies := "; ".join(self._pairs("cookie")):
            headers["Cookie"] = cookies
        _require_short(sum(map(len, headers.values())))
        if self._route.method not in SAFE_METHODS:
            headers["Idempotency-Key"] = self._call.assignment.step_id
        return headers | {**self._call.access.headers} | self._accept() | self._authorization()

    def _given(self, place: str) -> Iterator[tuple[str, Any, Style]]:
        for name, value in as_dict(self._call.assignment.input.get(place)).items():
            if value is not None and not self._is_the_credentials(place, name):
                yield name, value, self._route.styles.get(f"{place}.{name}", Style())

    def _is_the_credentials(self, place: str, name: str) -> bool:
        return place == self._auth.scheme and name.lower() == (self._auth.name or "").lower()

    def _pairs(self, place: str) -> Iterator[str]:
        for name, value, style in self._given(place):
            for key, written in _in_form(name, value, style):
                if not self._is_the_credentials(place, unquote(key)):
                    yield f"{key}={written}"
        if self._auth.scheme == place and (credential := self._call.access.credential):
            key = credential if place == "cookie" else quote(credential, safe="")
            yield f"{quote(self._auth.name or '', safe='')}={key}"

    def _segment(self, template: str) -> str:
        segment = self._filled(template)
        if (names := PLACEHOLDER.findall(template)) and _DOT_SEGMENT.search(unquote(segment)):
            raise InvalidInput(
                f'{quoted(names[0])} is part of a path, so it may not be "." or "..".'
            )
        return segment

    def _filled(self, template: str) -> str:
        pieces = enumerate(PLACEHOLDER.split(template))
        return "".join(
            self._in_path(piece) if number % 2 else quote(piece, safe=_SAFE_IN_A_TEMPLATE)
            for number, piece in pieces
        )

    def _in_path(self, name: str) -> str:
        value = as_dict(self._call.assignment.input.get("path")).get(name)
        style = self._route.styles.get(f"path.{name}", Style())
        if value is None or not (written := in_path(name, value, style)):
            raise InvalidInput(f"{quoted(name)} is part of a path, so it may not be empty.")
        return written

    def _accept(self) -> dict[str, str]:
        return {"Accept": f"{self._route.accept or 'application/json'}, */*;q=0.1"}

    def _authorization(self) -> dict[str, str]:
        if not (credential := self._call.access.credential):
            return {}
        match self._auth:
            case Auth("bearer"):
                return self._call.access.keyed_headers()
            case Auth("basic"):
                return {"Authorization": f"Basic {b64encode(credential.encode()).decode()}"}
            case Auth("header", str(name)):
                return {name: credential}
        return {}


class _Body(NamedTuple):
    content_type: str
    content: bytes


async def body_of(value: Any, route: HttpRoute, files: Files) -> _Body:
    medium = medium_of(route.content_type)
    if medium != "json" and _is_file(value, files):
        return _Body(route.content_type, (await files.read(value)).content)
    if medium == "json":
        return _Body(route.content_type, wire.encode(value))
    if medium == "form":
        return _Body(route.content_type, _form_body(_fields(value), route))
    if medium == "multipart":
        return _multipart(await _parts(_fields(value), files))
    return _Body(route.content_type, _as_text(value).encode())


def is_own_header(name: str) -> bool:
    return name.lower() in _OWN_HEADERS or name.lower().startswith(("proxy-", "x-forwarded-"))


def _as_text(value: Any) -> str:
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


def _in_header(name: str, value: Any, style: Style) -> str:
    written = _json(value) if style.style == "json" else _joined(value, ",", style, str)
    if not written.isprintable():
        raise InvalidInput(f"{quoted(name)} must be one line of printable text.")
    return written


def _in_form(name: str, value: Any, style: Style) -> list[_Pair]:
    """Escaped name and value pairs, for a query, a cookie or a form."""
    if style.style == "json":
        return [(_escape(name), _escape(_json(value)))]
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
    if isinstance(value, list | dict) and any(delimiter in word for word in _words(value)):
        raise InvalidInput(
            f"{quoted(delimiter)} parts the items of {quoted(name)}: none may hold it."
        )
    return [(_escape(name), _escape(delimiter.join(_words(value))))]


def _repeated(name: str, value: Any) -> list[_Pair]:
    items = value if isinstance(value, list) else [value]
    return [(_escape(name), _escape(_as_text(item))) for item in items if item is not None]


def _deep(written: str, name: str, value: Any) -> Iterator[_Pair]:
    if not isinstance(value, dict | list):
        yield written, "" if value is None else _escape(_as_text(value))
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
        return separator.join(f"{escape(k)}={escape(_as_text(v))}" for k, v in value.items())
    if delimiter := _DELIMITERS.get(style.style or ""):
        separator = escape(delimiter)
    return separator.join(map(escape, _words(value)))


def _words(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = [word for pair in value.items() for word in pair]
    return [_as_text(item) for item in (value if isinstance(value, list) else [value])]


def _json(value: Any) -> str:
    return wire.encode(value).decode()


def _require_short(chars: int) -> None:
    if chars > limits.HEAD_CHARS:
        raise InvalidInput(
            f"This agent's parameters may have {limits.HEAD_CHARS:,} characters at most."
        )


def _fields(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidInput("The body is a form, so it must be an object.")
    return {name: held for name, held in value.items() if held is not None}


def _form_body(fields: dict[str, Any], route: HttpRoute) -> bytes:
    pairs = (
        pair
        for name, value in fields.items()
        for pair in _in_form(name, value, route.styles.get(f"body.{name}", Style()))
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
    return f"{head}\r\n\r\n{_as_text(value)}".encode()


def _multipart(parts: list[bytes]) -> _Body:
    """The boundary is the hash of the parts, so no part can contain it."""
    boundary = sha256(b"".join(parts)).hexdigest()
    opening = f"--{boundary}\r\n".encode()
    content = b"".join(piece for part in parts for piece in (opening, part, b"\r\n"))
    return _Body(
        f"multipart/form-data; boundary={boundary}", content + f"--{boundary}--\r\n".encode()
    )


def _is_file(value: Any, files: Files) -> bool:
    return isinstance(value, str) and value in files.given


def _in_quotes(name: str) -> str:
    """Quotes and escapes a name as browsers do."""
    return '"' + _UNFIT_IN_QUOTES.sub(lambda unfit: f"%{ord(unfit[0]):02X}", name) + '"'
