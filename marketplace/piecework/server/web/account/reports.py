"""Pages for spending (by day, key, capability or agent) and for monthly statements."""

from collections import Counter, defaultdict
from functools import partial

from litestar.response.base import ASGIResponse
from litestar.response.streaming import ASGIStreamingResponse
from msgspec.structs import replace

from piecework.server.billing.statements.queries import one_of
from piecework.server.http.responses import statement_headers
from piecework.server.web.account import transactions
from piecework.server.web.request import WebRequest, chosen_days, today
from piecework.server.web.responses import View, render_page
from piecework.server.web.routing import page
from piecework_metering.statements.periods import Days
from piecework_metering.statements.usage import total
from piecework_schemas.statements import Usage, Use

SPANS = ("7", "30", "90")
#: With one more series for the rest, this is the number of colours in a chart.
_SUBJECTS_DRAWN = 5
_STATEMENTS = 24
_ENTRIES = 50
_STATEMENT = "/statements/{book:str}/{month:str}"


@page("/usage")
async def spending_page(request: WebRequest) -> View:
    span = span_of(request)
    when, by = chosen_days(request, int(span)), request.query_params.get("by") or "day"
    usage = await request.market.reports.usage(request.caller, when, by=by, daily=True)
    days = Days(usage.first_day, usage.last_day, usage.time_zone).each()
    rows = _busy_days(usage) if usage.by == "day" else _subjects(usage)
    return await render_page(
        request,
        "account/spending.html",
        usage=usage,
        when=when,
        span=span,
        spans=SPANS,
        labels=[f"{day:%-d %b}" for day in days],
        rows=rows,
        series=_by_part(usage)
        if usage.by == "day"
        else _by_subject(request, usage, rows, len(days)),
    )


def span_of(request: WebRequest) -> str:
    return one_of("days", request.query_params.get("days") or "30", SPANS)


def _busy_days(usage: Usage) -> list[Use]:
    return [use for use in reversed(usage.rows) if use.steps or use.free_steps]


def _subjects(usage: Usage) -> list[Use]:
    """The total of each key, capability or agent, highest first. The rest are in the last row."""
    days: defaultdict[str | None, list[Use]] = defaultdict(list)
    for use in usage.rows:
        days[use.id].append(use)
    added = (replace(total(uses), id=id, name=uses[0].name) for id, uses in days.items())
    return sorted(added, key=lambda use: (use.id is None, -use.total))


def _by_part(usage: Usage) -> dict[str, list[int]]:
    return {
        "Base fees": [use.base for use in usage.rows],
        "Overage": [use.overage for use in usage.rows],
    }


def _by_subject(
    request: WebRequest, usage: Usage, subjects: list[Use], days: int
) -> dict[str, list[int]]:
    title_of = request.titles.of_capability if usage.by == "capability" else str
    labels = _labels(
        {use.id: title_of(str(use.name)) for use in subjects[:_SUBJECTS_DRAWN] if use.id}
    )
    series = {label: [0] * days for label in labels.values()}
    for use in usage.rows:
        values = series.setdefault(labels.get(use.id, "All others"), [0] * days)
        values[((use.day or usage.first_day) - usage.first_day).days] += use.total
    return series


def _labels(names: dict[str | None, str]) -> dict[str | None, str]:
    """Labels must differ, even if two keys have the same name."""
    counts = Counter(names.values())
    return {
        id: f"{name} ({place})" if counts[name] > 1 else name
        for place, (id, name) in enumerate(names.items(), 1)
    }


@page("/statements")
async def statements_page(request: WebRequest) -> View:
    closed = await request.market.statements.page(request.caller, request.page_of(_STATEMENTS))
    return await render_page(
        request, "account/statements.html", closed=closed, today=today(request)
    )


@page(_STATEMENT)
async def statement_page(request: WebRequest, book: str, month: str) -> View:
    found = await request.market.statements.find(request.caller, book, month)
    lines = partial(request.market.statements.lines, found)
    return await render_page(
        request,
        "account/statement.html",
        statement=found.statement,
        totals=transactions.transaction_totals(found.statement.totals),
        transactions=await transactions.transactions_page(lines, request.page_of(_ENTRIES)),
    )


@page(f"{_STATEMENT}/csv")
async def statement_csv(request: WebRequest, book: str, month: str) -> View:
    found = await request.market.statements.find(request.caller, book, month)
    pieces, headers = (
        request.market.statements.as_csv(found),
        statement_headers(found.file_name("csv")),
    )
    return ASGIStreamingResponse(iterator=pieces, media_type="text/csv", headers=headers)


@page(f"{_STATEMENT}/pdf")
async def statement_pdf(request: WebRequest, book: str, month: str) -> View:
    found = await request.market.statements.find(request.caller, book, month)
    content, headers = (
        await request.market.statements.as_pdf(found),
        statement_headers(found.file_name("pdf")),
    )
    return ASGIResponse(body=content, media_type="application/pdf", headers=headers)


ROUTES = (
    spending_page,
    statements_page,
    statement_page,
    statement_csv,
    statement_pdf,
)
