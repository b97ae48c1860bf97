"""What a developer has earned: over time, by capability and by listing."""

import asyncio
from datetime import timedelta

from piecework.server.billing import reports
from piecework.server.billing.book_queries import When, one_of
from piecework.server.web.routing import page
from piecework.server.web.views import View, show
from piecework.server.web.visits import Visit
from piecework_metering.statements.periods import day_at

_DAYS = ("7", "30", "90")


@page("/sell/earnings")
async def earnings_page(visit: Visit) -> View:
    market, caller = visit.market, visit.caller
    days = one_of("days", visit.query_params.get("days") or "30", _DAYS)
    today = day_at(market.clock.now(), caller.time_zone)
    when = When(first=str(today - timedelta(days=int(days) - 1)), last=str(today))
    owed, by_day, by_capability, by_listing = await asyncio.gather(
        market.payouts.books.earnings(caller),
        reports.usage_of(market, caller, when, book="earnings", by="day"),
        reports.usage_of(market, caller, when, book="earnings", by="capability"),
        reports.usage_of(market, caller, when, book="earnings", by="agent"),
    )
    return await show(
        visit,
        "selling/earnings.html",
        days=days,
        day_labels=[f"{row.day:%-d %b}" for row in by_day.rows],
        owed=owed,
        by_day=by_day,
        by_capability=by_capability,
        by_listing=by_listing,
    )


ROUTES = (earnings_page,)
