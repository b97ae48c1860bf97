"""The wallet page: its balance, top-ups and transactions."""

from piecework.server.db.pagination import PageRequest
from piecework.server.web.account.transactions import chosen_transactions
from piecework.server.web.request import WebRequest, chosen_days
from piecework.server.web.responses import View, redirect, redirect_offsite, render_page
from piecework.server.web.routing import action, page
from piecework_schemas.topups import TopUp, TopUpRequest

_TRANSACTION_DAYS = 365
_TOPUPS = 25
_NEWEST_TOPUPS = PageRequest(None, 3)
_RETURN_PATH = "/wallet?topup={id}"


@page("/wallet")
async def wallet_page(request: WebRequest) -> View:
    market, caller = request.market, request.caller
    returned = await _returned_from(request)
    topups = await market.topups.page(caller, None, _NEWEST_TOPUPS)
    when = chosen_days(request, _TRANSACTION_DAYS)
    return await render_page(
        request,
        "account/wallet.html",
        setup=market.topups.setup(),
        returned=returned,
        topups=topups,
        when=when,
        transactions=await chosen_transactions(request, "wallet", when),
    )


@page("/wallet/topups")
async def topups_page(request: WebRequest) -> View:
    topups = await request.market.topups.page(request.caller, None, request.page_of(_TOPUPS))
    return await render_page(request, "account/topups.html", topups=topups)


@action("/wallet/topups")
async def top_up(request: WebRequest) -> View:
    asked = request.posted.read(TopUpRequest, "amount")
    # A visitor who returns from Stripe and types a new amount wants a new top-up.
    once = f"{request.form_idempotency_key} {asked.amount}"
    topup = await request.market.topups.open(
        request.caller, asked, once, request.origin, _RETURN_PATH
    )
    if topup.url:
        return await redirect_offsite(request, topup.url, "Stripe")
    return redirect(request, _RETURN_PATH.format(id=topup.id))


async def _returned_from(request: WebRequest) -> TopUp | None:
    """The top-up whose page at Stripe the visitor has just left, settled if it was paid."""
    if not (id := request.query_params.get("topup")):
        return None
    await request.market.topups.get(request.caller, id)
    await request.market.topups.handle_return(id)
    return await request.market.topups.get(request.caller, id)


ROUTES = (
    wallet_page,
    topups_page,
    top_up,
)
