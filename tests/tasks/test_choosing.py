"""What comes before the router's ranking: high ceilings, included calls and a customer's checks."""

import asyncio

import pytest

from piecework import Agent, Context
from tests.harness import capability, failure, manifest, ok
from tests.harness.clocks import SkippingClock
from tests.harness.refusals import refusal

BY_THE_CALL = {"base": "0.001", "per_tool_call": "1"}
BY_THE_SECOND = {"base": "0.001", "per_second": "1", "included_seconds": 0}
COUNT = {"capability": "text.count_words", "input": {"text": "a b c"}}
CHECKS = {"checks": {"word_count": {"max": 5}}}


@pytest.fixture
async def buyer(market):
    return await market.account("bob", "500")


def agents_tried(task):
    """Those that had the step's turn. Others may have answered too, in a cross-check."""
    return [attempt["agent"] for attempt in task["steps"][0]["attempts"]]


async def first_agent(party, **request):
    [step] = (await party.task(**request))["steps"]
    return step["attempts"][0]["agent"]


async def reasons(party, **request):
    task = await party.task(**request)
    [step] = (await party.read(f"/v1/tasks/{task['id']}/routing"))["items"]
    return {verdict["agent"]: verdict["reason"] for verdict in step["considered"]}


async def subscribe(seller, customer, calls):
    asked = {"agent": "acme/agent", "name": "Monthly", "price": "0.50", "included_calls": calls}
    await customer.send(
        "/v1/subscriptions", {"plan": (await seller.send("/v1/plans", asked))["id"]}
    )


@pytest.mark.parametrize("price", [BY_THE_CALL, BY_THE_SECOND])
async def test_an_order_with_no_cap_skips_a_ceiling_far_above_a_rivals(seller, rival, buyer, price):
    padded = await seller.sell(ok(50, word_count=3), price=price)
    honest = await rival.sell(ok(word_count=3), price="0.01")

    for request in ({}, {"prefer": "cost"}, {"want": ["word_count"]}, {"workflow": [COUNT]}):
        task = await buyer.task(**request)
        assert (task["charge"]["total"], task["ceiling"]) == ("0.010000", "0.010000")
    assert "ten times" in (await reasons(buyer))["acme/agent"]
    honest.answer = failure()
    for _ in range(3):
        await buyer.order()
    assert "set max_price" in refusal(await buyer.order(), 503)
    assert padded.calls == []

    assert (await buyer.send("/v1/quotes", COUNT))["steps"][0]["agent"] == "acme/agent"
    for request in ({"max_price": "200"}, {"agent": "acme/agent"}, {"allow": ["acme"]}):
        assert await first_agent(buyer, **request) == "acme/agent"


async def test_a_ceiling_is_skipped_only_above_both_bounds(market, seller, rival, buyer):
    await seller.sell(ok(word_count=3), price="1")
    await seller.sell(ok(word_count=3), name="dear", price="2")
    await rival.sell(ok(word_count=3), price="0.20")
    assert (await buyer.task())["ceiling"] == "2.000000"

    await rival.sell(ok(word_count=3), version="2", price="0.01")
    assert (await buyer.task())["ceiling"] == "1.000000"
    change = {"safe_ceiling": "0.50", "reason": "To test"}
    assert (await market.operator.request("PATCH", "/v1/settings", json=change)).is_success
    assert (await buyer.task())["ceiling"] == "0.010000"


async def test_another_way_to_a_wanted_field_counts_as_a_rival(seller, rival, buyer):
    padded = await seller.sell(ok(50, word_count=3), id="text.tally", price=BY_THE_CALL)
    await rival.sell(ok(word_count=3), price="0.90")

    assert await first_agent(buyer, want=["word_count"], prefer="speed") == "rival/agent"
    assert padded.calls == []


async def test_a_share_of_a_public_id_is_held_to_its_rivals_prices(seller, rival, buyer):
    await seller.sell(ok(word_count=3), price="0.01")
    private = {"visibility": "private", "shared_with": ["bob"]}
    runtime = {"kind": "http", "url": seller.market.host(ok(word_count=3)).url}
    offered = (capability(price="90"), capability("legal.count", price="5"))
    await rival.send("/v1/agents", manifest(*offered, runtime=runtime, **private))
    await seller.sell(ok(word_count=3), name="copy", id="legal.count", price="0.01")

    assert "ten times" in refusal(await buyer.order(), 422)
    assert await first_agent(buyer, deny=["rival"]) == "acme/agent"
    assert await first_agent(buyer, capability="legal.count") == "rival/agent"


async def test_included_calls_are_used_before_a_rival_is_paid(seller, rival, customer):
    async def slowly(_):
        await asyncio.sleep(0.05)
        return ok(word_count=3)

    await seller.sell(slowly, price="2")
    await rival.sell(ok(word_count=3), price="0.000001")
    await customer.task(agent="rival/agent")
    await subscribe(seller, customer, calls=9)

    for request in ({}, {"prefer": "speed"}, {"want": ["word_count"], "prefer": "speed"}) * 2:
        task = await customer.task(**request)
        assert (task["charge"]["total"], agents_tried(task)) == ("0.000000", ["acme/agent"])
    assert "included calls" in (await reasons(customer))["rival/agent"]

    steps = [{"capability": "text.count_words", "input": {"text": text}} for text in "abc"]
    task = await customer.task(workflow=steps)
    assert [step["agent"] for step in task["steps"]] == ["acme/agent"] * 2 + ["rival/agent"]
    assert await first_agent(customer) == "rival/agent"


async def test_listings_that_accept_a_customers_checks_go_first(seller, rival, customer):
    await seller.sell(ok(word_count=9), price="0.001")
    await rival.sell(ok(word_count=3), price="0.05", accepts_checks=True)
    in_a_step = {"workflow": [{"capability": "text.count_words", **CHECKS}]}

    for request in (CHECKS, CHECKS | {"want": ["word_count"]}, in_a_step) * 2:
        assert agents_tried(await customer.task(prefer="cost", **request)) == ["rival/agent"]
    assert "fails your checks" in (await reasons(customer, **CHECKS))["acme/agent"]
    assert await first_agent(customer, prefer="cost", trials=False) == "acme/agent"


@pytest.mark.parametrize("accepts", [False, True])
async def test_a_failed_check_steers_only_that_customer(
    deployment, market, seller, rival, customer, buyer, accepts
):
    await seller.sell(ok(word_count=9), price="0.01", accepts_checks=accepts)
    await rival.sell(ok(word_count=3), price="0.02", accepts_checks=accepts)

    tasks = [await customer.task(prefer="cost", **CHECKS) for _ in range(8)]

    assert sum(agents_tried(task).count("acme/agent") for task in tasks) == 1
    assert "failed your checks" in (await reasons(customer, **CHECKS))["acme/agent"]
    await market.inner.reputation.share()
    elsewhere = customer.at(await deployment.start())
    assert await first_agent(elsewhere, prefer="cost", **CHECKS) == "rival/agent"
    assert await first_agent(buyer, prefer="cost", trials=False) == "acme/agent"


@pytest.mark.parametrize("limit", [{"deadline_seconds": 10}, {"max_latency_seconds": 10}])
async def test_a_rival_that_is_too_slow_still_counts(deployment, limit):
    market = await deployment.start(clock := SkippingClock())
    seller, buyer = await market.account("acme"), await market.account("bob", "500")

    def slowly(_):
        clock.seconds += 15
        return ok(word_count=3)

    await (await market.account("rival")).sell(slowly, price="0.01")
    await buyer.task()
    padded = await seller.sell(ok(50, word_count=3), price=BY_THE_CALL)

    assert "set max_price" in refusal(await buyer.order(**limit), 422)
    assert padded.calls == []


async def test_another_way_to_a_wanted_field_counts_while_it_is_down(seller, rival, buyer):
    padded = await seller.sell(ok(50, word_count=3), id="text.tally", price=BY_THE_CALL)
    await rival.sell(failure(), price="0.01")
    for _ in range(3):
        await buyer.task()

    assert "set max_price" in refusal(await buyer.order(want=["word_count"]), 503)
    assert padded.calls == []
    assert await first_agent(buyer, want=["word_count"], max_price="50") == "acme/agent"


async def test_a_hirers_budget_is_no_consent_to_a_high_ceiling(market, seller, rival, buyer):
    padded = await seller.sell(ok(50, word_count=3), price=BY_THE_CALL)
    honest = await rival.sell(ok(word_count=3), price="0.01")
    broker = Agent("broker", version="1", description="Hires.")

    @broker.capability("text.broker", outputs=["word_count"], price="60")
    async def count(text: str, context: Context):
        """Hires a counter."""
        return (await context.call("text.count_words", {"text": text})).output

    async with broker.serving(market.url, buyer.key):
        await buyer.task(capability="text.broker")
        honest.answer = failure()
        await buyer.task(capability="text.broker")

    assert (len(honest.calls), padded.calls) == (2, [])


async def test_a_wanted_field_comes_from_included_calls_before_another_capability(
    seller, rival, customer
):
    async def slowly(_):
        await asyncio.sleep(0.2)
        return ok(word_count=3)

    await seller.sell(slowly, price="0.01")
    await rival.sell(ok(word_count=3), id="text.tally", price="0.01")
    await subscribe(seller, customer, calls=9)
    for id in ("text.count_words", "text.tally") * 3:
        await customer.task(capability=id)

    assert await first_agent(customer, want=["word_count"], prefer="speed") == "acme/agent"


async def test_a_checked_field_comes_from_a_capability_that_accepts_checks(seller, rival, buyer):
    await seller.sell(ok(word_count=9), price="0.001")
    careful = {"id": "text.tally", "accepts_checks": True}
    await rival.sell(ok(word_count=3), price="0.05", **careful)
    assert await first_agent(buyer, want=["word_count"], **CHECKS) == "rival/agent"

    await rival.send("/v1/agents/rival/agent/pause")
    acting = careful | {"id": "text.tell", "effects": ["told"]}
    await rival.sell(ok(word_count=3), name="acting", price="0.05", **acting)
    assert await first_agent(buyer, want=["word_count"], **CHECKS) == "acme/agent"
    await seller.sell(ok(50, word_count=3), name="padded", price=BY_THE_CALL, **careful)
    assert await first_agent(buyer, want=["word_count"], **CHECKS) == "acme/agent"
