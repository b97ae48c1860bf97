"""What the marketplace has earned and what it owes: a month by day, or a year by month."""

from datetime import timedelta
from itertools import groupby

from piecework.server.billing import reports
from piecework.server.billing.book_queries import When
from piecework.server.web.routing import page
from piecework.server.web.views import View, show
from piecework.server.web.visits import Visit
from piecework_metering.statements.periods import Month
from piecework_schemas.money import Money
from piecework_schemas.revenue import Takings

_FIGURES = tuple(name for name in Takings.__struct_fields__ if name != "day")


@page("/operate/revenue", "operator")
async def month_page(visit: Visit) -> View:
    when = When(month=visit.query_params.get("month"))
    report = await reports.revenue_report(visit.market, visit.caller, when)
    month = Month(report.first_day.year, report.first_day.month)
    return await show(
        visit,
        "operating/revenue.html",
        report=report,
        month=str(month),
        earlier=f"{report.first_day - timedelta(days=1):%Y-%m}",
        later=str(month.following) if month < _present(visit) else None,
        rows={f"{each.day:%-d %b}": each for each in report.days},
    )


@page("/operate/revenue/year", "operator")
async def year_page(visit: Visit) -> View:
    last = _present(visit)
    first = Month(last.year - 1, last.number).following
    when = When(first=str(first.first_day), last=str(last.last_day))
    report = await reports.revenue_report(visit.market, visit.caller, when)
    months = groupby(report.days, lambda each: f"{each.day:%b %Y}")
    rows = {label: _added(list(days)) for label, days in months}
    return await show(visit, "operating/revenue.html", report=report, month=None, rows=rows)


def _present(visit: Visit) -> Month:
    return Month.at(visit.market.clock.now(), visit.caller.time_zone)


def _added(days: list[Takings]) -> Takings:
    sums = {name: Money(sum(getattr(day, name) for day in days)) for name in _FIGURES}
    return Takings(day=days[0].day, **sums)


ROUTES = (month_page, year_page)
