"""How a seller is paid, and each payout with its items."""

from piecework.server.web.routing import action, page
from piecework.server.web.views import View, leave_for, show
from piecework.server.web.visits import Visit
from piecework_schemas.errors import TryLater
from piecework_schemas.payouts import OnboardingRequest, PayoutAccount

_ROWS = 50


@page("/sell/payouts")
async def payouts_page(visit: Visit) -> View:
    books, caller = visit.market.payouts.books, visit.caller
    owed = await books.earnings(caller)
    return await show(
        visit,
        "selling/payouts.html",
        owed=owed,
        recipient=await _recipient(visit) if owed.method == "stripe" else None,
        payouts=await books.page(caller, caller.account_name, visit.page_of(_ROWS)),
    )


@action("/sell/payouts")
async def onboard(visit: Visit) -> View:
    asked, home = visit.posted.read(OnboardingRequest, "email", "country"), visit.origin
    link = await visit.market.payouts.accounts.onboard(visit.caller, asked, f"{home}/sell/payouts")
    return await leave_for(visit, link.url, "Stripe")


@page("/sell/payouts/{id:str}")
async def payout_page(visit: Visit, id: str) -> View:
    books = visit.market.payouts.books
    payout = await books.one(visit.caller, id)
    items = await books.items(visit.caller, id, visit.page_of(_ROWS))
    return await show(visit, "selling/payout.html", payout=payout, items=items)


async def _recipient(visit: Visit) -> PayoutAccount | None:
    """None where Stripe does not say, which must not hide the payouts."""
    try:
        return await visit.market.payouts.accounts.status(visit.caller)
    except TryLater:
        return None


ROUTES = (payouts_page, onboard, payout_page)
