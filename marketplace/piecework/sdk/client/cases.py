"""The API requests for cases and comparisons, as sans-IO exchanges."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, TypedDict

from piecework.sdk.client.transport import Exchange, Request, encode_body, fetch, parse_amount, path
from piecework_schemas import limits, wire
from piecework_schemas.cases import (
    Case,
    CaseComparison,
    CaseRequest,
    ComparedSellers,
    ComparisonEstimate,
    ComparisonRequest,
)
from piecework_schemas.errors import PieceworkError
from piecework_schemas.money import Money
from piecework_schemas.pages import Page

_POLL_PAUSE_SECONDS = 0.2
GivenCases = Sequence[Mapping[str, Any] | CaseRequest]


class Sellers(TypedDict, total=False):
    allow: Sequence[str]
    deny: Sequence[str]


def add(capability: str, cases: GivenCases) -> Exchange[list[Case]]:
    """Safe to repeat: adding a case again changes nothing."""
    to, body = path("capabilities", capability, "cases", "batch"), encode_body({"cases": cases})
    return (yield from fetch(Request("POST", to, body, is_idempotent=True), Page[Case])).items


def estimate(capability: str, sellers: Sellers) -> Exchange[ComparisonEstimate]:
    to = path("capabilities", capability, "comparisons", "estimate")
    body = encode_body(wire.convert(sellers, ComparedSellers))
    return fetch(Request("POST", to, body, is_idempotent=True), ComparisonEstimate)


def compare(
    capability: str, max_price: Money | Decimal | str, sellers: Sellers, *, waits: bool
) -> Exchange[CaseComparison]:
    terms = {"max_price": parse_amount("max_price", max_price), **sellers}
    to = path("capabilities", capability, "comparisons")
    body = encode_body(wire.convert(terms, ComparisonRequest))
    comparison = yield from fetch(Request("POST", to, body), CaseComparison)
    for _ in range(int(limits.TASK_SECONDS / _POLL_PAUSE_SECONDS)):
        if comparison.status != "running" or not waits:
            return comparison
        yield _POLL_PAUSE_SECONDS
        comparison = yield from get_comparison(comparison.id, reached=True)
    raise PieceworkError(f"{comparison.id} is still running, after a day.")


def get_comparison(id: str, *, reached: bool = False) -> Exchange[CaseComparison]:
    return fetch(Request("GET", path("comparisons", id)), CaseComparison, reached=reached)
