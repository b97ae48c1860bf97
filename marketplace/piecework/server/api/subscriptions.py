"""Monthly plans, subscriptions to them, and price rises."""

from litestar import Response, delete, get, post
from litestar.params import FromPath

from piecework.server.api.listings import LISTING
from piecework.server.http.openapi import PAGED, tagged
from piecework.server.http.request import ApiRequest
from piecework.server.http.responses import JsonResponse
from piecework_schemas.pages import Page
from piecework_schemas.prices import PriceRise
from piecework_schemas.subscriptions import (
    Plan,
    PlanChange,
    PlanRequest,
    Subscription,
    SubscriptionRequest,
)

_SUBSCRIPTION = "/v1/subscriptions/{id:str}"


@post("/v1/plans", takes=PlanRequest)
async def create_plan(request: ApiRequest) -> Plan:
    """Puts a monthly plan on one's own listing."""
    return await request.market.plans.create(request.caller, await request.read(PlanRequest))


@get(f"{LISTING}/plans", public=True, reads=PAGED)
async def list_plans(
    request: ApiRequest, account: FromPath[str], name: FromPath[str]
) -> Page[Plan]:
    """Lists the plans that a listing has on sale, newest first."""
    return await request.market.plans.page(
        request.user, f"{account}/{name}", request.page_request()
    )


@delete("/v1/plans/{id:str}")
async def retire_plan(request: ApiRequest, id: FromPath[str]) -> None:
    """Takes a plan off sale. Its subscriptions end with the months that have been paid for."""
    await request.market.plans.retire(request.caller, id)


@post("/v1/subscriptions", takes=SubscriptionRequest, also=[200])
async def create_subscription(request: ApiRequest) -> Response[Subscription]:
    """Pays for a plan's first month. The plan that one has already answers 200, and is resumed.

    Months count from the first, so one that starts on 31 January renews on the last day of
    February and on 31 March. After a failed renewal, they count from the payment that succeeds.
    """
    asked = await request.read(SubscriptionRequest)
    subscription, is_new = await request.market.subscriptions.subscribe(request.caller, asked.plan)
    return JsonResponse(subscription, 201 if is_new else 200)


@get("/v1/subscriptions", reads=PAGED)
async def list_subscriptions(request: ApiRequest) -> Page[Subscription]:
    """Lists the account's subscriptions, newest first."""
    return await request.market.subscriptions.page(request.caller, request.page_request())


@get(_SUBSCRIPTION)
async def get_subscription(request: ApiRequest, id: FromPath[str]) -> Subscription:
    """A subscription, with the calls that it has used this month."""
    return await request.market.subscriptions.get(request.caller, id)


@post(f"{_SUBSCRIPTION}/change", status_code=200, takes=PlanChange)
async def change_subscription(request: ApiRequest, id: FromPath[str]) -> Subscription:
    """Moves to another plan of the same listing, at the next renewal or now."""
    asked = await request.read(PlanChange)
    return await request.market.subscriptions.change(request.caller, id, asked)


@post(f"{_SUBSCRIPTION}/cancel", status_code=200)
async def cancel_subscription(request: ApiRequest, id: FromPath[str]) -> Subscription:
    """Stops renewals. The month that has been paid for runs on."""
    return await request.market.subscriptions.cancel(request.caller, id)


@get("/v1/price-rises", reads=PAGED)
async def list_price_rises(request: ApiRequest) -> Page[PriceRise]:
    """Lists the price rises that have been announced to the account, newest first."""
    return await request.market.price_rises.page(request.caller, request.page_request())


ROUTES = tagged(
    "Subscriptions",
    create_plan,
    list_plans,
    retire_plan,
    create_subscription,
    list_subscriptions,
    get_subscription,
    change_subscription,
    cancel_subscription,
    list_price_rises,
)
