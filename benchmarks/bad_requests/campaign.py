"""One seeded run against a marketplace in this process, whose log can thus be heard."""

from dataclasses import dataclass
from itertools import count
from random import Random

import httpx

from benchmarks.bad_requests.findings import PATIENCE_SECONDS, Findings
from benchmarks.bad_requests.forms import Visitor
from benchmarks.bad_requests.mock import fenced
from benchmarks.bad_requests.operations import Siege, operations_in
from benchmarks.bad_requests.stock import PARTIES, Stock


@dataclass(frozen=True)
class Effort:
    """How many requests go to each operation, and to each form that each party finds."""

    generated: int
    spoilt: int
    spoilt_bodies: int
    spoilt_forms: int
    most_pages: int
    #: Requests use things up: they revoke keys, suspend accounts and decide contests.
    requests_per_stock: int


class Campaign:
    def __init__(self, url: str, operator_key: str, mock: str, effort: Effort) -> None:
        self._url, self._operator_key, self._mock, self._effort = url, operator_key, mock, effort
        self._numbers = count(1)
        self._stock: Stock | None = None
        self._uses = 0

    def run(self, seed: int) -> Findings:
        findings = Findings()
        with findings.hearing_the_log(), fenced(self._mock) as strays, self._client() as http:
            self._try_operations(http, Random(seed), findings)
            self._try_forms(http, Random(seed), findings)
            audit = http.get("/v1/audit", headers=self._fresh(http).headers("operator")).json()
        for problem in audit["problems"]:
            findings.note("the books do not balance", str(problem))
        for address in strays:
            findings.note("an address other than the mock's was asked for", address)
        return findings

    def _try_operations(self, http: httpx.Client, random: Random, findings: Findings) -> None:
        operations, effort = operations_in(http.get("/openapi.json").json()), self._effort
        for operation in random.sample(operations, len(operations)):
            siege = Siege(operation, lambda: self._in_use(http), random, findings)
            siege.with_good(http)
            has_body = "requestBody" in operation.definition.raw
            siege.with_spoilt(http, effort.spoilt_bodies if has_body else effort.spoilt)
            siege.with_generated(http, effort.generated)
            if operation.path.endswith(("suspend", "pause", "admission")):
                self._stock = None

    def _try_forms(self, http: httpx.Client, random: Random, findings: Findings) -> None:
        stock = self._fresh(http)
        for party in PARTIES:
            with self._client(accept="text/html") as browser:
                visitor = Visitor(browser, stock, random, findings)
                visitor.sign_in(party)
                forms = visitor.explore(self._effort.most_pages) * self._effort.spoilt_forms
                for form in random.sample(forms, len(forms)):
                    visitor.send_spoilt(form)

    def _in_use(self, http: httpx.Client) -> Stock:
        self._uses += 1
        is_worn = self._uses > self._effort.requests_per_stock
        return self._stock if self._stock and not is_worn else self._fresh(http)

    def _fresh(self, http: httpx.Client) -> Stock:
        self._stock = Stock(http, self._operator_key, self._mock, next(self._numbers))
        self._uses = 0
        return self._stock

    def _client(self, **headers: str) -> httpx.Client:
        return httpx.Client(
            base_url=self._url, headers=headers, timeout=PATIENCE_SECONDS, trust_env=False
        )
