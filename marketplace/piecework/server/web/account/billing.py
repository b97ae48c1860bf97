"""The billing page, receipts, and the page for exporting and closing an account."""

from litestar.response.base import ASGIResponse

from piecework.server.http.responses import export_response, statement_headers
from piecework.server.web.amounts import format_amount
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import (
    View,
    redirect,
    redirect_back,
    redirect_offsite,
    render_page,
)
from piecework.server.web.routing import action, page
from piecework_schemas.accounts import BillingDetails, ClosingRequest
from piecework_schemas.errors import Conflict, InvalidRequest
from piecework_schemas.topups import AutoTopUpRequest


@page("/billing")
async def billing_page(request: WebRequest) -> View:
    market, caller = request.market, request.caller
    return await render_page(
        request,
        "account/billing.html",
        details=await market.billing_details.get(caller),
        auto=await market.auto_topups.get(caller),
        setup=market.topups.setup(),
    )


@action("/billing/details")
async def save_details(request: WebRequest) -> View:
    details = request.posted.read(BillingDetails, "legal_name", "address", "tax_id")
    await request.market.billing_details.put(request.caller, details)
    return redirect_back(request, "Your billing details are saved.")


@action("/billing/auto-topup")
async def save_auto_topup(request: WebRequest) -> View:
    form = request.posted
    ticks = {name: name in form for name in ("consent", "new_card")}
    asked = form.read(AutoTopUpRequest, "threshold", "amount", "monthly_limit", **ticks)
    saved = await request.market.auto_topups.put(request.caller, asked, request.origin)
    if saved.url:
        return await redirect_offsite(request, saved.url, "Stripe")
    return redirect_back(request, "Your automatic top-up is on.")


@action("/billing/auto-topup/off")
async def turn_off_auto_topup(request: WebRequest) -> View:
    await request.market.auto_topups.turn_off(request.caller)
    return redirect_back(request, "Your automatic top-up is off, and your card is removed.")


@page("/wallet/topups/{id:str}/receipt")
async def download_receipt(request: WebRequest, id: str) -> View:
    name, content = await request.market.topups.receipt_pdf(request.caller, id)
    return ASGIResponse(body=content, media_type="application/pdf", headers=statement_headers(name))


@page("/leave")
async def leave_page(request: WebRequest) -> View:
    check = await request.market.closings.check(request.caller)
    return await render_page(request, "account/leave.html", check=check)


@page("/leave/export")
async def download_export(request: WebRequest) -> View:
    return export_response(request).to_asgi_response(None, request)


@action("/leave/refund")
async def refund_wallet(request: WebRequest) -> View:
    made = await request.market.card_refunds.refund_wallet(request.caller)
    amount = format_amount(made.amount, request.market.settings.currency)
    if any(refund.status == "failed" for refund in made.refunds):
        raise Conflict(f"Only {amount} could be sent back. Ask the operator about the rest.")
    return redirect_back(request, f"{amount} is on its way back to your card.")


@action("/leave/close")
async def close_account(request: WebRequest) -> View:
    if request.posted["name"] != request.caller.account_name:
        raise InvalidRequest("name: This is not your account's name. Type it to confirm.")
    await request.market.closings.close(
        request.caller, request.posted.read(ClosingRequest, "forfeit").forfeit
    )
    return redirect(request, "/", "Your account is closed.")


ROUTES = (
    billing_page,
    save_details,
    save_auto_topup,
    turn_off_auto_topup,
    download_receipt,
    leave_page,
    download_export,
    refund_wallet,
    close_account,
)
