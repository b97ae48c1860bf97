"""A seller's pages for earnings and payouts."""

import asyncio

from piecework.server.billing.statements.queries import DateFilter, one_of
from piecework.server.web.account.transactions import chosen_transactions
from piecework.server.web.request import WebRequest, chosen_days
from piecework.server.web.responses import View, redirect_offsite, render_page
from piecework.server.web.routing import action, page
from piecework_schemas.errors import TryLater
from piecework_schemas.payouts import OnboardingRequest, PayoutAccount

_DAYS = ("7", "30", "90")
_ROWS = 50


@page("/sell/earnings")
async def earnings_page(request: WebRequest) -> View:
    market, caller = request.market, request.caller
    days = one_of("days", request.query_params.get("days") or "30", _DAYS)
    when = chosen_days(request, int(days))
    owed, by_day, by_capability, by_listing = await asyncio.gather(
        market.payouts.books.earnings(caller),
        market.reports.usage(caller, when, book="earnings", by="day"),
        market.reports.usage(caller, when, book="earnings", by="capability"),
        market.reports.usage(caller, when, book="earnings", by="agent"),
    )
    return await render_page(
        request,
        "selling/earnings.html",
        days=days,
        when=when,
        account=await market.accounts.own(caller),
        income=await income_of(request, when),
        transactions=await chosen_transactions(request, "earnings", when),
        day_labels=[f"{row.day:%-d %b}" for row in by_day.rows],
        owed=owed,
        by_day=by_day,
        by_capability=by_capability,
        by_listing=by_listing,
    )


async def income_of(request: WebRequest, when: DateFilter) -> dict[str, int]:
    """By source. A payout moves earnings, and is no part of what was earned."""
    income = {"Results": 0, "Subscriptions": 0, "Refunds": 0}
    for total in await request.market.reports.totals(request.caller, when, "earnings"):
        if not total.kind.startswith("payout"):
            source = "Subscriptions" if total.kind == "subscription_fee" else "Results"
            income["Refunds" if "refund" in total.kind else source] += total.amount
    return income


@page("/sell/payouts")
async def payouts_page(request: WebRequest) -> View:
    books, caller = request.market.payouts.books, request.caller
    owed = await books.earnings(caller)
    return await render_page(
        request,
        "selling/payouts.html",
        owed=owed,
        account=await request.market.accounts.own(caller),
        recipient=await _recipient(request) if owed.method == "stripe" else None,
        payouts=await books.page(caller, caller.account_name, request.page_of(_ROWS)),
    )


@action("/sell/payouts")
async def onboard(request: WebRequest) -> View:
    asked, home = request.posted.read(OnboardingRequest, "email", "country"), request.origin
    link = await request.market.payouts.accounts.onboard(
        request.caller, asked, f"{home}/sell/payouts"
    )
    return await redirect_offsite(request, link.url, "Stripe")


@page("/sell/payouts/{id:str}")
async def payout_page(request: WebRequest, id: str) -> View:
    books = request.market.payouts.books
    payout = await books.one(request.caller, id)
    items = await books.items(request.caller, id, request.page_of(_ROWS))
    return await render_page(request, "selling/payout.html", payout=payout, items=items)


async def _recipient(request: WebRequest) -> PayoutAccount | None:
    """None if Stripe does not answer, so that the payouts are still shown."""
    try:
        return await request.market.payouts.accounts.status(request.caller)
    except TryLater:
        return None


ROUTES = (
    earnings_page,
    payouts_page,
    onboard,
    payout_page,
)
