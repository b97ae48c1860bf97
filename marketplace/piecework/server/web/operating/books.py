"""The operator's pages for revenue, the audit and reconciliation with Stripe.

The audit and the reconciliation read everything, so they run only when a button is pressed.
"""

from datetime import timedelta
from itertools import groupby

from piecework.server.billing.reconciliation import USUAL_DAYS
from piecework.server.billing.statements.queries import DateFilter
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, render_page
from piecework.server.web.routing import action, page
from piecework_metering.statements.periods import Month
from piecework_schemas.accounts import Audit
from piecework_schemas.money import Money
from piecework_schemas.statements import Takings
from piecework_schemas.topups import Reconciliation

_FIGURES = tuple(name for name in Takings.__struct_fields__ if name != "day")


@page("/operate/revenue", "operator")
async def month_page(request: WebRequest) -> View:
    when = DateFilter(month=request.query_params.get("month"))
    report = await request.market.reports.revenue(request.caller, when)
    month = Month(report.first_day.year, report.first_day.month)
    return await render_page(
        request,
        "operating/revenue.html",
        report=report,
        month=str(month),
        earlier=f"{report.first_day - timedelta(days=1):%Y-%m}",
        later=str(month.following) if month < _present(request) else None,
        rows={f"{each.day:%-d %b}": each for each in report.days},
    )


@page("/operate/revenue/year", "operator")
async def year_page(request: WebRequest) -> View:
    last = _present(request)
    first = Month(last.year - 1, last.number).following
    when = DateFilter(first=str(first.first_day), last=str(last.last_day))
    report = await request.market.reports.revenue(request.caller, when)
    months = groupby(report.days, lambda each: f"{each.day:%b %Y}")
    rows = {label: _added(list(days)) for label, days in months}
    return await render_page(
        request, "operating/revenue.html", report=report, month=None, rows=rows
    )


def _present(request: WebRequest) -> Month:
    return Month.at(request.market.clock.now(), request.caller.time_zone)


def _added(days: list[Takings]) -> Takings:
    sums = {name: Money(sum(getattr(day, name) for day in days)) for name in _FIGURES}
    return Takings(day=days[0].day, **sums)


@page("/operate/books", "operator")
async def books_page(request: WebRequest) -> View:
    return await _books(request)


@action("/operate/books/audit", "operator")
async def run_audit(request: WebRequest) -> View:
    audit = await request.market.reports.audit(request.caller)
    return await _books(request, audit=audit)


@action("/operate/books/reconciliation", "operator")
async def reconcile(request: WebRequest) -> View:
    days = request.posted.whole_number("days") or 0
    outcome = await request.market.reconciler.reconcile(request.caller, days)
    return await _books(request, reconciliation=outcome, days=days)


async def _books(
    request: WebRequest,
    *,
    audit: Audit | None = None,
    reconciliation: Reconciliation | None = None,
    days: int = USUAL_DAYS,
) -> View:
    return await render_page(
        request,
        "operating/books.html",
        audit=audit,
        reconciliation=reconciliation,
        days=days,
        has_stripe=bool(request.market.stripe.api),
        now=request.market.clock.now(),
    )


ROUTES = (
    month_page,
    year_page,
    books_page,
    run_audit,
    reconcile,
)
