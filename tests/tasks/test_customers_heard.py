"""A customer's ratings, disputes and account defaults steer that customer's tasks."""

import pytest

from piecework import AsyncClient
from tests.cli.terminal import says
from tests.harness import eventually, ok
from tests.harness.browsers import reading
from tests.harness.clocks import SkippingClock
from tests.harness.refusals import refusal

COUNT = {"capability": "text.count_words", "input": {"text": "a b c"}}
WAYS = ({}, {"want": ["word_count"]}, {"workflow": [{"capability": "text.count_words"}]})
DAY = 86_400


@pytest.fixture
async def buyer(market):
    return await market.account("bob", "500")


async def served_by(party, **request):
    return (await party.task(**request))["steps"][-1]["agent"]


async def rate(party, stars, **request):
    task = await party.task(**request)
    await party.send(f"/v1/tasks/{task['id']}/rating", {"stars": stars})


async def set_defaults(party, **defaults):
    return await party.request("PATCH", "/v1/account", json=defaults)


async def test_three_poor_ratings_move_one_customers_tasks_until_they_are_taken_back(deployment):
    market = await deployment.start(clock=(clock := SkippingClock()))
    other = await deployment.start()
    seller, rival = await market.account("acme"), await market.account("rival")
    buyer, bystander = await market.account("bob", "500"), await market.account("eve", "500")
    await seller.sell(ok(word_count=7), price="0.01")
    cheapest = {"prefer": "cost", "trials": False}
    for _ in range(3):
        await rate(buyer, 1, want=["word_count"], prefer="cost")
    assert await served_by(buyer) == "acme/agent"

    await rival.sell(ok(word_count=3), price="0.05")
    await other.inner.cache.refresh()
    for party in (buyer, buyer.at(other)):
        for prefer in ("cost", "balanced", "speed", "quality"):
            for way in WAYS:
                assert await served_by(party, prefer=prefer, **way) == "rival/agent"
    why = await says(buyer, f"tasks why {(await buyer.task())['id']}")
    assert "You rated it poorly" in why
    assert await served_by(bystander, **cheapest) == "acme/agent"

    await rate(bystander, 5, agent="acme/agent")
    await rate(seller_as_buyer := await funded(market, seller), 5, agent="acme/agent")
    [scores] = (await seller_as_buyer.read("/v1/agents/acme/agent"))["scores"].values()
    assert scores["stars"] == {"mean": 3.0, "count": 4, "customers": 2}
    assert "3.0 (4)" in await says(buyer, "agents show acme/agent")
    assert "3.0 (4)" in await says(buyer, "search --account acme")

    await rate(buyer, 5, agent="acme/agent")
    assert await served_by(buyer, **cheapest) == "acme/agent"
    await rate(buyer, 1, agent="acme/agent")
    assert await served_by(buyer, **cheapest) == "rival/agent"
    clock.seconds += 31 * DAY
    assert await served_by(buyer, **cheapest) == "acme/agent"


async def funded(market, party):
    grant = {"amount": "1", "reason": "For a test"}
    await market.operator.send(f"/v1/accounts/{party.name}/credits", grant)
    return party


async def test_an_upheld_dispute_moves_a_remembered_workflow_to_another_route(
    market, seller, rival, buyer
):
    await seller.sell(ok(word_count=7), price="0.01")
    await rival.sell(ok(summary="A b c."), id="text.sum_up", outputs=["summary"], name="first")
    await rival.sell(ok(word_count=3), id="text.tally", inputs=["summary"], name="second")
    wanted = {"want": ["word_count"], "prefer": "cost"}

    for decision, then in (("reject", "acme/agent"), ("uphold", "rival/second")):
        task = await buyer.task(**wanted)
        contest = await buyer.send(f"/v1/tasks/{task['id']}/contest", {"reason": "Wrong"})
        await market.operator.send(f"/v1/contests/{contest['id']}/{decision}", {"reason": "Seen"})
        assert await served_by(buyer, **wanted) == then
    assert await served_by(buyer, **wanted, max_price="0.05") == "acme/agent"


async def test_an_accounts_defaults_apply_to_every_way_in(deployment, market, seller, rival, buyer):
    elsewhere = buyer.at(await deployment.start())
    blocked = await seller.sell(ok(word_count=3), price="0.01")
    await rival.sell(ok(word_count=3), price="0.05")
    quote = await elsewhere.send("/v1/quotes", COUNT)

    async with reading(market, buyer) as reader:
        await reader.open("/agents/acme/agent")
        await reader.submit("/account/blocked/acme")
        assert "Blocked. Change that in Settings" in reader.text
        await reader.open("/account")
        await reader.submit("/account/defaults", prefer="cost", max_price="0.06")
    account = await buyer.read("/v1/account")
    assert [account[n] for n in ("deny", "prefer", "max_price")] == [["acme"], "cost", "0.060000"]

    async def is_blocked_there():
        return (await elsewhere.send("/v1/quotes", COUNT))["steps"][0]["agent"] == "rival/agent"

    await eventually(is_blocked_there)
    for way in WAYS:
        assert await served_by(elsewhere, **way) == "rival/agent"
    chat = {"model": "text.count_words", "messages": [{"role": "user", "content": "a b c"}]}
    await buyer.send("/openai/v1/chat/completions", chat)
    assert "blocked" in refusal(await buyer.order(quote=quote["id"]), 409)
    for request in ({"agent": "acme/agent"}, {"deny": ["rival/agent"]}):
        assert "deny list" in refusal(await buyer.order(**request), 422)
    assert blocked.calls == []

    async with AsyncClient(market.url, buyer.key) as client:
        await client.update_account(max_price="0.02")
        assert "max_price is 0.02" in (await buyer.order()).text
        for given, used in (({}, "cost"), ({"prefer": "balanced"}, "balanced")):
            task = await client.call(*COUNT.values(), max_price="0.05", **given)
            assert (await buyer.read(f"/v1/tasks/{task.id}/request"))["prefer"] == used

    for wrong in ({"deny": ["acmee"]}, {"deny": ["a/b/c"]}, {"prefer": "x"}, {"max_price": "-1"}):
        assert next(iter(wrong)) in refusal(await set_defaults(buyer, **wrong), 400)
    assert "acme" not in await says(buyer, "account --unblock acme --max-price off")
    assert await served_by(buyer, trials=False) == "acme/agent"


async def test_a_default_cap_agrees_to_no_high_ceiling_and_needs_no_larger_wallet(
    seller, rival, customer
):
    padded = await seller.sell(ok(50, word_count=3), price={"base": "0.001", "per_tool_call": "1"})
    await rival.sell(ok(word_count=3), price="0.60")
    await rival.sell(ok(word_count=3), price="2", name="dear")
    await set_defaults(customer, max_price="200")

    assert await served_by(customer, prefer="cost") == "rival/agent"
    assert padded.calls == []
