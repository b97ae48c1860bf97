"""Paying sellers: a dry run, approving some of it, and payouts that were made by hand."""

from piecework.server.backups import recovery
from piecework.server.web.routing import action, page
from piecework.server.web.views import View, go_back, go_to, show
from piecework.server.web.visits import Visit
from piecework.server.web.wording import amount
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.payouts import ManualPayout, PayoutReturn, RunRequest

_PAYOUTS = 25


@page("/operate/payouts", "operator")
async def payouts_page(visit: Visit) -> View:
    books = visit.market.payouts.books
    return await show(
        visit,
        "operating/payouts.html",
        payouts=await books.page(visit.caller, None, visit.page_of(_PAYOUTS)),
        terms=books.terms,
        recovery=await recovery.status_for(visit.market, visit.caller),
        has_stripe=bool(visit.market.stripe.link),
    )


@action("/operate/payouts/preview", "operator")
async def preview_run(visit: Visit) -> View:
    """It reads every seller's earnings and asks Stripe, so no page does it unasked."""
    return await _run(visit, RunRequest(dry_run=True))


@action("/operate/payouts/run", "operator")
async def pay_chosen(visit: Visit) -> View:
    # To a run, no names mean everyone.
    if not (names := visit.posted.all("accounts")):
        raise InvalidRequest("Nobody was ticked, so nobody was paid. Preview the run again.")
    shown = {name: most for name in names if (most := visit.posted[f"at_most.{name}"])}
    return await _run(visit, visit.posted.read(RunRequest, accounts=names, at_most=shown or None))


@action("/operate/payouts/manual", "operator")
async def record_payout(visit: Visit) -> View:
    form = visit.posted
    payment = form.read(ManualPayout, "amount", "reference", advance="advance" in form)
    payout = await visit.market.payouts.record(visit.caller, form["account"], payment, visit.once)
    paid = amount(payout.amount, payout.currency)
    return go_to(visit, "/operate/payouts", f"{paid} to {payout.account} is recorded.")


@action("/operate/payouts/{id:str}/return", "operator")
async def record_return(visit: Visit, id: str) -> View:
    asked = visit.posted.read(PayoutReturn, "reason", "amount")
    payout = await visit.market.payouts.record_return(visit.caller, id, asked, visit.once)
    return go_back(visit, f"The money is back in the earnings of {payout.account}.")


async def _run(visit: Visit, asked: RunRequest) -> View:
    run = await visit.market.payouts.runs.run(visit.caller, asked)
    return await show(visit, "operating/run.html", run=run)


ROUTES = (payouts_page, preview_run, pay_chosen, record_payout, record_return)
