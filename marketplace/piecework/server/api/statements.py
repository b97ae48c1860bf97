"""Receipts, statements, usage, entries and the operator's report."""

from typing import cast, get_args

from litestar import Response, get, post
from litestar.params import FromPath
from litestar.response import Stream

from piecework.server.billing.statements.monthly import OpenedStatement
from piecework.server.billing.statements.queries import DateFilter
from piecework.server.http.openapi import PAGED, query, tagged
from piecework.server.http.request import ApiRequest
from piecework.server.http.responses import statement_headers
from piecework_schemas.pages import Page
from piecework_schemas.statements import (
    AccountBook,
    Closing,
    Facet,
    Line,
    PlatformBook,
    Receipt,
    RevenueReport,
    Statement,
    StatementSummary,
    Usage,
)

_ACCOUNT = query("account", "For the operator: whose books to read.")
WHEN = (
    query("month", "Like 2027-07. The present one by default."),
    query("from", "In place of `month`: the first day, like 2027-07-01.", format="date"),
    query("to", "The last day, which is included. Today by default.", format="date"),
)
_USAGE = (
    query("book", "`wallet` by default; `earnings` for a seller.", enum=get_args(AccountBook)),
    query("by", "`day` by default. `key` is for the wallet only.", enum=get_args(Facet)),
    query("daily", "Splits each key, capability or agent by day.", type="boolean"),
)
_ANY_BOOK = query(
    "book",
    "`wallet` by default. All but that and `earnings` are the platform's, for the operator.",
    enum=get_args(AccountBook) + get_args(PlatformBook),
)


@get("/v1/tasks/{id:str}/receipt")
async def get_task_receipt(request: ApiRequest, id: FromPath[str]) -> Receipt:
    """What each step used and cost, with its compensation, its refunds and its ledger entries."""
    return await request.market.reports.receipt(request.caller, id)


@get("/v1/statements", reads=[_ACCOUNT, *PAGED])
async def list_statements(request: ApiRequest) -> Page[StatementSummary]:
    """Lists the account's closed statements, newest first."""
    account = request.query_params.get("account")
    return await request.market.statements.page(
        request.caller, request.page_request(), account=account
    )


@get("/v1/statements/{book:str}/{month:str}", reads=[_ACCOUNT])
async def get_statement(
    request: ApiRequest, book: FromPath[str], month: FromPath[str]
) -> Statement:
    """A month of the `wallet` or of the `earnings`. `month` is like 2027-07, or is `current`."""
    return (await _find(request, book, month)).statement


@get("/v1/statements/{book:str}/{month:str}/lines", reads=[_ACCOUNT, *PAGED])
async def list_statement_lines(
    request: ApiRequest, book: FromPath[str], month: FromPath[str]
) -> Page[Line]:
    """Lists a statement's entries, oldest first."""
    window = request.page_request()
    return await request.market.statements.lines(await _find(request, book, month), window)


@get("/v1/statements/{book:str}/{month:str}/csv", reads=[_ACCOUNT], gives=["text/csv"])
async def get_statement_csv(
    request: ApiRequest, book: FromPath[str], month: FromPath[str]
) -> Response[bytes]:
    """Every entry of a statement, with a running balance, as CSV."""
    found = await _find(request, book, month)
    pieces = request.market.statements.as_csv(found)
    stream = Stream(
        pieces, media_type="text/csv", headers=statement_headers(found.file_name("csv"))
    )
    return cast("Response[bytes]", stream)


@get("/v1/statements/{book:str}/{month:str}/pdf", reads=[_ACCOUNT], gives=["application/pdf"])
async def get_statement_pdf(
    request: ApiRequest, book: FromPath[str], month: FromPath[str]
) -> Response[bytes]:
    """A statement as a PDF."""
    found = await _find(request, book, month)
    content = await request.market.statements.as_pdf(found)
    return Response(
        content, media_type="application/pdf", headers=statement_headers(found.file_name("pdf"))
    )


@post("/v1/statements/close", status_code=200)
async def close_statements(request: ApiRequest) -> Closing:
    """Closes every month that is over, without waiting for the hour. For the operator."""
    return await request.market.statements.close(request.caller)


@get("/v1/usage", reads=[*_USAGE, *WHEN, _ACCOUNT])
async def get_usage(request: ApiRequest) -> Usage:
    """The steps that the account paid for or earned from, by day, key, capability or agent."""
    asked = _given(request, "book", "by", "account")
    return await request.market.reports.usage(
        request.caller, date_filter(request), daily=request.flag("daily"), **asked
    )


@get("/v1/entries", reads=[_ANY_BOOK, *WHEN, _ACCOUNT, *PAGED])
async def list_entries(request: ApiRequest) -> Page[Line]:
    """Lists the ledger entries of one book, newest first."""
    asked = _given(request, "book", "account")
    return await request.market.reports.entries(
        request.caller, date_filter(request), request.page_request(), **asked
    )


@get("/v1/revenue", reads=WHEN)
async def get_revenue(request: ApiRequest) -> RevenueReport:
    """Revenue, compensation, refunds, credit, Stripe's fees and liabilities. For the operator."""
    return await request.market.reports.revenue(request.caller, date_filter(request))


async def _find(request: ApiRequest, book: str, month: str) -> OpenedStatement:
    account = request.query_params.get("account")
    return await request.market.statements.find(request.caller, book, month, account=account)


def _given(request: ApiRequest, *names: str) -> dict[str, str]:
    return {name: value for name in names if (value := request.query_params.get(name))}


def date_filter(request: ApiRequest) -> DateFilter:
    given = request.query_params
    return DateFilter(month=given.get("month"), first=given.get("from"), last=given.get("to"))


ROUTES = tagged(
    "Statements",
    get_task_receipt,
    list_statements,
    get_statement,
    list_statement_lines,
    get_statement_csv,
    get_statement_pdf,
    close_statements,
    get_usage,
    list_entries,
    get_revenue,
)
