"""What a seller has earned: over time, by capability and by listing."""

import asyncio

from piecework.server.billing import reports
from piecework.server.billing.book_queries import one_of
from piecework.server.web.account.periods import last_days
from piecework.server.web.routing import page
from piecework.server.web.views import View, show
from piecework.server.web.visits import Visit

_DAYS = ("7", "30", "90")


@page("/sell/earnings")
async def earnings_page(visit: Visit) -> View:
    market, caller = visit.market, visit.caller
    days = one_of("days", visit.query_params.get("days") or "30", _DAYS)
    when = last_days(visit, int(days))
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
