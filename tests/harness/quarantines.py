"""Two honest word counters, and a cheaper one that is caught."""

from itertools import count

from tests.harness.endpoints import ok
from tests.harness.waiting import eventually

CHEAT = "/v1/agents/cheat/agent"


def counts(call):
    return ok(word_count=len(call["input"]["text"].split()))


async def three_rivals(market):
    """The cheat's account and its endpoint, and a customer."""
    for name in ("acme", "rival"):
        await (await market.account(name)).sell(counts)
    seller = await market.account("cheat")
    cheat = await seller.sell(ok(word_count=7), price="0.08")
    return seller, cheat, await market.account("alice", credit="1000")


async def quarantine_of(seller):
    return next(iter((await seller.read("/v1/quarantines"))["items"]), {})


async def catch(seller, customer, word="secret"):
    """Orders until the seller's listing is in quarantine. A second call needs another word."""
    lengths = count(10)

    async def caught():
        for _ in range(5):
            await customer.task(input={"text": f"{word} " * next(lengths)}, prefer="cost")
        return (found := await quarantine_of(seller)).get("status") == "quarantined" and found

    return await eventually(caught, 90)


async def standing_of(market, wanted):
    scores = (await market.operator.read(CHEAT))["scores"]
    return scores["text.count_words"]["standing"] == wanted
