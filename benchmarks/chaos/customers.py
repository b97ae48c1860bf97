"""Customers who order, wait, poll, repeat, cancel and top up, and note all that they are told."""

import asyncio
from random import Random

import aiohttp

from benchmarks.chaos.clients import Client
from benchmarks.chaos.mix import UNATTENDED, request_for
from benchmarks.chaos.observations import Observations, Order, Payment
from benchmarks.chaos.stock import RICH
from benchmarks.chaos.stripe import Stripe
from piecework import AsyncClient
from piecework.sdk.client import requests
from piecework.sdk.client.transport import Exchange, send
from piecework_schemas.errors import InsufficientFunds, PieceworkError
from piecework_schemas.labels import SCHEDULE_LABEL
from piecework_schemas.tasks import Task

#: An order that has no end after this long is stuck.
_ORDER_SECONDS = 150
_WAIT_SECONDS = 30
_READS_AT_ONCE = 20
_POLLS, _POLL_SECONDS = 3, 0.2
_TOPUP = "0.05"


class Customers:
    def __init__(
        self,
        pool: aiohttp.ClientSession,
        url: str,
        keys: dict[str, str],
        stripe: Stripe,
        observations: Observations,
        random: Random,
    ) -> None:
        #: How many orders have ended as tasks.
        self.tasks = 0
        self._pool = pool
        self._keys = keys
        self._clients = {
            name: Client(pool, url, key, observations.failures) for name, key in keys.items()
        }
        self._readers = {name: AsyncClient(url, keys[name]) for name in RICH}
        self._stripes_client = Client(pool, url, None)
        self._stripe = stripe
        self._observations = observations
        self._random = random
        self._topping_up: set[str] = set()

    async def place(self, order: Order) -> None:
        """See an order through to its end."""
        self._observations.orders.append(order)
        try:
            async with asyncio.timeout(_ORDER_SECONDS):
                await self._place(order)
        except PieceworkError as error:
            order.errors.append(error.code)
        except TimeoutError:
            order.errors.append("no_end")
        self.tasks += bool(order.sightings)

    async def leave_at(self, url: str, order: Order, wait_seconds: int = 0) -> bool:
        """Offer an order to one server, once. Whatever comes of it, `place` takes it from there."""
        submission = requests.submit(request_for(order), order.text, wait_seconds)
        client = Client(self._pool, url, self._keys[order.account], self._observations.failures)
        if task := await client.attempt(submission):
            order.see(task)
        return bool(order.sightings)

    async def read_unattended(self, account: str) -> None:
        """Takes the tasks that were ordered for an account, which all extend a text, as orders."""
        client = self._clients[account]

        async def read(task_id: str) -> None:
            task = await client.complete(requests.wait(task_id, reached=True))
            text = str(task.output.get("text", task_id)).removesuffix(".")
            self._observations.orders.append(
                order := Order(UNATTENDED, account, text, is_calm=False)
            )
            order.label = order.see(task).metadata.get(SCHEDULE_LABEL)

        listed = await client.every("/v1/tasks")
        for start in range(0, len(listed), _READS_AT_ONCE):
            await asyncio.gather(*(read(t["id"]) for t in listed[start : start + _READS_AT_ONCE]))

    async def close(self) -> None:
        for reader in self._readers.values():
            await reader.aclose()

    async def _place(self, order: Order) -> None:
        ways = {
            "polled": self._poll,
            "replayed": self._replay,
            "cancelled": self._cancel,
            "streamed": self._read_stream,
        }
        try:
            task = await ways.get(order.kind, self._submit)(order)
        except InsufficientFunds as refusal:
            order.errors.append(refusal.code)
            await self._top_up(order)
            return
        if not task.finished_at:
            await self._ask(order, requests.wait(task.id, reached=True))

    async def _submit(self, order: Order, wait_seconds: int = _WAIT_SECONDS) -> Task:
        submission = requests.submit(request_for(order), order.text, wait_seconds)
        return await self._ask(order, submission)

    async def _poll(self, order: Order) -> Task:
        task = await self._submit(order, 0)
        for _ in range(_POLLS):
            if not task.finished_at:
                await asyncio.sleep(_POLL_SECONDS)
                task = await self._ask(order, requests.get_task(task.id, reached=True))
        return task

    async def _replay(self, order: Order) -> Task:
        """Twice at once, and then again."""
        both = self._submit(order), self._submit(order, 0)
        for answer in await asyncio.gather(*both, return_exceptions=True):
            if isinstance(answer, PieceworkError):
                order.errors.append(answer.code)
            elif isinstance(answer, BaseException):
                raise answer
        return await self._submit(order)

    async def _cancel(self, order: Order) -> Task:
        task = await self._submit(order, 0)
        await asyncio.sleep(self._random.choice((0, 0.1, 1.5, 3)))
        return await self._ask(order, requests.cancel(task.id))

    async def _read_stream(self, order: Order) -> Task:
        task, order.streamed = await self._submit(order, 0), ""
        async for event in self._readers[order.account].events(task.id):
            if event.type == "delta":
                order.streamed += event.text or ""
            elif event.type == "reset":
                order.streamed = ""
                self._observations.resets += 1
        return task

    async def _ask(self, order: Order, exchange: Exchange[Task]) -> Task:
        return order.see(await self._clients[order.account].complete(exchange))

    async def _top_up(self, order: Order) -> None:
        if order.account in self._topping_up:
            return
        self._topping_up.add(order.account)
        try:
            client = self._clients[order.account]
            topup = await client.post("/v1/topups", {"amount": _TOPUP}, order.text)
            await self._pay(topup["id"], order.account)
        finally:
            self._topping_up.discard(order.account)

    async def _pay(self, topup_id: str, account: str) -> None:
        """Each of its events comes twice, in any order, two at a time."""
        amount, webhooks = self._stripe.pay(topup_id)
        self._observations.payments.append(Payment(topup_id, account, amount))
        webhooks = self._random.sample(webhooks * 2, 2 * len(webhooks))
        for pair in (webhooks[:2], webhooks[2:]):
            await asyncio.gather(*(self._stripes_client.complete(send(each)) for each in pair))
