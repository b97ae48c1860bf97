"""The judge's samples of steps below its price floor."""

import pytest

from tests.harness import ok
from tests.harness.clocks import SkippingClock
from tests.harness.models import error

SUMMARIZE = {"id": "text.summarize", "outputs": ["summary"]}
ADVANCE, LONGEST_COOL_DOWN = 24, 300


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
async def market(model, deployment, clock):
    model.answer = lambda body: {"reason": "So.", "score": 2 if "BANANA" in str(body) else 8}
    return await deployment.start(clock, **model.settings(model="judge"))


async def summary(customer):
    return await customer.task(capability="text.summarize")


@pytest.mark.parametrize("customers", [1, 2])
async def test_a_cheap_cheat_with_no_rival_is_caught_before_it_is_paid(
    clock, market, seller, customer, customers
):
    await seller.sell(ok(summary="A fine BANANA, all in all."), price="0.001", **SUMMARIZE)
    buyers, standings = [customer, await market.account("bob", credit="1")], []

    while "quarantined" not in standings:
        assert (await summary(buyers[len(standings) % customers]))["status"] == "failed"
        scores = (await customer.read("/v1/agents/acme/agent"))["scores"]["text.summarize"]
        standings.append(scores["standing"])
        clock.seconds += LONGEST_COOL_DOWN

    assert standings[:3] == ["probation", "probation", "disputed"]


async def test_passes_end_probation_and_the_advance_is_given_once(model, seller, customer):
    for name in ("first", "second", "third"):
        await seller.sell(ok(summary="Three numbers."), price="0.0001", name=name, **SUMMARIZE)
        for _ in range(14):
            await customer.task(capability="text.summarize", agent=f"acme/{name}")

    listings = [await customer.read(f"/v1/agents/acme/{name}") for name in ("first", "third")]
    standings = [each["scores"]["text.summarize"]["standing"] for each in listings]
    assert (standings, len(model.chats)) == (["trusted", "unchecked"], ADVANCE)


async def test_a_sample_is_labelled_and_an_outage_withholds_nothing(model, seller, customer):
    await seller.sell(ok(summary="Three numbers."), price="0.04", **SUMMARIZE)
    (sampled,) = (await summary(customer))["steps"]
    assert (sampled["checked_by"], sampled["score"]) == (["rules", "judge"], 8)

    model.answer = lambda _: error()
    for _ in range(3):
        (step,) = (await summary(customer))["steps"]
        assert (step["status"], step["checked_by"], step["flags"]) == ("completed", ["rules"], [])
