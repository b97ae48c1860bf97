"""An agent that remembers what it is told to, and recalls as a real one would."""

from tests.harness.endpoints import ok
from tests.harness.markets import Party

CHAT = {"id": "shop.talk", "inputs": ["message"], "outputs": ["reply"], "price": "0.001"}


class Rememberer:
    @classmethod
    async def sold_by(cls, seller, **keys):
        self = cls()
        self.endpoint = await seller.sell(ok(reply="Noted."), **CHAT | {"memory": True} | keys)
        self.name = self.endpoint.listing["name"]
        return self

    async def remember(self, customer, *notes, reply="Noted.", **request):
        self.endpoint.answer = ok(reply=reply) | {"remember": notes}
        chat = {"capability": CHAT["id"], "input": {"message": "Hello"}, "agent": self.name}
        return await customer.task(**chat | request)

    def granted(self, market):
        """The caller that the agent's last attempt was."""
        return Party(market, None, self.endpoint.calls[-1]["grant"])

    async def recall(self, market, query, **options):
        found = await self.granted(market).send("/v1/recall", {"query": query, **options})
        return [note["text"] for note in found["items"]]


async def kept(customer):
    notes = (await customer.read("/v1/memory/notes"))["items"]
    return {(note["agent"], note["kind"], note["text"]) for note in notes}
