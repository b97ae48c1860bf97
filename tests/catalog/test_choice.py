"""The router's choices, as a customer meets them."""

from tests.harness import failure, ok
from tests.harness.clocks import SkippingClock
from tests.harness.refusals import refusal


async def winner(customer, **request):
    return (await customer.task(trials=False, **request))["steps"][0]["agent"]


async def cooling_seconds(customer):
    response = await customer.order()
    assert "cooling down" in refusal(response, 503)
    assert (await customer.balance())["held"] == "0.000000"
    return int(response.headers["Retry-After"])


async def test_a_preference_or_a_limit_decides_and_the_customer_sees_why(deployment):
    market = await deployment.start(clock := SkippingClock())
    seller, rival = await market.account("acme"), await market.account("rival")
    customer = await market.account("alice", "9.00")

    def taking(seconds):
        def work(_):
            clock.seconds += seconds
            return ok(word_count=3)

        return work

    await seller.sell(taking(1), price="0.10")
    await rival.sell(taking(8), price="0.02")
    for agent in ["acme/agent", "rival/agent"] * 3:
        await customer.task(agent=agent)

    assert await winner(customer, prefer="speed") == "acme/agent"
    assert await winner(customer, prefer="cost") == "rival/agent"
    assert await winner(customer, prefer="cost", allow=["acme"]) == "acme/agent"
    assert await winner(customer, prefer="speed", deny=["acme/agent"]) == "rival/agent"
    assert await winner(customer, prefer="cost", max_latency_seconds=3) == "acme/agent"
    assert "deny list" in refusal(await customer.order(deny=["acme", "rival"]), 422)
    assert await winner(customer, agent="acme/agent", version="1.0.0") == "acme/agent"
    assert "version" in refusal(await customer.order(agent="acme/agent", version="9"), 422)

    await seller.sell(taking(1), name="banned")
    task = await customer.task(prefer="cost", trials=False, deny=["acme/banned"])
    [step] = (await customer.read(f"/v1/tasks/{task['id']}/routing"))["items"]
    won, lost, left_out = step["considered"]
    assert (won["agent"], won["rank"], left_out["rank"]) == ("rival/agent", 1, None)
    assert "costs more than rival/agent" in lost["reason"]
    assert "deny list" in left_out["reason"]


async def test_the_longer_cool_down_holds_and_nothing_is_held_meanwhile(deployment):
    market = await deployment.start(clock := SkippingClock())
    seller, customer = await market.account("acme"), await market.account("alice", "1.00")
    agent = await seller.sell(failure())
    for _ in range(3):
        await customer.task()

    # Each probe fails, so each cool-down is longer. The date also moves by itself.
    clock.seconds += await cooling_seconds(customer)
    for seconds in (10, 20):
        assert (await customer.task())["status"] == "failed"
        clock.seconds += seconds
    await customer.task()
    clock.seconds += 20
    assert 0 < await cooling_seconds(customer) <= 20
    assert len(agent.calls) == 6

    agent.answer = ok(word_count=3)
    clock.seconds += 20
    assert (await customer.task())["status"] == "completed"


async def test_a_free_agent_with_no_samples_has_a_finite_score(market, seller, rival, customer):
    await seller.sell(ok(word_count=3), price="0")
    await rival.sell(ok(word_count=3))

    record = (await customer.read("/v1/agents/acme/agent"))["scores"]["text.count_words"]

    assert (record["samples"], record["cost"], 0 < record["quality"] <= 1) == (0, 1, True)
    assert await winner(customer, prefer="cost") == "acme/agent"


async def test_one_customers_failures_take_a_listing_offline_for_them_alone(
    market, seller, customer
):
    bob = await market.account("bob", "1.00")
    await seller.sell(
        lambda call: failure() if call["input"]["text"] == "bad" else ok(word_count=3)
    )
    for _ in range(3):
        await bob.task(input={"text": "bad"})

    assert await cooling_seconds(bob) > 0
    assert (await customer.task())["status"] == "completed"
