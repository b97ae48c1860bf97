"""A cheat is caught, and what follows: for its tasks, for its seller and for the operator."""

import json
from itertools import count

import pytest

from tests.cli.terminal import data, says
from tests.harness import eventually, ok
from tests.harness.clocks import SkippingClock
from tests.harness.payouts import DAY, told
from tests.harness.quarantines import CHEAT, catch, counts, quarantine_of, standing_of, three_rivals
from tests.harness.refusals import refusal
from tests.harness.webhooks import listen

WHY = {"reason": "It always answers 7"}


async def test_a_cheat_is_caught_requalifies_and_keeps_nothing_until_it_is_released(deployment):
    market = await deployment.start(clock := SkippingClock())
    other, operator = await deployment.start(clock), market.operator
    seller, cheat, customer = await three_rivals(market)
    notices = await listen(seller, events=["listing.quarantined", "quarantine.updated"])
    await customer.task(agent="cheat/agent")
    caught = await catch(seller, customer)
    assert [event["by"] for event in caught["history"]] == ["marketplace"]
    assert "rivals" in caught["reason"]
    assert float(caught["frozen"]) >= 0.068
    assert (await told(notices, 1))[0]["id"] == caught["id"]
    await eventually(lambda: standing_of(other, "quarantined"))

    (review,) = await data(operator, "quarantines queue")
    assert (review["agent"], review["quarantine"]["needs_decision"]) == ("cheat/agent", True)
    full = (await data(operator, "quarantines evidence cheat/agent"))[0]
    own, *rivals = full["answers"]
    assert (own["output"], full["differing_fields"]) == ({"word_count": "7"}, ["word_count"])
    assert rivals[0]["output"] == {"word_count": str(len(full["input"]["text"].split()))}
    assert "word_count *" in await says(operator, "quarantines evidence cheat/agent")
    seen = json.dumps(await seller.read(f"{CHEAT}/evidence"))
    assert own["attempt_id"] in seen
    assert not any(word in seen for word in ("secret", "alice", "acme", "rival/"))
    assert refusal(await customer.get(f"{CHEAT}/evidence"), 404)
    assert refusal(await seller.get("/v1/reviews"), 403)
    assert (await customer.read("/v1/quarantines"))["items"] == []

    await says(seller, "quarantines appeal agent --message 'Seven is a fine number'")
    assert "still waits" in await says(seller, "quarantines appeal agent --message Again", exits=1)
    assert refusal(await seller.post(f"{CHEAT}/quarantine/release", WHY), 403)
    assert not (await data(operator, "quarantines uphold cheat/agent --reason No"))[
        "needs_decision"
    ]

    assert (await data(seller, "quarantines requalify agent"))["status"] == "requalifying"
    again = await catch(seller, customer, "again")
    assert (again["id"], again["frozen"]) == (caught["id"], (await seller.balance())["earnings"])
    assert "must wait until" in refusal(await seller.post(f"{CHEAT}/quarantine/requalify"), 409)

    clock.seconds += 15 * DAY
    cheat.answer, lengths = counts, count(10)
    await seller.send(f"{CHEAT}/quarantine/requalify")

    async def has_requalified():
        for _ in range(10):
            await customer.task(input={"text": "word " * next(lengths)}, prefer="cost")
        return (await quarantine_of(seller))["status"] == "requalified"

    await eventually(has_requalified, 90)
    earnings = await seller.read("/v1/earnings")
    assert earnings["frozen"] == again["frozen"] != earnings["total"]

    await says(operator, "quarantines release cheat/agent --reason Mercy")
    await eventually(lambda: standing_of(other, "probation"))
    clock.seconds += 15 * DAY
    assert (earnings := await seller.read("/v1/earnings"))["payable"] == earnings["total"]
    assert await data(operator, "quarantines queue") == []


@pytest.fixture
async def cheap(seller, rival):
    await rival.sell(counts, price="0.20")
    return await seller.sell(counts, price="0.01")


async def test_no_way_in_reaches_a_quarantined_listing_but_its_name(
    market, seller, customer, cheap
):
    listing, asked = "/v1/agents/acme/agent", {"prefer": "cost", "trials": False}
    order = {"capability": "text.count_words", "input": {"text": "one two"}, **asked}
    quote = await customer.send("/v1/quotes", order)
    assert quote["steps"][0]["agent"] == "acme/agent"
    await customer.task(conversation="chat", agent="acme/agent")
    plan = {"agent": "agent", "name": "Monthly", "price": "0.01", "included_calls": 10}
    plan = await seller.send("/v1/plans", plan)
    await market.operator.send(f"{listing}/quarantine", WHY)
    assert "Appeal" in refusal(await seller.post(f"{listing}/quarantine/requalify"), 409)
    assert "quarantine" in refusal(
        await customer.post("/v1/subscriptions", {"plan": plan["id"]}), 409
    )

    await seller.sell(counts, price="0.01", version="2.0.0", name="renamed")
    await seller.sell(counts, price="0.01", name="disguised", id="acme.count")
    ways = (
        {"quote": quote["id"]},
        asked,
        {"want": ["word_count"], **asked},
        {"conversation": "chat"},
    )
    for way in ways:
        assert (await customer.task(**way))["steps"][0]["agent"] == "rival/agent", way
    assert len(cheap.calls) == 1

    await seller.sell(counts, price="0.01", version="2.0.0")
    for name in ("acme/agent", "acme/renamed"):
        (step,) = (await customer.task(agent=name))["steps"]
        assert (step["status"], "in quarantine" in step["flags"][0]) == ("completed", True)
    assert (await seller.read("/v1/earnings"))["frozen"] == "0.025500"
    assert "Quarantined" in await says(customer, "agents show acme/renamed")
    assert "quarantined" in await says(customer, "capabilities show text.count_words")

    refund = "quarantines refund acme/agent --since 2020-01-01 --reason Wrong"
    assert "0.020000 to 1 customer, for 2 charges" in await says(market.operator, refund, exits=2)
    assert "Refunded 0.020000" in await says(market.operator, f"{refund} --yes")
    assert "Refunded 0.000000" in await says(market.operator, f"{refund} --yes")
    assert "done" in await says(seller, "quarantines refunds")


async def test_no_gateway_pin_or_rollback_gets_around_a_quarantine(market, seller, customer, cheap):
    listing, asked = "/v1/agents/acme/agent", {"prefer": "cost", "trials": False}
    newer = await seller.sell(counts, price="0.01", version="2.0.0")
    await market.operator.send(f"{listing}/quarantine", WHY)
    await seller.send(f"{listing}/rollback", {"version": "1.0.0"})

    assert (await customer.task(**asked))["steps"][0]["agent"] == "rival/agent"
    call = {"name": "text_count_words", "arguments": {"text": "one two"}}
    rpc = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
    accept = {"Accept": "application/json, text/event-stream"}
    assert "rival/agent" in (await customer.post("/mcp", rpc, headers=accept)).text
    assert cheap.calls == newer.calls == []

    (step,) = (await customer.task(agent="acme/agent", version="1.0.0"))["steps"]
    assert (step["version"], "in quarantine" in step["flags"][0]) == ("1.0.0", True)
    assert (await seller.read("/v1/earnings"))["frozen"] == "0.008500"


async def test_an_upheld_contest_and_a_failed_key_are_evidence_and_the_key_stays_secret(
    market, seller, customer
):
    operator, evidence = market.operator, "/v1/agents/acme/agent/evidence"
    await seller.sell(ok(word_count=7))
    task = await customer.task()
    contest = await customer.send(f"/v1/tasks/{task['id']}/contest", {"reason": "It has 3 words"})
    await operator.send(f"/v1/contests/{contest['id']}/uphold", {"reason": "So it has"})
    key = {"input": {"text": "a hidden case"}, "output": {"word_count": 3}}
    await operator.send("/v1/capabilities/text.count_words/cases", key)

    async def both():
        await customer.task()
        found = {each["source"]: each for each in (await operator.read(evidence))["items"]}
        return len(found) == 2 and found

    found = await eventually(both)
    assert found["dispute"]["input"] == {"text": "one two three"}
    assert (found["answer_key"]["input"], found["answer_key"]["expected"]) == (
        key["input"],
        {"word_count": "3"},
    )
    dispute, failed_key = (await seller.read(evidence))["items"]
    assert (dispute["input"], dispute["answers"][0]["output"]) == (None, {"word_count": "7"})
    assert (failed_key["input"], failed_key["expected"], failed_key["answers"]) == (None, None, [])
    assert failed_key["found_at"].endswith("T00:00:00Z")


async def test_two_that_cannot_be_told_apart_are_disputed_until_the_operator_decides(
    market, seller, rival, customer
):
    operator, lengths = market.operator, count(1)
    await seller.sell(counts)
    await rival.sell(lambda call: ok(word_count=len(call["input"]["text"])))

    async def queued():
        await customer.task(input={"text": "word " * next(lengths)})
        return (await operator.read("/v1/reviews"))["items"][1:]

    assert (await eventually(queued))[0]["disputed"] == ["text.count_words"]
    finding = (await operator.read("/v1/agents/rival/agent/evidence"))["items"][0]
    assert finding["verdict"] == "unresolved"
    assert {answer["agent"] for answer in finding["answers"]} == {"acme/agent", "rival/agent"}
    await says(operator, "quarantines impose rival/agent --reason 'It counts characters'")
    await says(operator, "quarantines dismiss acme/agent --reason 'It was right'")
    assert [each["agent"] for each in await data(operator, "quarantines queue")] == ["rival/agent"]
