"""The wallet: paying in by card, and all that has gone in and out."""

from functools import partial

from piecework.server.billing import reports, topup_views
from piecework.server.billing.payment_setup import payment_setup
from piecework.server.store.paging import Window
from piecework.server.web.account import movements
from piecework.server.web.account.periods import last_days
from piecework.server.web.routing import action, page
from piecework.server.web.views import View, go_to, leave_for, show
from piecework.server.web.visits import Visit
from piecework_schemas.topups import TopUp, TopUpRequest

_MOVEMENT_DAYS = 365
_ENTRIES = 40
_TOPUPS = 25
_NEWEST_TOPUPS = Window(None, 3)
_RETURN_PATH = "/wallet?topup={id}"


@page("/wallet")
async def wallet_page(visit: Visit) -> View:
    market, caller = visit.market, visit.caller
    returned = await _returned_from(visit)
    async with market.database.connection() as connection:
        topups = await topup_views.page(connection, caller, None, _NEWEST_TOPUPS)
    entries = partial(reports.entries, market, caller, last_days(visit, _MOVEMENT_DAYS))
    return await show(
        visit,
        "account/wallet.html",
        setup=payment_setup(market.settings, market.shared.current),
        returned=returned,
        topups=topups,
        movements=await movements.page(entries, visit.page_of(_ENTRIES)),
    )


@page("/wallet/topups")
async def topups_page(visit: Visit) -> View:
    async with visit.market.database.connection() as connection:
        topups = await topup_views.page(connection, visit.caller, None, visit.page_of(_TOPUPS))
    return await show(visit, "account/topups.html", topups=topups)


@action("/wallet/topups")
async def top_up(visit: Visit) -> View:
    asked = visit.posted.read(TopUpRequest, "amount")
    # Whoever comes back from Stripe to type another amount is asking for another top-up.
    once = f"{visit.once} {asked.amount}"
    topup = await visit.market.topups.open(visit.caller, asked, once, visit.origin, _RETURN_PATH)
    if topup.url:
        return await leave_for(visit, topup.url, "Stripe")
    return go_to(visit, _RETURN_PATH.format(id=topup.id))


async def _returned_from(visit: Visit) -> TopUp | None:
    """The top-up whose page at Stripe the visitor has just left, settled if it was paid."""
    if not (id := visit.query_params.get("topup")):
        return None
    async with visit.market.database.connection() as connection:
        await topup_views.get(connection, visit.caller, id)
    await visit.market.topups.welcome_back(id)
    async with visit.market.database.connection() as connection:
        return await topup_views.read(connection, id)


ROUTES = (wallet_page, topups_page, top_up)
