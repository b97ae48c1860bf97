"""Monthly statements of the wallet and of the earnings, on a page and as files."""

from functools import partial

from litestar.response.base import ASGIResponse
from litestar.response.streaming import ASGIStreamingResponse

from piecework.server.api.routes.statements import attachment
from piecework.server.billing import statement_reading
from piecework.server.web.account import movements
from piecework.server.web.account.periods import today
from piecework.server.web.routing import page
from piecework.server.web.views import View, show
from piecework.server.web.visits import Visit

_STATEMENTS = 24
_ENTRIES = 50
_STATEMENT = "/statements/{book:str}/{month:str}"


@page("/statements")
async def statements_page(visit: Visit) -> View:
    closed = await statement_reading.page(visit.market, visit.caller, visit.page_of(_STATEMENTS))
    return await show(visit, "account/statements.html", closed=closed, today=today(visit))


@page(_STATEMENT)
async def statement_page(visit: Visit, book: str, month: str) -> View:
    found = await statement_reading.find(visit.market, visit.caller, book, month)
    lines = partial(statement_reading.lines, visit.market, found)
    return await show(
        visit,
        "account/statement.html",
        statement=found.statement,
        totals=movements.totals(found.statement.totals),
        movements=await movements.page(lines, visit.page_of(_ENTRIES)),
    )


@page(f"{_STATEMENT}/csv")
async def statement_csv(visit: Visit, book: str, month: str) -> View:
    found = await statement_reading.find(visit.market, visit.caller, book, month)
    pieces, headers = statement_reading.as_csv(visit.market, found), attachment(found, "csv")
    return ASGIStreamingResponse(iterator=pieces, media_type="text/csv", headers=headers)


@page(f"{_STATEMENT}/pdf")
async def statement_pdf(visit: Visit, book: str, month: str) -> View:
    found = await statement_reading.find(visit.market, visit.caller, book, month)
    content, headers = await statement_reading.as_pdf(visit.market, found), attachment(found, "pdf")
    return ASGIResponse(body=content, media_type="application/pdf", headers=headers)


ROUTES = (statements_page, statement_page, statement_csv, statement_pdf)
