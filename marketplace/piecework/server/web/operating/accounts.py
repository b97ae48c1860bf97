"""The operator's pages for accounts: search, creation, credit, admission and suspension."""

from piecework.server.accounts.members import EVERYONE
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.web.amounts import format_amount
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_schemas import wire
from piecework_schemas.accounts import AccountRequest, CreditRequest, DebitRequest, TakeRate
from piecework_schemas.listings import Listing
from piecework_schemas.oversight import Suspension
from piecework_schemas.pages import Page
from piecework_schemas.topups import CardRefundRequest

_ACCOUNTS = 25
_SELLERS = PageRequest(None, 10)
_LISTINGS_SHOWN = 20
_NEWEST = PageRequest(None, 10)
_ACCOUNT = "/operate/accounts/{name:str}"
_LISTING = f"{_ACCOUNT}/listings/{{listing:str}}"


@page("/operate/accounts", "operator")
async def accounts_page(request: WebRequest) -> View:
    caller, window = request.caller, request.page_of(_ACCOUNTS)
    words, only_waiting = request.query_params.get("name", ""), "waiting" in request.query_params
    accounts = request.market.accounts
    waiting = await accounts.page(caller, _SELLERS, waiting=True)
    found = await accounts.page(caller, window, containing=words, waiting=only_waiting)
    return await render_page(
        request,
        "operating/accounts.html",
        waiting=waiting,
        accounts=found,
        words=words,
        only_waiting=only_waiting,
        is_open=await request.market.sign_in.is_sign_up_open(),
    )


@action("/operate/accounts", "operator")
async def open_account(request: WebRequest) -> View:
    market = request.market
    asked = request.posted.read(AccountRequest, "name", admitted="admitted" in request.posted)
    account = await market.accounts.create(request.caller, asked)
    link = await market.sign_in.link_for(request.caller, account.name, request.origin)
    return await render_page(
        request, "operating/sign_in_link.html", link=link, api_key=account.api_key
    )


@action("/operate/sign-up", "operator")
async def set_sign_up(request: WebRequest) -> View:
    is_open = "open" in request.posted
    await request.market.sign_in.set_sign_up(request.caller, is_open=is_open)
    return redirect_back(request, "Sign-up is open." if is_open else "Sign-up is closed.")


@page(_ACCOUNT, "operator")
async def account_page(request: WebRequest, name: str) -> View:
    market, caller = request.market, request.caller
    account, balance = await market.accounts.with_balance(caller, name)
    decisions = await market.moderation.decisions(caller, _NEWEST, name)
    topups = await market.topups.page(caller, name, request.page_of(_NEWEST.limit, "topups"))
    return await render_page(
        request,
        "operating/account.html",
        account=account,
        balance=balance,
        listings=_listings(request, account.id),
        members=(await market.members.page(caller, EVERYONE, name)).items[::-1],
        topups=topups,
        refundable=await market.card_refunds.limits(caller, topups.items),
        decisions=decisions.items,
        given_up=account.closed_at and await market.closings.given_up(caller, account.id),
    )


@action(f"{_ACCOUNT}/credits", "operator")
async def grant_credit(request: WebRequest, name: str) -> View:
    market, credit = request.market, request.posted.read(CreditRequest, "amount", "reason")
    await market.accounts.change_credit(request.caller, name, credit, request.form_idempotency_key)
    return redirect_back(
        request, f"{name} is credited {format_amount(credit.amount, market.settings.currency)}."
    )


@action(f"{_ACCOUNT}/debits", "operator")
async def take_back_credit(request: WebRequest, name: str) -> View:
    market, debit = request.market, request.posted.read(DebitRequest, "amount", "reason")
    await market.accounts.change_credit(request.caller, name, debit, request.form_idempotency_key)
    taken = format_amount(debit.amount, market.settings.currency)
    return redirect_back(request, f"{taken} is taken back from {name}.")


@action(f"{_ACCOUNT}/admit", "operator")
async def admit_seller(request: WebRequest, name: str) -> View:
    await request.market.moderation.set_admitted(request.caller, name, admitted=True)
    return redirect_back(request, f"{name} is admitted.")


@action(f"{_ACCOUNT}/withdraw-admission", "operator")
async def withdraw_admission(request: WebRequest, name: str) -> View:
    await request.market.moderation.set_admitted(request.caller, name, admitted=False)
    return redirect_back(
        request, f"{name} now gets only the tasks that ask for its agents by name."
    )


@action(f"{_ACCOUNT}/take-rate", "operator")
async def set_take_rate(request: WebRequest, name: str) -> View:
    rate = wire.convert({"take_percent": request.posted["take_percent"] or None}, TakeRate)
    await request.market.moderation.set_take_rate(request.caller, name, rate.take_percent)
    return redirect_back(request, "The take rate is saved. It applies to later tasks.")


@action(f"{_ACCOUNT}/suspend", "operator")
async def suspend_account(request: WebRequest, name: str) -> View:
    suspension = request.posted.read(Suspension, "reason")
    await request.market.moderation.set_account_suspension(request.caller, name, suspension.reason)
    return redirect_back(request, f"{name} is suspended.")


@action(f"{_ACCOUNT}/reinstate", "operator")
async def reinstate_account(request: WebRequest, name: str) -> View:
    await request.market.moderation.set_account_suspension(request.caller, name, None)
    return redirect_back(request, f"{name} is reinstated.")


@action(f"{_LISTING}/suspend", "operator")
async def suspend_listing(request: WebRequest, name: str, listing: str) -> View:
    reason = request.posted.read(Suspension, "reason").reason
    await request.market.moderation.set_listing_suspension(
        request.caller, f"{name}/{listing}", reason
    )
    return redirect_back(request, f"{name}/{listing} is suspended.")


@action(f"{_LISTING}/reinstate", "operator")
async def reinstate_listing(request: WebRequest, name: str, listing: str) -> View:
    await request.market.moderation.set_listing_suspension(
        request.caller, f"{name}/{listing}", None
    )
    return redirect_back(request, f"{name}/{listing} is reinstated.")


@action(f"{_ACCOUNT}/sign-in-link", "operator")
async def make_sign_in_link(request: WebRequest, name: str) -> View:
    member = request.posted["member"] or name
    link = await request.market.sign_in.link_for(request.caller, member, request.origin)
    return await render_page(request, "operating/sign_in_link.html", link=link, api_key=None)


@action("/operate/members/{id:str}/reset-second-factor", "operator")
async def reset_second_factor(request: WebRequest, id: str) -> View:
    await request.market.members.reset_second_factor(request.caller, id)
    return redirect_back(request, "Two-factor authentication is off, and the member is signed out.")


@action("/operate/topups/{id:str}/refund", "operator")
async def refund_topup(request: WebRequest, id: str) -> View:
    market, asked = request.market, request.posted.read(CardRefundRequest, "amount")
    refund = await market.card_refunds.refund(
        request.caller, id, asked, request.form_idempotency_key
    )
    sent = format_amount(refund.amount, market.settings.currency)
    if refund.status == "failed":
        return redirect_back(
            request, f"The card did not take the refund. {sent} is back in the wallet."
        )
    if refund.status == "sending":
        return redirect_back(
            request, f"Stripe has not confirmed the refund of {sent}. It is tried again."
        )
    return redirect_back(request, f"{sent} is on its way back to the card.")


def _listings(request: WebRequest, seller_id: str) -> Page[Listing]:
    own = (each for each in request.market.catalog.all() if each.listing.seller_id == seller_id)
    return by_name(
        own,
        lambda version: version.listing.name,
        request.page_of(_LISTINGS_SHOWN),
        lambda version: request.market.listings.view(request.caller, version),
    )


ROUTES = (
    accounts_page,
    open_account,
    set_sign_up,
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
    reset_second_factor,
    refund_topup,
)
