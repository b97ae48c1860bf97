"""The page of an account's cases for a capability, where rivals are compared on them."""

from contextlib import suppress

from piecework.server.db.pagination import PageRequest
from piecework.server.http.request import parse_document
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_schemas import limits
from piecework_schemas.cases import CaseFile, ComparedSellers, ComparisonRequest, storable_cases
from piecework_schemas.documents.reader import syntax_of
from piecework_schemas.errors import InvalidRequest, NoPlan, NotFound

_CASES_PER_PAGE = 25


@page("/capabilities/{id:str}/cases")
async def cases_page(request: WebRequest, id: str) -> View:
    market, caller, estimate = request.market, request.caller, None
    with suppress(NotFound, NoPlan):
        estimate = await market.comparisons.estimate(caller, id, ComparedSellers())
    latest = await market.comparisons.page(caller, id, PageRequest(None, 1))
    return await render_page(
        request,
        "buying/cases.html",
        capability=id,
        cases=await market.cases.page(caller, id, request.page_of(_CASES_PER_PAGE)),
        estimate=estimate,
        comparison=latest.items[0] if latest.items else None,
    )


@action("/capabilities/{id:str}/cases", most_bytes=limits.FORM_BYTES)
async def add_cases(request: WebRequest, id: str) -> View:
    upload, typed = request.posted.uploads.get("file"), request.posted.verbatim("cases")
    if not (upload or typed.strip()):
        raise InvalidRequest("cases: write some, or choose a file.")
    body, syntax = (upload.content, syntax_of(upload.name)) if upload else (typed.encode(), None)
    async with parse_document(request, body, syntax, CaseFile, InvalidRequest) as listed:
        added = await request.market.cases.add(request.caller, id, storable_cases(listed, id))
    return redirect_back(request, f"Stored {len(added):,} of the {len(listed):,} cases.")


@action("/capabilities/{id:str}/cases/{case_id:str}/delete")
async def delete_case(request: WebRequest, id: str, case_id: str) -> View:
    await request.market.cases.delete(request.caller, id, case_id)
    return redirect_back(request, "The case is erased.")


@action("/capabilities/{id:str}/comparisons")
async def compare(request: WebRequest, id: str) -> View:
    asked = request.posted.read(ComparisonRequest, "max_price")
    await request.market.comparisons.begin(request.caller, id, asked)
    return redirect_back(request, "The comparison has begun.")


ROUTES = (cases_page, add_cases, delete_case, compare)
