"""Confirming payouts and keys after a restore."""

from piecework.server.backups import recovery
from piecework.server.web.routing import action, page
from piecework.server.web.views import View, go_to, show
from piecework.server.web.visits import Visit
from piecework_metering.stripe_link.faults import StripeFault
from piecework_schemas.recovery import KeysConfirmation, PayoutsConfirmation

_HERE = "/operate/recovery"
_KEYS = 100


@page(_HERE, "operator")
async def recovery_page(visit: Visit) -> View:
    lost, fault = [], None
    try:
        lost = await recovery.payouts_lost(visit.market, visit.caller)
    except StripeFault as error:
        fault = error.detail
    return await show(
        visit,
        "operating/recovery.html",
        recovery=await recovery.status_for(visit.market, visit.caller),
        lost=lost,
        stripe_fault=fault,
        keys=await recovery.restored_keys(visit.market, visit.caller, visit.page_of(_KEYS)),
    )


@action(f"{_HERE}/payouts", "operator")
async def confirm_payouts(visit: Visit) -> View:
    asked = visit.posted.read(PayoutsConfirmation, leave_out=visit.posted.all("leave_out"))
    await recovery.confirm_payouts(visit.market, visit.caller, asked)
    return go_to(visit, _HERE, "The payouts are confirmed. Runs pay sellers again.")


@action(f"{_HERE}/keys", "operator")
async def confirm_keys(visit: Visit) -> View:
    form = visit.posted
    asked = form.read(
        KeysConfirmation,
        revoke=form.all("ticked") + form["revoke"].replace(",", " ").split(),
        clear_passwords=form["clear_passwords"].replace(",", " ").split(),
    )
    await recovery.confirm_keys(visit.market, visit.caller, asked)
    return go_to(visit, _HERE, "The keys are confirmed. Accounts can be managed again.")


ROUTES = (recovery_page, confirm_payouts, confirm_keys)
