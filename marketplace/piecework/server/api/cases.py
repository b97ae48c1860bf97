"""Routes for cases, and for comparing rivals on them."""

from litestar import delete, get, post
from litestar.params import FromPath

from piecework.server.http.openapi import PAGED, tagged
from piecework.server.http.request import ApiRequest
from piecework_schemas.cases import (
    Case,
    CaseBatch,
    CaseComparison,
    CaseRequest,
    ComparedSellers,
    ComparisonEstimate,
    ComparisonRequest,
)
from piecework_schemas.pages import Page

_CASES = "/v1/capabilities/{id:str}/cases"
_COMPARISONS = "/v1/capabilities/{id:str}/comparisons"


@post(_CASES, takes=CaseRequest)
async def add_case(request: ApiRequest, id: FromPath[str]) -> Case:
    """Stores an input with its right answer. The operator's count for everyone, yours for you."""
    case = await request.read_with_input(CaseRequest)
    return (await request.market.cases.add(request.caller, id, [case]))[0]


@post(f"{_CASES}/batch", takes=CaseBatch)
async def add_cases(request: ApiRequest, id: FromPath[str]) -> Page[Case]:
    """Stores many cases, or none if one is refused."""
    batch = await request.read_with_input(CaseBatch)
    return Page(await request.market.cases.add(request.caller, id, batch.cases))


@get(_CASES, reads=PAGED)
async def list_cases(request: ApiRequest, id: FromPath[str]) -> Page[Case]:
    """Lists the account's own cases for a capability, newest first."""
    return await request.market.cases.page(request.caller, id, request.page_request())


@delete(_CASES)
async def delete_cases(request: ApiRequest, id: FromPath[str]) -> None:
    """Erases all the account's cases for a capability."""
    await request.market.cases.delete(request.caller, id)


@delete(_CASES + "/{case:str}")
async def delete_case(request: ApiRequest, id: FromPath[str], case: FromPath[str]) -> None:
    """Erases one case."""
    await request.market.cases.delete(request.caller, id, case)


@post(f"{_COMPARISONS}/estimate", status_code=200, takes=ComparedSellers)
async def estimate_comparison(request: ApiRequest, id: FromPath[str]) -> ComparisonEstimate:
    """Says what a comparison would run and cost. It is free, and runs nothing."""
    sellers = await request.read(ComparedSellers)
    return await request.market.comparisons.estimate(request.caller, id, sellers)


@post(_COMPARISONS, takes=ComparisonRequest)
async def begin_comparison(request: ApiRequest, id: FromPath[str]) -> CaseComparison:
    """Runs the account's cases on every rival, as paid tasks. Its orders then go by the result."""
    asked = await request.read(ComparisonRequest)
    return await request.market.comparisons.begin(request.caller, id, asked)


@get(_COMPARISONS, reads=PAGED)
async def list_comparisons(request: ApiRequest, id: FromPath[str]) -> Page[CaseComparison]:
    """Lists the account's recent comparisons for a capability, newest first."""
    return await request.market.comparisons.page(request.caller, id, request.page_request())


@get("/v1/comparisons/{id:str}")
async def get_comparison(request: ApiRequest, id: FromPath[str]) -> CaseComparison:
    """A comparison as it stands now."""
    return await request.market.comparisons.get(request.caller, id)


ROUTES = tagged(
    "Cases and comparisons",
    add_case,
    add_cases,
    list_cases,
    delete_cases,
    delete_case,
    estimate_comparison,
    begin_comparison,
    list_comparisons,
    get_comparison,
)
