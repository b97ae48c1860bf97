"""An account's webhook endpoints."""

from litestar import delete, get, post
from litestar.params import FromPath

from piecework.server.http.openapi import PAGED, tagged
from piecework.server.http.request import ApiRequest
from piecework_schemas.pages import Page
from piecework_schemas.webhooks import Delivery, NewWebhook, Webhook, WebhookRequest


@post("/v1/webhooks", takes=WebhookRequest)
async def create_webhook(request: ApiRequest) -> NewWebhook:
    """Adds an endpoint, and shows its signing secret this once."""
    asked = await request.read(WebhookRequest)
    return await request.market.webhooks.endpoints.add(request.caller, asked)


@get("/v1/webhooks", reads=PAGED)
async def list_webhooks(request: ApiRequest) -> Page[Webhook]:
    """Lists the account's endpoints, newest first."""
    return await request.market.webhooks.endpoints.page(request.caller, request.page_request())


@delete("/v1/webhooks/{id:str}")
async def delete_webhook(request: ApiRequest, id: FromPath[str]) -> None:
    """Deletes an endpoint, with the notices that it has not been sent yet."""
    await request.market.webhooks.endpoints.remove(request.caller, id)


@get("/v1/webhooks/{id:str}/deliveries", reads=PAGED)
async def list_deliveries(request: ApiRequest, id: FromPath[str]) -> Page[Delivery]:
    """Lists how each of an endpoint's notices of the last week went, newest first."""
    return await request.market.webhooks.endpoints.deliveries(
        request.caller, id, request.page_request()
    )


ROUTES = tagged("Webhooks", create_webhook, list_webhooks, delete_webhook, list_deliveries)
