"""Adding and deleting an endpoint, each from its checks to its last commit."""

from typing import TYPE_CHECKING

from piecework.server.market.callers import Caller
from piecework.server.webhooks import endpoints, outbox
from piecework_schemas.webhooks import NewWebhook, WebhookRequest

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace


async def add(market: "Marketplace", caller: Caller, asked: WebhookRequest) -> NewWebhook:
    endpoints.check(caller, asked, market.outbound)
    async with market.mirror.change() as change:
        return await endpoints.add(change, market.seals, caller, asked, market.clock.now())


async def remove(market: "Marketplace", caller: Caller, webhook_id: str) -> None:
    async with market.mirror.change() as change:
        await endpoints.remove(change, caller, webhook_id)
    # A backlog may be long, and a change has the whole market to itself.
    async with market.database.connection() as connection:
        await outbox.forget(connection, webhook_id)
