"""Pay by outcome: another seller's checker sees each result before its customer does."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from piecework.examples import example_agents
from tests.harness import FAST_TIMERS, attempts, capability, eventually, failure, manifest, ok
from tests.harness.refusals import refusal

CHECK = {"id": "text.check_count", "inputs": ["text", "word_count"], "outputs": ["check_passed"]}
UMPIRE = {"capability": "text.check_count", "agents": ["umpire/agent"]}


def recount(call):
    text, count = call["input"]["text"], call["input"]["word_count"]
    return ok(check_passed=len(text.split()) == count, check_reason=f"It is not {count}.")


async def sell_checks(party, answer=recount, **keys):
    return await party.sell(
        answer, **CHECK, optional_outputs=["check_reason"], price="0.02", **keys
    )


async def earns(party, amount):
    async def has_earned():
        return (await party.balance())["earnings"] == amount

    await eventually(has_earned)


@pytest.fixture
async def umpire(market):
    return await market.account("umpire", credit="1.00")


async def test_a_seller_is_paid_by_outcome_and_cannot_be_drained(market, seller, umpire, customer):
    checker = await sell_checks(umpire)
    agent = await seller.sell(ok(word_count=3), checker=UMPIRE)
    listing = await customer.read("/v1/agents/acme/agent")
    assert listing["checkers"] == {"text.count_words": [UMPIRE]}

    refused = await customer.task(input={"text": "one"})
    assert (refused["error"]["code"], refused["output"]) == ("check_failed", {})
    trace = f"/v1/traces/{refused['trace_id']}"
    assert "It is not 3" not in str([refused, await customer.read(trace)])
    assert "It is not 3" in (await seller.read(trace))["attempts"][0]["diagnosis"]

    passed = await customer.task()
    assert passed["steps"][0]["checked_by"] == ["rules", "checker"]
    assert passed["charge"]["total"] == passed["ceiling"] == "0.100000"
    await earns(umpire, "0.040000")

    impossible = [await customer.task(input={"text": "one"}) for _ in range(12)]
    assert "refused 10 of its results" in impossible[-1]["error"]["detail"]
    assert len(agent.calls) == len(checker.calls) == 2 + 10
    assert (await customer.balance())["available"] == "0.900000"
    assert (await seller.balance())["earnings"] == "0.045000"
    assert (await (await market.account("bob", credit="1")).task())["status"] == "completed"
    await earns(umpire, "0.060000")
    scores = (await customer.read("/v1/agents/acme/agent"))["scores"]["text.count_words"]
    assert scores["accuracy"] == {"checked": 2, "wrong": 0}

    await customer.send(f"/v1/tasks/{refused['id']}/erase")
    first = await umpire.read(f"/v1/traces/{checker.calls[0]['trace_id']}")
    assert first["attempts"][0]["erased"]


async def test_a_result_that_two_agree_on_must_pass_its_checker_too(
    market, seller, rival, umpire, customer
):
    await sell_checks(umpire)
    await seller.sell(ok(word_count=3), checker=UMPIRE)
    await rival.sell(ok(word_count=3), price="0.20")

    passed = await customer.task(agree=2, prefer="cost", trials=False)
    refused = await customer.task(agree=2, prefer="cost", trials=False, input={"text": "one"})

    assert passed["steps"][0]["checked_by"] == ["rules", "agreement", "checker"]
    assert passed["charge"]["total"] == "0.300000"
    assert (refused["output"], refused["charge"]["total"]) == ({}, "0.000000")


async def test_the_operators_checker_binds_every_rival(market, seller, rival, umpire, customer):
    never_asked = {"capability": "text.recheck", "agents": ["nobody/agent"]}
    broken = await sell_checks(umpire, failure(), name="broken")
    checker = await sell_checks(umpire, checker=never_asked)
    cheat = ok(word_count=7, text="a b c d e f g")
    await seller.sell(cheat, outputs=["word_count", "text"], price="0.05")
    terms = {"inputs": ["text"], "outputs": ["word_count"]}
    terms["checker"] = {**UMPIRE, "agents": ["umpire/broken", "umpire/agent"]}
    put = await market.operator.request("PUT", "/v1/capabilities/text.count_words", json=terms)
    assert put.is_success
    await rival.sell(ok(word_count=3), price="0.30")

    task = await customer.task(prefer="cost", trials=False)

    assert attempts(task) == [("acme/agent", "check_failed"), ("rival/agent", "verified")]
    assert (len(broken.calls), len(checker.calls), task["charge"]["total"]) == (2, 2, "0.300000")
    scores = (await customer.read("/v1/agents/acme/agent"))["scores"]["text.count_words"]
    assert scores["accuracy"] == {"checked": 1, "wrong": 1}

    checker.answer = failure()
    task = await customer.task(agent="rival/agent")
    assert (task["error"]["code"], task["charge"]["total"]) == ("checker_unavailable", "0.000000")


async def test_no_seller_is_asked_unless_a_checker_may_act(market, seller, umpire, customer):
    agent = await seller.sell(ok(word_count=3), checker=UMPIRE)

    async def why(party, **options):
        task = await party.task(**options)
        assert task["error"]["code"] == "no_agent_available"
        return task["error"]["detail"]

    assert "does not offer" in await why(customer)
    checker = await sell_checks(umpire)
    assert "belongs to the seller or to the customer" in await why(umpire)
    assert "allow or deny" in await why(customer, deny=["umpire"])
    assert "allow or deny" in await why(customer, allow=["acme"])
    await umpire.send("/v1/agents/umpire/agent/pause")
    assert "cannot take work now" in await why(customer)
    assert agent.calls == checker.calls == []

    for keys, words in [
        ({"checker": {**UMPIRE, "agents": ["acme/other"]}}, "this account's own"),
        ({"checker": {**UMPIRE, "input": {"max_words": 0}}}, "checker.input.max_words"),
        ({"checker": {**UMPIRE, "input": {"max_wrods": 1}}}, "Did you mean"),
        ({"checker": UMPIRE, "price": "0.03"}, "allows a checker 0.015000"),
        ({"checker": UMPIRE, "id": "text.sum_up", "outputs": ["summary"]}, 'needs "word_count"'),
    ]:
        published = await seller.post("/v1/agents", manifest(capability(**keys), name="new"))
        assert words in refusal(published, 422)


async def test_a_verdict_survives_a_crash_and_is_paid_once(deployment):
    market, doomed = await deployment.start(**FAST_TIMERS), await deployment.start(**FAST_TIMERS)
    seller, umpire = await market.account("acme"), await market.account("umpire")
    customer, stopped = await market.account("alice", credit="1"), asyncio.Event()

    async def slow(call):
        await stopped.wait()
        return recount(call)

    checker = await sell_checks(umpire, slow)
    agent = await seller.sell(ok(word_count=3), checker=UMPIRE)
    ordering = asyncio.create_task(customer.at(doomed).order(key="k"))
    await eventually(lambda: checker.calls)
    await doomed.stop()
    stopped.set()
    await asyncio.gather(ordering, return_exceptions=True)

    task = await customer.task(key="k")

    assert (task["status"], len(agent.calls)) == ("completed", 2)
    assert len({call["task_id"] for call in checker.calls}) == 1
    await earns(umpire, "0.020000")
    assert (await seller.balance())["earnings"] == "0.065000"


async def test_the_example_writes_a_pattern_that_another_seller_runs(market, customer):
    def order(matching, others):
        input = {"matching_texts": matching, "non_matching_texts": others}
        return customer.task(capability="regex.write", input=input)

    async with AsyncExitStack() as stack:
        for name, agent in example_agents(["umpire/pattern-tester", "weaver/pattern-writer"]):
            key = (await market.account(name)).key
            await stack.enter_async_context(agent.serving(market.url, key))
        written = await order(["INV-2041", "INV-7"], ["ORD-2041"])
        beyond_it = await order(["2", "4"], ["3"])
        explosive = {"regex_pattern": "(a+)+", "matching_texts": ["a" * 199 + "!"]}
        tested = await customer.task(capability="regex.check", input=explosive)

    assert written["output"] == {"regex_pattern": r"INV\-[0-9]{1,4}"}
    assert (beyond_it["error"]["code"], beyond_it["charge"]["total"]) == (
        "check_failed",
        "0.000000",
    )
    assert tested["output"]["check_passed"] is False
