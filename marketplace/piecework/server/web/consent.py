"""OAuth's consent page, on which an account connects an app and sets its budget."""

from piecework.server.oauth import redirects
from piecework.server.oauth.authorization import AuthorizationRequest, RefusedRequest, read_request
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect_to_app, render_page
from piecework.server.web.routing import action, page
from piecework_schemas.accounts import Budget
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.money import Money

_USUAL_BUDGET = Money.parse("5")
_CENT = Money.parse("0.01")


@page("/oauth/authorize")
async def consent_page(request: WebRequest) -> View:
    request.caller.require("buy")
    query = request.scope["query_string"].decode("latin-1")
    try:
        asked = await _read(request, query)
    except RefusedRequest as refusal:
        return await _refuse(request, refusal)
    balance = await request.market.accounts.own_balance(request.caller)
    return await render_page(
        request,
        "auth/consent.html",
        may_post_offsite=True,
        asked=asked,
        query=query,
        is_on_device=redirects.is_on_device(asked.callback.uri),
        suggested=_suggested_budget(balance.available),
    )


@action("/oauth/authorize")
async def decide(request: WebRequest) -> View:
    form = request.posted
    try:
        asked = await _read(request, form["request"])
    except RefusedRequest as refusal:
        raise InvalidRequest(refusal.detail) from None
    if form["decision"] == "deny":
        return redirect_to_app(request, asked.callback.url(error="access_denied"))
    budget = form.read(Budget, "amount", "period")
    code = await request.market.oauth_grants.approve(request.caller, asked, budget)
    return redirect_to_app(request, asked.callback.url(code=code))


async def _read(request: WebRequest, query: str) -> AuthorizationRequest:
    clients = request.market.oauth_clients
    return await read_request(clients, query, request.origin, request.caller.account_id)


async def _refuse(request: WebRequest, refusal: RefusedRequest) -> View:
    """Anyone can register a site, so going there without a click would be an open redirect."""
    if redirects.is_loopback(refusal.callback.uri):
        return redirect_to_app(request, refusal.url)
    return await render_page(request, "auth/refused_app.html", 400, refusal=refusal)


def _suggested_budget(available: Money) -> Budget:
    """At most half of the wallet, so that a click on the default never hands all of it over."""
    half = available // 2 // _CENT * _CENT
    amount = min(_USUAL_BUDGET, max(half, _CENT)) if available > 0 else _USUAL_BUDGET
    return Budget(Money(amount), "month")


ROUTES = (consent_page, decide)
