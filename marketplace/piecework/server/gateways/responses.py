"""The earlier tasks that a request of OpenAI's Responses API reads, erases or goes on from."""

from piecework.server.http.request import ApiRequest
from piecework_adapters.gateways.backend import StoredOrder


class StoredResponses:
    def __init__(self, call: ApiRequest) -> None:
        self._call = call

    async def order(self, task_id: str) -> StoredOrder | None:
        order = await self._call.market.orders.order_of(self._call.caller, task_id)
        return StoredOrder(task_id, order.request, order.response) if order else None

    async def last_answered(self, conversation: str) -> StoredOrder | None:
        task_id = await self._call.market.orders.last_answered(self._call.caller, conversation)
        return await self.order(task_id) if task_id else None

    async def turn_to_follow(self, task_id: str) -> str:
        return await self._call.market.orders.turn_to_follow(task_id)

    async def erase(self, task_id: str) -> None:
        await self._call.market.retention.erase(self._call.caller, task_id)
