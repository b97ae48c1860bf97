"""One account, and all that the operator decides about it."""

from piecework.server.billing import topup_views
from piecework.server.market import accounts, listing_access, oversight
from piecework.server.store.paging import Window, by_name
from piecework.server.web.routing import action, page
from piecework.server.web.views import View, go_back, show
from piecework.server.web.visits import Visit
from piecework.server.web.wording import amount
from piecework_schemas import wire
from piecework_schemas.accounts import CreditRequest, DebitRequest, TakeRate
from piecework_schemas.listings import Listing
from piecework_schemas.oversight import Suspension
from piecework_schemas.pages import Page
from piecework_schemas.topups import CardRefundRequest

_LISTINGS = 20
_NEWEST = Window(None, 10)
_ACCOUNT = "/operate/accounts/{name:str}"
_LISTING = f"{_ACCOUNT}/listings/{{listing:str}}"


@page(_ACCOUNT, "operator")
async def account_page(visit: Visit, name: str) -> View:
    caller, currency = visit.caller, visit.market.settings.currency
    async with visit.market.database.snapshot() as connection:
        account, balance = await accounts.with_balance(connection, caller, name, currency)
        topups = await topup_views.page(connection, caller, name, _NEWEST)
        decisions = await oversight.decided(connection, caller, _NEWEST, name)
    return await show(
        visit,
        "operating/account.html",
        account=account,
        balance=balance,
        listings=_listings(visit, account.id),
        topups=topups.items,
        decisions=decisions.items,
    )


@action(f"{_ACCOUNT}/credits", "operator")
async def grant_credit(visit: Visit, name: str) -> View:
    market, credit = visit.market, visit.posted.read(CreditRequest, "amount", "reason")
    async with market.database.transaction() as connection:
        now = market.clock.now()
        await accounts.credit(connection, visit.caller, name, credit, visit.once, now)
    return go_back(visit, f"{name} is credited {amount(credit.amount, market.settings.currency)}.")


@action(f"{_ACCOUNT}/debits", "operator")
async def take_back_credit(visit: Visit, name: str) -> View:
    market, debit = visit.market, visit.posted.read(DebitRequest, "amount", "reason")
    async with market.database.transaction() as connection:
        await accounts.debit(connection, visit.caller, name, debit, visit.once, market.clock.now())
    taken = amount(debit.amount, market.settings.currency)
    return go_back(visit, f"{taken} is taken back from {name}.")


@action(f"{_ACCOUNT}/admit", "operator")
async def admit_seller(visit: Visit, name: str) -> View:
    async with oversight.sitting(visit.market, visit.caller) as sitting:
        await sitting.set_admitted(name, True)
    return go_back(visit, f"{name} is admitted.")


@action(f"{_ACCOUNT}/withdraw-admission", "operator")
async def withdraw_admission(visit: Visit, name: str) -> View:
    async with oversight.sitting(visit.market, visit.caller) as sitting:
        await sitting.set_admitted(name, False)
    return go_back(visit, f"{name} now gets only the tasks that ask for its agents by name.")


@action(f"{_ACCOUNT}/take-rate", "operator")
async def set_take_rate(visit: Visit, name: str) -> View:
    rate = wire.convert({"take_percent": visit.posted["take_percent"] or None}, TakeRate)
    async with oversight.sitting(visit.market, visit.caller) as sitting:
        await sitting.set_take_rate(name, rate.take_percent)
    return go_back(visit, "The take rate is saved. It applies to later tasks.")


@action(f"{_ACCOUNT}/suspend", "operator")
async def suspend_account(visit: Visit, name: str) -> View:
    suspension = visit.posted.read(Suspension, "reason")
    async with oversight.sitting(visit.market, visit.caller) as sitting:
        await sitting.set_account_suspension(name, suspension.reason)
    return go_back(visit, f"{name} is suspended.")


@action(f"{_ACCOUNT}/reinstate", "operator")
async def reinstate_account(visit: Visit, name: str) -> View:
    async with oversight.sitting(visit.market, visit.caller) as sitting:
        await sitting.set_account_suspension(name, None)
    return go_back(visit, f"{name} is reinstated.")


@action(f"{_LISTING}/suspend", "operator")
async def suspend_listing(visit: Visit, name: str, listing: str) -> View:
    reason = visit.posted.read(Suspension, "reason").reason
    await _set_suspension(visit, f"{name}/{listing}", reason)
    return go_back(visit, f"{name}/{listing} is suspended.")


@action(f"{_LISTING}/reinstate", "operator")
async def reinstate_listing(visit: Visit, name: str, listing: str) -> View:
    await _set_suspension(visit, f"{name}/{listing}", None)
    return go_back(visit, f"{name}/{listing} is reinstated.")


@action(f"{_ACCOUNT}/sign-in-link", "operator")
async def make_sign_in_link(visit: Visit, name: str) -> View:
    link = await visit.market.reception.link_for(visit.caller, name, visit.origin)
    return await show(visit, "operating/way_in.html", link=link, api_key=None)


@action("/operate/topups/{id:str}/refund", "operator")
async def refund_topup(visit: Visit, id: str) -> View:
    market, asked = visit.market, visit.posted.read(CardRefundRequest, "amount")
    refund = await market.topups.refunds.refund(visit.caller, id, asked, visit.once)
    sent = amount(refund.amount, market.settings.currency)
    if refund.status == "failed":
        return go_back(visit, f"The card did not take the refund. {sent} is back in the wallet.")
    if refund.status == "sending":
        return go_back(visit, f"Stripe has not confirmed the refund of {sent}. It is tried again.")
    return go_back(visit, f"{sent} is on its way back to the card.")


def _listings(visit: Visit, seller_id: str) -> Page[Listing]:
    own = (each for each in visit.market.catalog.all() if each.listing.seller_id == seller_id)
    return by_name(
        own,
        lambda version: version.listing.name,
        visit.page_of(_LISTINGS),
        lambda version: listing_access.view(visit.market, visit.caller, version),
    )


async def _set_suspension(visit: Visit, listing: str, reason: str | None) -> None:
    async with oversight.sitting(visit.market, visit.caller) as sitting:
        await sitting.set_listing_suspension(visit.market.catalog.named(listing).listing, reason)


ROUTES = (
    account_page,
    grant_credit,
    take_back_credit,
    admit_seller,
    withdraw_admission,
    set_take_rate,
    suspend_account,
    reinstate_account,
    suspend_listing,
    reinstate_listing,
    make_sign_in_link,
    refund_topup,
)
