"""Pages for subscriptions. Nothing is paid before its price has been shown."""

from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, redirect_back, render_page
from piecework.server.web.routing import action, page
from piecework_schemas.errors import NotFound
from piecework_schemas.subscriptions import Plan, PlanChange, SubscriptionRequest

_SUBSCRIPTIONS = 25


@page("/subscriptions")
async def subscriptions_page(request: WebRequest) -> View:
    found = await request.market.subscriptions.page(request.caller, request.page_of(_SUBSCRIPTIONS))
    return await render_page(request, "account/subscriptions.html", subscriptions=found)


@action("/subscriptions")
async def choose_plan(request: WebRequest) -> View:
    asked = request.posted.read(SubscriptionRequest, "plan")
    return redirect(request, f"/subscriptions/plans/{asked.plan}")


@page("/subscriptions/plans/{id:str}")
async def plan_page(request: WebRequest, id: str) -> View:
    plan, present = await request.market.subscriptions.offer(request.caller, id)
    return await render_page(request, "account/plan.html", plan=plan, present=present)


@action("/subscriptions/plans/{id:str}")
async def subscribe(request: WebRequest, id: str) -> View:
    """A plan never changes, so the price that was shown is the one that is paid."""
    subscription, is_new = await request.market.subscriptions.subscribe(request.caller, id)
    note = "You are subscribed." if is_new else "You are subscribed, and it will renew."
    return redirect(request, f"/subscriptions/{subscription.id}", note)


@page("/subscriptions/{id:str}")
async def subscription_page(request: WebRequest, id: str) -> View:
    subscription = await request.market.subscriptions.get(request.caller, id)
    on_sale = await _on_sale(request, subscription.plan.agent)
    return await render_page(
        request, "account/subscription.html", subscription=subscription, plans=on_sale
    )


@action("/subscriptions/{id:str}/change")
async def change_plan(request: WebRequest, id: str) -> View:
    asked = request.posted.read(PlanChange, "plan", now=request.posted["when"] == "now")
    await request.market.subscriptions.change(request.caller, id, asked)
    note = "Your new month has begun." if asked.now else "Your next renewal buys that plan."
    return redirect(request, f"/subscriptions/{id}", note)


@action("/subscriptions/{id:str}/cancel")
async def cancel_subscription(request: WebRequest, id: str) -> View:
    await request.market.subscriptions.cancel(request.caller, id)
    return redirect_back(request, "The subscription is cancelled, and will not be charged again.")


async def _on_sale(request: WebRequest, listing: str) -> list[Plan]:
    """The cheapest first. There are none where the listing is no longer open to the caller."""
    try:
        found = await request.market.plans.on_sale(request.caller, listing)
    except NotFound:
        return []
    return sorted(found, key=lambda plan: plan.price)


ROUTES = (
    subscriptions_page,
    choose_plan,
    plan_page,
    subscribe,
    subscription_page,
    change_plan,
    cancel_subscription,
)
