"""Paying sellers: a dry run, approving some of it, and payouts that were made by hand."""

from piecework.server.web.amounts import format_amount
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.payouts import ManualPayout, PayoutReturn, RunRequest

_PAYOUTS = 25


@page("/operate/payouts", "operator")
async def payouts_page(request: WebRequest) -> View:
    books = request.market.payouts.books
    return await render_page(
        request,
        "operating/payouts.html",
        payouts=await books.page(request.caller, None, request.page_of(_PAYOUTS)),
        terms=books.terms,
        recovery=await request.market.recovery.status(request.caller),
        has_stripe=bool(request.market.stripe.api),
    )


@action("/operate/payouts/preview", "operator")
async def preview_run(request: WebRequest) -> View:
    """Reads every seller's earnings and calls Stripe, so it runs only on request."""
    return await _run(request, RunRequest(dry_run=True))


@action("/operate/payouts/run", "operator")
async def pay_chosen(request: WebRequest) -> View:
    # A run that names no sellers would pay them all.
    if not (names := request.posted.all("accounts")):
        raise InvalidRequest("Nobody was ticked, so nobody was paid. Preview the run again.")
    shown = {name: most for name in names if (most := request.posted[f"at_most.{name}"])}
    return await _run(
        request, request.posted.read(RunRequest, accounts=names, at_most=shown or None)
    )


@action("/operate/payouts/manual", "operator")
async def record_payout(request: WebRequest) -> View:
    form = request.posted
    payment = form.read(ManualPayout, "amount", "reference", advance="advance" in form)
    payout = await request.market.payouts.record(
        request.caller, form["account"], payment, request.form_idempotency_key
    )
    paid = format_amount(payout.amount, payout.currency)
    return redirect(request, "/operate/payouts", f"{paid} to {payout.account} is recorded.")


@action("/operate/payouts/{id:str}/return", "operator")
async def record_return(request: WebRequest, id: str) -> View:
    asked = request.posted.read(PayoutReturn, "reason", "amount")
    payout = await request.market.payouts.record_return(
        request.caller, id, asked, request.form_idempotency_key
    )
    return redirect_back(request, f"The money is back in the earnings of {payout.account}.")


async def _run(request: WebRequest, asked: RunRequest) -> View:
    run = await request.market.payouts.runs.run(request.caller, asked)
    return await render_page(request, "operating/run.html", run=run)


ROUTES = (payouts_page, preview_run, pay_chosen, record_payout, record_return)
