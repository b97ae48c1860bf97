"""Webhook endpoints, and how their deliveries went."""

from typing import get_args

from piecework.server.store.paging import Window
from piecework.server.web.routing import action, page
from piecework.server.web.views import View, go_to, show
from piecework.server.web.visits import Visit
from piecework.server.webhooks import endpoints, outbox, registration
from piecework_schemas import limits
from piecework_schemas.webhooks import EventType, WebhookRequest

_ALL = Window(None, limits.WEBHOOKS_PER_ACCOUNT)
_DELIVERIES = 50


@page("/keys/webhooks")
async def webhooks_page(visit: Visit) -> View:
    async with visit.market.database.connection() as connection:
        found = await endpoints.page(connection, visit.market.seals, visit.caller, _ALL)
    return await show(
        visit, "account/webhooks.html", webhooks=found.items, events=get_args(EventType)
    )


@action("/keys/webhooks")
async def add_webhook(visit: Visit) -> View:
    asked = visit.posted.read(WebhookRequest, "url", events=visit.posted.all("events") or None)
    webhook = await registration.add(visit.market, visit.caller, asked)
    return await show(visit, "account/new_webhook.html", webhook=webhook)


@page("/keys/webhooks/{id:str}")
async def deliveries_page(visit: Visit, id: str) -> View:
    async with visit.market.database.connection() as connection:
        found = await endpoints.page(connection, visit.market.seals, visit.caller, _ALL)
        deliveries = await outbox.page(connection, visit.caller, id, visit.page_of(_DELIVERIES))
    webhook = next(each for each in found.items if each.id == id)
    return await show(visit, "account/deliveries.html", webhook=webhook, deliveries=deliveries)


@action("/keys/webhooks/{id:str}/delete")
async def delete_webhook(visit: Visit, id: str) -> View:
    await registration.remove(visit.market, visit.caller, id)
    return go_to(visit, "/keys/webhooks", "The webhook is deleted.")


ROUTES = (webhooks_page, add_webhook, deliveries_page, delete_webhook)
