"""A marketplace whose developers earn, wait and are paid."""

import json
from datetime import timedelta
from itertools import count

from piecework_schemas.money import Money
from tests.harness import eventually, ok

DAY = 86_400
WAIT = 14 * DAY
#: The developer gets 17.008500 of it, so every payout leaves dust.
PRICE = "20.01"


class Town:
    """`stripe` is None where the operator pays by hand."""

    def __init__(self, market, clock, stripe, customer):
        self.market, self.clock, self.stripe, self.customer = market, clock, stripe, customer
        self.operator = market.operator
        self._keys = count()

    @classmethod
    async def found(cls, deployment, clock, stripe=None, **settings):
        if stripe:
            stripe.available[settings.get("currency", "usd").lower()] = 1_000_000
            settings |= stripe.settings
        market = await deployment.start(clock, **settings)
        return cls(market, clock, stripe, await market.account("alice", credit="100000"))

    async def developer(self, name="acme", price=PRICE, onboarded=True):
        developer = await self.market.account(name)
        await developer.sell(ok(word_count=3), price=price)
        if self.stripe and onboarded:
            developer.stripe_account = (await onboard(developer))["stripe_account"]
            self.stripe.connect.set_status(developer.stripe_account, "active")
            self.stripe.outbox.clear()
        return developer

    async def earn(self, developer, market=None):
        task = await self.customer.at(market or self.market).task(agent=f"{developer.name}/agent")
        assert task["status"] == "completed", task
        return task

    async def due(self, name="acme", **keys):
        """A developer with one task's earnings past the waiting period."""
        await self.earn(developer := await self.developer(name, **keys))
        self.clock.seconds += WAIT
        return developer

    async def run(self, *accounts, **request):
        return await self.operator.send("/v1/payout-runs", {"accounts": accounts or None} | request)

    async def pay(self, developer):
        (line,) = (await self.run(developer.name))["lines"]
        assert line["payout"], line
        return line["payout"]

    async def change_settings(self, **values):
        change = {"reason": "For a test", **values}
        (await self.operator.request("PATCH", "/v1/settings", json=change)).raise_for_status()

    def once(self, key=None):
        return {"Idempotency-Key": key or f"key {next(self._keys)}"}

    async def follow_up(self, seconds, market=None):
        self.clock.seconds += seconds
        await (market or self.market).inner.payouts.transfers.send_due()

    async def differences(self, days=100):
        found = self.market.inner.reconciler.compare_payouts(
            self.clock.now() - timedelta(days=days)
        )
        return [(each.subject, each.detail, each.mended) async for each in found]

    def sent_to(self, developer):
        transfers = self.stripe.all("transfer", destination=developer.stripe_account)
        return [transfer["amount"] for transfer in transfers]


async def onboard(developer, **request):
    asked = {"email": "dev@example.com", "country": "us", **request}
    return await developer.send("/v1/payout-account/links", asked)


async def owed(developer, *names):
    earnings = await developer.read("/v1/earnings")
    return tuple(earnings[name] for name in names) if names else earnings["total"]


async def payouts_of(developer):
    """Oldest first."""
    return (await developer.read("/v1/payouts"))["items"][::-1]


async def items_of(developer, payout):
    """Read in pages of two. They must add up to the payout."""
    items, query = [], {"limit": 2}
    while query.get("cursor", True):
        page = await developer.read(f"/v1/payouts/{payout['id']}/items", params=query)
        items, query["cursor"] = items + page["items"], page["next"]
    assert sum(Money.parse(item["amount"]) for item in items) == Money.parse(payout["amount"])
    return items


async def told(listener, count):
    """The notices' data. A receiver would refuse their signatures, which are from the future."""
    await eventually(lambda: len(listener.endpoint.requests) >= count)
    return [json.loads(body)["data"] for _, body in listener.endpoint.requests]


def amounts(items):
    return [(item["kind"], item["amount"]) for item in items]
