"""Subscriptions. Nothing is paid before its price has been shown."""

from piecework.server.billing import plans
from piecework.server.store.paging import Window
from piecework.server.web.routing import action, page
from piecework.server.web.views import View, go_back, go_to, show
from piecework.server.web.visits import Visit
from piecework_schemas import limits
from piecework_schemas.errors import NotFound
from piecework_schemas.subscriptions import Plan, PlanChange, SubscriptionRequest

_SUBSCRIPTIONS = 25


@page("/subscriptions")
async def subscriptions_page(visit: Visit) -> View:
    found = await visit.market.subscriptions.page(visit.caller, visit.page_of(_SUBSCRIPTIONS))
    return await show(visit, "account/subscriptions.html", subscriptions=found)


@action("/subscriptions")
async def choose_plan(visit: Visit) -> View:
    asked = visit.posted.read(SubscriptionRequest, "plan")
    return go_to(visit, f"/subscriptions/plans/{asked.plan}")


@page("/subscriptions/plans/{id:str}")
async def plan_page(visit: Visit, id: str) -> View:
    plan, present = await visit.market.subscriptions.offer(visit.caller, id)
    return await show(visit, "account/plan.html", plan=plan, present=present)


@action("/subscriptions/plans/{id:str}")
async def subscribe(visit: Visit, id: str) -> View:
    """A plan never changes, so the price that was shown is the one that is paid."""
    subscription, is_new = await visit.market.subscriptions.subscribe(visit.caller, id)
    note = "You are subscribed." if is_new else "You are subscribed, and it will renew."
    return go_to(visit, f"/subscriptions/{subscription.id}", note)


@page("/subscriptions/{id:str}")
async def subscription_page(visit: Visit, id: str) -> View:
    subscription = await visit.market.subscriptions.get(visit.caller, id)
    on_sale = await _on_sale(visit, subscription.plan.agent)
    return await show(visit, "account/subscription.html", subscription=subscription, plans=on_sale)


@action("/subscriptions/{id:str}/change")
async def change_plan(visit: Visit, id: str) -> View:
    asked = visit.posted.read(PlanChange, "plan", now=visit.posted["when"] == "now")
    await visit.market.subscriptions.change(visit.caller, id, asked)
    note = "Your new month has begun." if asked.now else "Your next renewal buys that plan."
    return go_to(visit, f"/subscriptions/{id}", note)


@action("/subscriptions/{id:str}/cancel")
async def cancel_subscription(visit: Visit, id: str) -> View:
    await visit.market.subscriptions.cancel(visit.caller, id)
    return go_back(visit, "The subscription is cancelled, and will not be charged again.")


async def _on_sale(visit: Visit, listing: str) -> list[Plan]:
    """The cheapest first. There are none where the listing is no longer open to the caller."""
    market, window = visit.market, Window(None, limits.PLANS_PER_LISTING)
    try:
        async with market.database.connection() as connection:
            found = await plans.page(connection, market.catalog, visit.caller, listing, window)
    except NotFound:
        return []
    return sorted(found.items, key=lambda plan: plan.price)


ROUTES = (
    subscriptions_page,
    choose_plan,
    plan_page,
    subscribe,
    subscription_page,
    change_plan,
    cancel_subscription,
)
