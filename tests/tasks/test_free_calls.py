"""Free calls: those that a listing offers, and a seller's calls to their own listing."""

import asyncio

from sqlalchemy import Engine, event

from tests.harness.endpoints import ok

AGENT = "/v1/agents/acme/agent"
METERED = {"base": "0.10", "per_tool_call": "0.01", "included_tool_calls": 0}


async def offer(market, answer, **terms):
    acme = await market.account("acme")
    await acme.sell(answer, price=METERED, max_tool_calls=5)
    assert (await acme.request("PATCH", AGENT, json={"free_calls": terms})).is_success
    return acme


def with_two_tool_calls(call):
    return ok(tool_calls=2, word_count=3)


async def test_each_customer_has_so_many_and_all_together_a_daily_number(deployment, market):
    acme = await offer(market, with_two_tool_calls, per_customer=3, per_day=5)
    first, second = await market.account("first"), await market.account("second", "1")
    replayed = [await first.task(key="same") for _ in range(3)]
    assert len({task["id"] for task in replayed}) == 1
    [step] = (await first.read(f"/v1/tasks/{replayed[0]['id']}/receipt"))["steps"]
    assert (step["free_call"], step["waived"], step["total"]) == (True, "0.120000", "0.000000")
    elsewhere = first.at(await deployment.start())
    at_once = await asyncio.gather(first.order(), elsewhere.order(), elsewhere.order())
    assert sorted(each.status_code for each in at_once) == [201, 201, 402]

    await first.send(f"/v1/tasks/{replayed[0]['id']}/rating", {"stars": 5})
    scores = (await acme.read(AGENT))["scores"]["text.count_words"]
    assert (scores["samples"], scores["ratings"], scores["stars"]) == (0, 0, None)

    for _ in range(2):
        refused = await second.order(conversation="chat", after=replayed[0]["id"])
        assert (refused.status_code, "after" in refused.text) == (400, True)
    charges = [(await second.task())["charge"]["total"] for _ in range(3)]
    assert charges == ["0.000000", "0.000000", "0.120000"]


async def test_one_free_call_covers_only_one_step_of_a_workflow(market):
    await offer(market, with_two_tool_calls, per_customer=1)
    visitor = await market.account("visitor")
    steps = [{"capability": "text.count_words", "input": {"text": text}} for text in "ab"]
    asked = {"workflow": steps, "input": {}}
    assert (await visitor.send("/v1/quotes", asked))["ceiling"] == "0.150000"
    assert (await visitor.order(**asked)).status_code == 402
    assert (await visitor.task())["steps"][0]["free_call"]


async def test_a_failure_keeps_the_call_but_tries_are_bounded(market):
    await offer(market, lambda call: ok(word_count="many"), per_customer=1)
    visitor = await market.account("visitor")
    assert [(await visitor.task())["status"] for _ in range(3)] == ["failed"] * 3
    assert (await visitor.order()).status_code == 402


async def test_with_no_credit_they_are_found_behind_a_cheaper_rival_by_any_route(market, customer):
    await offer(market, with_two_tool_calls, per_customer=5)
    await (await market.account("rival")).sell(ok(word_count=3), price={"base": "0.001"})
    visitor, cheapest = await market.account("visitor"), {"prefer": "cost", "trials": False}
    assert (await customer.task(**cheapest))["steps"][0]["agent"] == "rival/agent"
    asked = {"capability": "text.count_words", "input": {"text": "a b c"}, **cheapest}
    quote = await visitor.send("/v1/quotes", asked)
    assert quote["ceiling"] == "0.000000"
    for request in (
        {"quote": quote["id"]},
        cheapest,
        {"max_price": "1", **cheapest},
        {"max_price": "0"},
        {"want": ["word_count"], "agent": "acme/agent"},
    ):
        [step] = (await visitor.task(**request))["steps"]
        assert (step["agent"], step["status"], step["free_call"]) == (
            "acme/agent",
            "completed",
            True,
        )
    assert (await visitor.order()).status_code == 402


async def test_a_seller_without_credit_calls_their_own_listing_and_earns_nothing(market):
    acme, rich = await market.account("acme"), await market.account("rich", "1")
    await acme.sell(with_two_tool_calls, price=METERED)
    await rich.sell(ok(word_count=3))
    before = await acme.balance()
    asked = {"capability": "text.count_words", "input": {"text": "a b c"}}
    for request in ({}, {"quote": (await acme.send("/v1/quotes", asked))["id"]}):
        [step] = (await acme.task(**request))["steps"]
        assert (step["agent"], step["status"], step["free_call"]) == (
            "acme/agent",
            "completed",
            True,
        )
    assert await acme.balance() == before
    assert (await acme.order(agent="rich/agent")).status_code == 402
    assert (await rich.task(agent="rich/agent"))["charge"]["total"] == "0.100000"
    assert (await rich.task(agent="rich/agent", max_price="0"))["charge"]["total"] == "0.000000"


async def test_a_paid_call_does_not_look_for_free_calls_that_are_gone(market, customer):
    await offer(market, with_two_tool_calls, per_customer=1)
    reads = []

    def note(connection, cursor, statement, *_):
        if "FROM waivers" in statement:
            reads.append(statement)

    event.listen(Engine, "before_cursor_execute", note)
    try:
        for _ in range(5):
            await customer.task()
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    # One finds the free call, and one finds that it is used.
    assert len(reads) == 2
