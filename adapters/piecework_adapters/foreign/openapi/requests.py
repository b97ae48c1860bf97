"""The address and the headers of one call."""

import re
from base64 import b64encode
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

from yarl import URL

from piecework_adapters.foreign.calls import Call
from piecework_adapters.foreign.loose import table
from piecework_adapters.foreign.openapi import styles
from piecework_adapters.foreign.openapi.styles import PLACEHOLDER
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput, quoted
from piecework_schemas.runtimes.openapi import SAFE_METHODS, Auth, HttpRoute, Style

_SAFE_IN_A_TEMPLATE = "/:@!$&'()*+,;=%?"
#: Some servers decode a path before they resolve it, and some drop what follows a ";".
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;])")


class Request:
    def __init__(self, route: HttpRoute, auth: Auth, call: Call) -> None:
        self._route = route
        self._auth = auth
        self._call = call

    def url(self, base_url: str) -> URL:
        """Marked as encoded, or yarl would turn an escaped ";" or "," back into a delimiter."""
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
            name: styles.in_header(name, value, style)
            for name, value, style in self._given("header")
            if not styles.is_own_header(name)
        }
        if cookies := "; ".join(self._pairs("cookie")):
            headers["Cookie"] = cookies
        _require_short(sum(map(len, headers.values())))
        if self._route.method not in SAFE_METHODS:
            headers["Idempotency-Key"] = self._call.assignment.step_id
        return headers | {**self._call.access.headers} | self._accept() | self._authorization()

    def _given(self, place: str) -> Iterator[tuple[str, Any, Style]]:
        for name, value in table(self._call.assignment.input.get(place)).items():
            if value is not None and not self._is_the_credentials(place, name):
                yield name, value, self._route.styles.get(f"{place}.{name}", Style())

    def _is_the_credentials(self, place: str, name: str) -> bool:
        return place == self._auth.scheme and name.lower() == (self._auth.name or "").lower()

    def _pairs(self, place: str) -> Iterator[str]:
        for name, value, style in self._given(place):
            for key, written in styles.in_form(name, value, style):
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
        value = table(self._call.assignment.input.get("path")).get(name)
        style = self._route.styles.get(f"path.{name}", Style())
        if value is None or not (written := styles.in_path(name, value, style)):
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


def _require_short(chars: int) -> None:
    if chars > limits.HEAD_CHARS:
        raise InvalidInput(
            f"This agent's parameters may have {limits.HEAD_CHARS:,} characters at most."
        )
