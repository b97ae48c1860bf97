"""Builds a request's URL and headers from a customer's input and the seller's credential."""

import re
from base64 import b64encode
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

from yarl import URL

from piecework_adapters.connectors.calls import Call
from piecework_adapters.connectors.documents import as_dict
from piecework_adapters.connectors.openapi.styles import in_cookie, in_form, in_header, in_path
from piecework_adapters.net import hops
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput, quoted
from piecework_schemas.runtimes import SAFE_METHODS, Auth, HttpRoute, Style

PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
#: Headers that a customer may not set: they frame, route or authenticate the request.
_OWN_HEADERS = frozenset(
    {"accept", "accept-encoding", "authorization", "connection", "cookie", "expect", "host", "te"}
    | {"content-encoding", "content-length", "content-type", "transfer-encoding", "upgrade"}
    | {"forwarded", "x-http-method", "x-http-method-override", "x-method-override"}
    | {"x-original-url", "x-rewrite-url", "idempotency-key", hops.HEADER.lower()}
)
_SAFE_IN_A_TEMPLATE = "/:@!$&'()*+,;=%?"
#: Some servers decode a path before they resolve it, and some drop what follows a ";".
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;])")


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
            name: in_header(name, value, style)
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
            style = self._route.styles.get(f"{place}.{name}", Style())
            # Only JSON can write a null.
            is_written = value is not None or style.style == "json"
            if is_written and not self._is_the_credentials(place, name):
                yield name, value, style

    def _is_the_credentials(self, place: str, name: str) -> bool:
        return place == self._auth.scheme and name.lower() == (self._auth.name or "").lower()

    def _pairs(self, place: str) -> Iterator[str]:
        for name, value, style in self._given(place):
            for key, written in (in_cookie if place == "cookie" else in_form)(name, value, style):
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
        best, *others = (self._route.accept or "application/json").split(",")
        return {"Accept": ",".join([best, *(f"{each};q=0.5" for each in others), " */*;q=0.1"])}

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


def is_own_header(name: str) -> bool:
    return name.lower() in _OWN_HEADERS or name.lower().startswith(("proxy-", "x-forwarded-"))


def _require_short(chars: int) -> None:
    if chars > limits.HEAD_CHARS:
        raise InvalidInput(
            f"This agent's parameters may have {limits.HEAD_CHARS:,} characters at most."
        )
