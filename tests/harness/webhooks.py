"""Endpoints that listen for notices."""

from standardwebhooks import Webhook

from tests.harness.waiting import eventually


class Listener:
    def __init__(self, party, endpoint, webhook):
        self.party, self.endpoint, self.webhook = party, endpoint, webhook
        self.path = f"/v1/webhooks/{webhook['id']}"

    @property
    def ids(self):
        return [headers["webhook-id"] for headers, _ in self.endpoint.requests]

    async def notices(self, count):
        """Waits for that many, and checks their signatures as a receiver would."""
        await eventually(lambda: len(self.endpoint.requests) >= count)
        verifier = Webhook(self.webhook["secret"])
        return [verifier.verify(body, headers) for headers, body in self.endpoint.requests]

    async def deliveries(self):
        return (await self.party.read(f"{self.path}/deliveries"))["items"]

    async def latest(self, **wanted):
        """The newest delivery, once it has these values."""

        async def matching():
            return [d for d in (await self.deliveries())[:1] if wanted.items() <= d.items()]

        return (await eventually(matching))[0]


async def listen(party, answer=b"", **request):
    endpoint = party.market.host(answer)
    webhook = await party.send("/v1/webhooks", {"url": endpoint.url, **request})
    return Listener(party, endpoint, webhook)
