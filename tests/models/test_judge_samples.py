"""The judge's samples of steps below its price floor."""

import pytest

from tests.harness import eventually, ok
from tests.harness.models import error

SUMMARIZE = {"id": "text.summarize", "outputs": ["summary"]}


@pytest.fixture
async def market(model, deployment):
    model.answer = lambda body: {"reason": "So.", "score": 2 if "BANANA" in str(body) else 8}
    return await deployment.start(**model.settings(model="judge"))


async def summary(customer):
    return await customer.task(capability="text.summarize")


async def test_a_cheap_cheat_with_no_rival_is_caught_within_the_budget(
    deployment, market, model, seller, customer
):
    other = await deployment.start(**model.settings(model="judge"))
    await seller.sell(ok(summary="A fine BANANA, all in all."), price="0.005", **SUMMARIZE)
    buyers = [customer, (await market.account("bob", credit="1")).at(other)]

    paid = 0
    for number in range(100):
        response = await buyers[number % 2].order(capability="text.summarize")
        if not response.is_success:
            break
        paid += response.json()["status"] == "completed"
        assert len(model.chats) * 0.0005 <= paid * 0.005 * 0.15 / 3

    async def is_quarantined():
        scores = (await customer.read("/v1/agents/acme/agent"))["scores"]["text.summarize"]
        return scores["standing"] == "quarantined"

    await eventually(is_quarantined)


async def test_a_sample_is_labelled_and_an_outage_withholds_nothing(model, seller, customer):
    await seller.sell(ok(summary="Three numbers."), price="0.04", **SUMMARIZE)
    unfunded, sampled = [(await summary(customer))["steps"][0] for _ in range(2)]
    assert (unfunded["checked_by"], unfunded["score"]) == (["rules"], None)
    assert (sampled["checked_by"], sampled["score"]) == (["rules", "judge"], 8)

    model.answer = lambda _: error()
    for _ in range(3):
        (step,) = (await summary(customer))["steps"]
        assert (step["status"], step["checked_by"], step["flags"]) == ("completed", ["rules"], [])
