"""Confirming payouts and keys after a restore."""

from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, render_page
from piecework.server.web.routing import action, page
from piecework_metering.stripe.errors import StripeApiError
from piecework_schemas.recovery import KeysConfirmation, PayoutsConfirmation

_HERE = "/operate/recovery"
_KEYS = 100


@page(_HERE, "operator")
async def recovery_page(request: WebRequest) -> View:
    lost, fault = [], None
    try:
        lost = await request.market.recovery.lost_payouts(request.caller)
    except StripeApiError as error:
        fault = error.detail
    return await render_page(
        request,
        "operating/recovery.html",
        recovery=await request.market.recovery.status(request.caller),
        lost=lost,
        stripe_fault=fault,
        keys=await request.market.recovery.restored_keys(request.caller, request.page_of(_KEYS)),
    )


@action(f"{_HERE}/payouts", "operator")
async def confirm_payouts(request: WebRequest) -> View:
    asked = request.posted.read(PayoutsConfirmation, leave_out=request.posted.all("leave_out"))
    await request.market.recovery.confirm_payouts(request.caller, asked)
    return redirect(request, _HERE, "The payouts are confirmed. Runs pay sellers again.")


@action(f"{_HERE}/keys", "operator")
async def confirm_keys(request: WebRequest) -> View:
    form = request.posted
    asked = form.read(
        KeysConfirmation,
        revoke=form.all("ticked") + form["revoke"].replace(",", " ").split(),
        clear_passwords=form["clear_passwords"].replace(",", " ").split(),
    )
    await request.market.recovery.confirm_keys(request.caller, asked)
    return redirect(request, _HERE, "The keys are confirmed. Accounts can be managed again.")


ROUTES = (recovery_page, confirm_payouts, confirm_keys)
