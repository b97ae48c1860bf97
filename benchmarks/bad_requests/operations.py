"""Every operation of the OpenAPI document, with generated requests and with spoilt good ones."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random
from typing import Any
from urllib.parse import quote, unquote, urlencode

import httpx
import hypothesis
import schemathesis
from schemathesis.core import NotSet
from schemathesis.core.control import SkipTest
from schemathesis.core.failures import FailureGroup
from schemathesis.specs.openapi import checks

from benchmarks.bad_requests import examples, oddities
from benchmarks.bad_requests.findings import Findings
from benchmarks.bad_requests.mock import confined
from benchmarks.bad_requests.stock import PARTIES, Json, Stock

_CHECKS = [
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]
_USUAL_HEADERS = ("accept", "authorization", "cookie", "host", "origin", "if-none-match")
_PLACEHOLDER = re.compile(r"([\w-]*)/\{(\w+)\}")
_TURNED_AWAY = (401, 403, 404)
_LEAST_WELCOME, _MOST_WELCOME = 0.5, 16.0


@dataclass
class Attempt:
    path: dict[str, str] = field(default_factory=dict)
    query: Json = field(default_factory=dict)
    headers: Json = field(default_factory=dict)
    #: Bytes are sent as they are, and anything else as JSON.
    body: Any = b""


class Siege:
    """One operation's requests. It learns which parties the operation lets in."""

    def __init__(
        self, operation: Any, stock: Callable[[], Stock], random: Random, findings: Findings
    ) -> None:
        self._operation, self._definition = operation, operation.definition.raw
        self._stock, self._random, self._findings = stock, random, findings
        self._welcome = dict.fromkeys(PARTIES, 1.0)

    def with_good(self, http: httpx.Client) -> None:
        """Until a party is obliged."""
        for party in PARTIES:
            if _MOST_WELCOME not in self._welcome.values():
                self._send(http, stock := self._stock(), self._good(stock), party)

    def with_spoilt(self, http: httpx.Client, count: int) -> None:
        for _ in range(count):
            attempt = self._good(stock := self._stock())
            self._spoil(attempt)
            self._send(http, stock, attempt)

    def with_generated(self, http: httpx.Client, count: int) -> None:
        for strategy in self._strategies() if count else ():
            for case in _cases(strategy, count // 2, self._random):
                attempt = self._good(stock := self._stock())
                if self._random.random() < 0.2:
                    attempt.path |= {k: unquote(str(v)) for k, v in case.path_parameters.items()}
                attempt.query, attempt.body = case.query, _body_of(case)
                attempt.headers |= case.headers
                self._send(http, stock, attempt)

    def _strategies(self) -> Iterator[Any]:
        """Where any text will do, the search for a wrong one is long and finds none."""
        yield self._operation.as_strategy(schemathesis.GenerationMode.POSITIVE)
        rules = [each["schema"] for each in self._definition["parameters"]]
        if "requestBody" in self._definition or any(rule != {"type": "string"} for rule in rules):
            yield self._operation.as_strategy(
                schemathesis.GenerationMode.NEGATIVE,
                path_parameters=dict.fromkeys(self._parameters("path"), "any"),
                headers=dict.fromkeys(self._parameters("header"), "1"),
            )

    def _good(self, stock: Stock) -> Attempt:
        fresh = f"fresh_{self._random.getrandbits(40)}"
        bodies = examples.bodies(stock, fresh).get(self._definition["operationId"], [b""])
        headers = {"content-type": "application/json", "accept": "application/json, */*"}
        headers |= {"idempotency-key": fresh, "prefer": "wait=5"}
        if isinstance(body := self._random.choice(bodies), dict) and "jsonrpc" in body:
            headers["a2a-version"] = "0.3" if "/" in body["method"] else "1.0"
        query = dict.fromkeys(self._parameters("query", required=True), "talk")
        return Attempt(self._real_names(stock), query, headers, body)

    def _real_names(self, stock: Stock) -> dict[str, str]:
        path = self._operation.path
        listing = "imported" if "import" in path or "upstream" in path else "agent"
        usual = {
            "account": [stock.seller],
            "name": ["bus" if path.endswith("/credentials") else listing],
            "book": ["wallet", "earnings"],
            "month": ["current"],
        }
        return {
            name: self._random.choice(stock.names.get(word) or usual.get(name, ["unknown"]))
            for word, name in _PLACEHOLDER.findall(path)
        }

    def _parameters(self, place: str, *, required: bool = False) -> list[str]:
        given = self._definition["parameters"]
        return [p["name"] for p in given if p["in"] == place and (p["required"] or not required)]

    def _spoil(self, attempt: Attempt) -> None:
        random, text = self._random, self._random.choice(oddities.TEXTS)
        queries, has_body = self._parameters("query"), "requestBody" in self._definition
        weights = (1, 2 * len(attempt.path), 3 * len(queries), has_body, 12 * has_body)
        match random.choices(("header", "path", "query", "bytes", "body"), weights)[0]:
            case "header":
                name = random.choice((*_USUAL_HEADERS, *self._parameters("header") * 3))
                attempt.headers[name.lower()] = random.choice(("", "", "wait=", "Bearer ")) + text
            case "path":
                attempt.path[random.choice(list(attempt.path))] = text
            case "query":
                attempt.query[random.choice(queries)] = text
            case "body" if not isinstance(attempt.body, bytes):
                attempt.body = oddities.spoilt(attempt.body, random)
            case _:
                attempt.headers["content-type"] = random.choice(oddities.MEDIA_TYPES)
                attempt.body = random.choice((*oddities.BODIES, *[attempt.body] * 5))

    def _send(self, http: httpx.Client, stock: Stock, attempt: Attempt, party: str = "") -> None:
        party = party or self._random.choices(PARTIES, list(self._welcome.values()))[0]
        attempt.headers = stock.headers(party) | attempt.headers
        request = _request(http, self._operation, attempt, stock.mock)
        if not (response := self._findings.send(self._operation.label, http, request)):
            return
        if response.is_success:
            self._welcome[party] = _MOST_WELCOME
        elif response.status_code in _TURNED_AWAY:
            self._welcome[party] = max(_LEAST_WELCOME, self._welcome[party] / 2)
        # Such a name leads to another operation, or to a page.
        if not any("/" in name or not name.strip(". ") for name in attempt.path.values()):
            self._require_conformance(response)

    def _require_conformance(self, response: httpx.Response) -> None:
        # Schemathesis would build the request again, and cannot hold the odd headers.
        response.request = httpx.Request(response.request.method, response.request.url)
        try:
            self._operation.Case().validate_response(response, checks=_CHECKS)
        except FailureGroup as failures:
            for failure in failures.exceptions:
                self._findings.note(
                    failure.title, f"{failure.message[:600]}\n{response.text[:300]}"
                )


def operations_in(document: Json) -> list[Any]:
    schema = schemathesis.openapi.from_dict(document)
    schema.validate()
    return [
        schema[path][method] for path, methods in document["paths"].items() for method in methods
    ]


def _cases(strategy: Any, count: int, random: Random) -> list[Any]:
    cases: list[Any] = []
    settings = hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )

    @hypothesis.seed(random.getrandbits(32))
    @settings
    @hypothesis.given(strategy)
    def collect(case: Any) -> None:
        cases.append(case)

    with suppress(hypothesis.errors.Unsatisfiable, SkipTest):
        collect()
    return cases


def _body_of(case: Any) -> Any:
    return b"" if isinstance(case.body, NotSet) else case.body


def _request(http: httpx.Client, operation: Any, attempt: Attempt, mock: str) -> httpx.Request:
    names = {k: quote(v, safe="", errors="surrogatepass") for k, v in attempt.path.items()}
    query = urlencode(attempt.query or {}, doseq=True, errors="surrogatepass")
    body = confined(attempt.body, mock)
    if operation.path == "/v1/imports" and isinstance(body, dict):
        body["url"] = mock  # Without one, an actor would be looked for at Apify.
    return http.build_request(
        operation.method,
        operation.path.format(**names) + (query and f"?{query}"),
        headers=[(k.encode(), oddities.sendable(v)) for k, v in attempt.headers.items()],
        content=body if isinstance(body, bytes) else json.dumps(body, default=repr).encode(),
    )
