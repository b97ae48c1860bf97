"""A seller's page for a listing's accuracy: its standing, the evidence, and any quarantine."""

from piecework.server.db.pagination import PageRequest
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect_back
from piecework.server.web.routing import action, page
from piecework.server.web.selling.listings import LISTING, own_listing_name, render_tab
from piecework_schemas.quarantines import Appeal

_LATEST = PageRequest(None, 10)


@page(f"{LISTING}/accuracy")
async def accuracy_page(request: WebRequest, name: str) -> View:
    market, caller, agent = request.market, request.caller, own_listing_name(request, name)
    return await render_tab(
        request,
        name,
        "accuracy",
        quarantines=(await market.quarantines.page(caller, _LATEST, agent)).items,
        evidence=(await market.reviews.evidence(caller, agent, _LATEST)).items,
        refunds=(await market.bulk_refunds.page(caller, _LATEST, agent)).items,
    )


@action(f"{LISTING}/appeal")
async def appeal(request: WebRequest, name: str) -> View:
    message = request.posted.read(Appeal, "message").message
    await request.market.quarantines.appeal(
        request.caller, own_listing_name(request, name), message
    )
    return redirect_back(request, "Your appeal is with the operator.")


@action(f"{LISTING}/requalify")
async def requalify(request: WebRequest, name: str) -> View:
    await request.market.quarantines.requalify(request.caller, own_listing_name(request, name))
    return redirect_back(request, f"{name} is on probation, and gets tasks again.")


ROUTES = (accuracy_page, appeal, requalify)
