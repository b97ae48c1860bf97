"""The wallet page: top-ups, and transactions. A fee and its cut show as one transaction."""

from collections.abc import Awaitable, Callable
from functools import partial
from itertools import groupby

from msgspec.structs import replace

from piecework.server.db.pagination import PageRequest
from piecework.server.web.request import WebRequest, last_days
from piecework.server.web.responses import View, redirect, redirect_offsite, render_page
from piecework.server.web.routing import action, page
from piecework_schemas.money import Money
from piecework_schemas.pages import Page
from piecework_schemas.statements import Line, Total
from piecework_schemas.topups import TopUp, TopUpRequest

_FEE_OF = {
    "cut": "fee",
    "refund_cut": "refund_fee",
    "subscription_cut": "subscription_fee",
    "subscription_refund_cut": "subscription_refund_fee",
}
_MOVEMENT_DAYS = 365
_ENTRIES = 40
_TOPUPS = 25
_NEWEST_TOPUPS = PageRequest(None, 3)
_RETURN_PATH = "/wallet?topup={id}"


async def transactions_page(
    read: Callable[[PageRequest], Awaitable[Page[Line]]], window: PageRequest
) -> Page[Line]:
    """The page gets one extra entry if it would otherwise separate a fee from its cut."""
    found = await read(window)
    if found.next:
        beyond = await read(PageRequest(found.next, 1))
        if beyond.items and _transaction_key(beyond.items[0]) == _transaction_key(found.items[-1]):
            found = Page(found.items + beyond.items, beyond.next)
    return Page(
        [_joined(list(lines)) for _, lines in groupby(found.items, _transaction_key)], found.next
    )


def transaction_totals(by_kind: list[Total]) -> dict[str, int]:
    added: dict[str, int] = {}
    for total in by_kind:
        kind = _FEE_OF.get(total.kind, total.kind)
        added[kind] = added.get(kind, 0) + total.amount
    return added


def _transaction_key(line: Line) -> tuple[str, str]:
    return _FEE_OF.get(line.kind, line.kind), line.reference


def _joined(lines: list[Line]) -> Line:
    kind, _ = _transaction_key(lines[0])
    return replace(lines[0], kind=kind, amount=Money(sum(line.amount for line in lines)))


@page("/wallet")
async def wallet_page(request: WebRequest) -> View:
    market, caller = request.market, request.caller
    returned = await _returned_from(request)
    topups = await market.topups.page(caller, None, _NEWEST_TOPUPS)
    entries = partial(market.reports.entries, caller, last_days(request, _MOVEMENT_DAYS))
    return await render_page(
        request,
        "account/wallet.html",
        setup=market.topups.setup(),
        returned=returned,
        topups=topups,
        transactions=await transactions_page(entries, request.page_of(_ENTRIES)),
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
