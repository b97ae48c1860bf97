"""Retries and rivals, and the cap that covers them all."""

import asyncio

from tests.harness import attempts, failure, never, ok, problem
from tests.harness.markets import capability, manifest
from tests.harness.servers import free_port

CHEAPEST = {"prefer": "cost", "trials": False}
METERED = {"base": "0.10", "per_second": "0.002", "per_tool_call": "0.005"}


async def test_a_retryable_error_is_retried_and_then_a_rival_is_paid(seller, rival, customer):
    await seller.sell(failure(retryable=True), price="0.01")
    await rival.sell(ok(word_count=3), price="0.20")

    task = await customer.task(**CHEAPEST)

    assert attempts(task) == [("acme/agent", "error")] * 3 + [("rival/agent", "verified")]
    assert (task["steps"][0]["agent"], task["charge"]["total"]) == ("rival/agent", "0.200000")
    assert (await seller.balance())["earnings"] == "0.000000"


async def test_a_time_out_a_refusal_and_a_dead_endpoint_each_fall_back(
    market, seller, rival, customer
):
    await rival.sell(ok(word_count=3), price="0.20")
    await seller.sell(never, name="slow", price="0.01", timeout_seconds=0.1)
    await seller.sell(failure("invalid_input"), name="picky", price="0.01")
    nowhere = {"kind": "http", "url": f"http://127.0.0.1:{free_port()}/"}
    await seller.send(
        "/v1/agents", manifest(capability(price="0.01"), name="dead", runtime=nowhere)
    )

    for name, outcome in [("slow", "timeout"), ("picky", "invalid_input"), ("dead", "unavailable")]:
        task = await customer.task(allow=[f"acme/{name}", "rival"], **CHEAPEST)
        assert attempts(task)[0] == (f"acme/{name}", outcome)
        assert attempts(task)[-1] == ("rival/agent", "verified")
        assert "127.0.0.1" not in str(task)


async def test_no_more_than_three_candidates_are_tried(seller, customer):
    agents = [await seller.sell(failure(), name=f"a{n}", price=f"0.0{n}") for n in (1, 2, 4, 8)]
    task = await customer.task(**CHEAPEST)
    assert [len(agent.calls) for agent in agents] == [1, 1, 1, 0]
    assert (task["status"], task["ceiling"]) == ("failed", "0.040000")
    assert "It broke" in task["error"]["detail"]


async def test_a_fallback_cannot_escape_the_cap(seller, rival, customer):
    await seller.sell(failure(), price="0")
    dear = await rival.sell(ok(word_count=3), price="0.20")

    task = await customer.task(max_price="0.05")

    assert (task["status"], task["charge"]["total"], dear.calls) == ("failed", "0.000000", [])
    assert "rival/agent costs 0.200000, more than max_price" in task["error"]["detail"]


async def test_a_cap_of_zero_is_a_cap(market, seller, rival):
    penniless = await market.account("bob")
    await seller.sell(ok(word_count=3), price="0.01")
    assert problem(await penniless.order(max_price="0")) == (422, "price_above_cap")
    assert problem(await penniless.order(max_price="-1")) == (400, "invalid_request")
    assert problem(await penniless.order()) == (402, "insufficient_funds")

    await rival.sell(ok(word_count=3), price="0")
    for cap in ({"max_price": 0}, {}):
        assert (await penniless.task(**cap))["steps"][0]["agent"] == "rival/agent"


async def test_a_candidate_that_the_wallet_cannot_cover_is_left_out(seller, rival, customer):
    dear = await seller.sell(ok(word_count=3), price={"base": "0.01", "per_second": "1"})
    await rival.sell(failure(), price="0.50")

    task = await customer.task(**CHEAPEST)

    assert (attempts(task), task["ceiling"]) == ([("rival/agent", "error")], "0.500000")
    assert dear.calls == []


async def test_a_cap_shrinks_the_agents_time_and_calls_so_that_the_bill_fits(seller, customer):
    agent = await seller.sell(ok(tool_calls=500, word_count=3), price=METERED)

    task = await customer.task(max_price="0.29")

    assert (agent.calls[0]["timeout_seconds"], agent.calls[0]["max_tool_calls"]) == (75, 30)
    assert (task["ceiling"], task["charge"]["total"]) == ("0.290000", "0.200000")


async def test_running_out_of_the_customers_cap_is_free(seller, customer):
    await seller.sell(never, price={"base": "0.10", "per_second": "0.1", "included_seconds": 0})
    task = await customer.task(max_price="0.20")
    assert (attempts(task), task["charge"]["total"]) == ([("acme/agent", "capped")], "0.000000")


async def test_prices_are_fixed_when_the_task_is_accepted(seller, rival, customer):
    repriced = asyncio.Event()

    async def fail_later(_):
        await repriced.wait()
        return failure()

    await seller.sell(fail_later, price="0.01")
    await rival.sell(ok(word_count=3), price="0.20")
    task = await customer.task(wait=0, **CHEAPEST)
    await rival.sell(ok(word_count=4), price="0.90", version="2.0.0")
    repriced.set()

    task = await customer.wait_for(task)
    assert (task["output"], task["charge"]["total"]) == ({"word_count": 3}, "0.200000")
    assert task["steps"][0]["version"] == "1.0.0"


async def test_an_error_for_want_of_calls_that_the_cap_took_counts_against_nobody(seller, customer):
    await seller.sell(failure(), price=METERED)
    for cap, samples in (("0.10", 0), ("0.48", 1)):
        await customer.task(max_price=cap)
        scores = (await seller.read("/v1/agents/acme/agent"))["scores"]
        assert scores["text.count_words"]["samples"] == samples
