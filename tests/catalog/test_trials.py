"""A manifest's examples, run as a free trial."""

import asyncio
from collections import Counter

import pytest

from tests.harness import capability, eventually, failure, manifest, ok
from tests.harness.clocks import SkippingClock
from tests.harness.instances import raw_instance
from tests.harness.refusals import refusal
from tests.harness.webhooks import listen

TRIAL = "/v1/agents/acme/agent/trial"


def example(text="one two", **expected):
    return {"input": {"text": text}, **expected}


async def test_examples_must_fit_the_dictionary_and_the_capability(seller):
    for examples, words in [
        ([example(7)], "capabilities[0].examples[0].input.text"),
        ([{"input": {}}], 'needs "text"'),
        ([{"input": {"txet": "a"}}], 'Did you mean "text"?'),
        ([{"input": {"text": "a", "language": "en"}}], 'does not take "language"'),
        ([example(output={"word_count": -1})], "output.word_count"),
        ([example(output={"summary": "A."})], 'does not give "summary"'),
        ([example(checks={"unheard_of": {"min": 1}})], 'does not give "unheard_of"'),
        ([example()] * 11, "10"),
    ]:
        response = await seller.post("/v1/agents", manifest(capability(examples=examples)))
        assert words in refusal(response, 422)
    await seller.send("/v1/agents", manifest())
    assert "no examples" in refusal(await seller.post(TRIAL), 400)
    refusal(await seller.post(TRIAL, {"capability": "text.other"}), 404)


@pytest.mark.usefixtures("no_automatic_examples")
async def test_a_trial_verifies_and_moves_no_money_and_no_profile(market, seller, rival):
    answers = {"good": ok(n=2), "negative": ok(n=-1), "broken": failure(), "garbled": b"<html>"}
    expected = [
        (example("good", output={"num_words": 2}, checks={"num_words": {"min": 1}}), None),
        (example("good", output={"word_count": 3}), '"word_count" is 2, not 3.'),
        (example("good", checks={"word_count": {"max": 1}}), "at most 1"),
        (example("negative"), "does not fit its schema"),
        (example("broken"), "It broke."),
        (example("garbled"), "not a well-formed result"),
    ]
    await seller.sell(
        lambda call: answers[call["input"]["body"]],
        mapping={"text": "body", "word_count": "n"},
        examples=[each for each, _ in expected],
    )
    before = (await rival.read("/v1/agents/acme/agent"))["scores"], await seller.balance()

    for party in (seller, market.operator):
        trial = await party.send(TRIAL)
        passed, *failed = trial["results"]
        assert (passed["status"], passed["output"]) == ("passed", {"word_count": 2})
        assert not trial["passed"]
        for result, (_, words) in zip(failed, expected[1:], strict=True):
            assert (result["status"], words in result["detail"]) == ("failed", True)

    refusal(await rival.post(TRIAL), 404)
    assert ((await rival.read("/v1/agents/acme/agent"))["scores"], await seller.balance()) == before
    assert {each["charged"] for each in (await seller.read("/v1/attempts"))["items"]} == {
        "0.000000"
    }


async def test_effects_are_caused_only_when_the_owner_asks(market, seller):
    agent = await seller.sell(ok(word_count=2), effects=["sent"], examples=[example()])

    trial = await seller.send(TRIAL)

    assert (trial["passed"], trial["results"][0]["status"]) == (False, "skipped")
    refusal(await market.operator.post(TRIAL, {"with_effects": True}), 403)
    assert agent.calls == []
    assert (await seller.send(TRIAL, {"with_effects": True}))["passed"]


@pytest.mark.usefixtures("no_automatic_examples")
async def test_a_trial_is_bounded(monkeypatch, seller):
    monkeypatch.setattr("piecework_schemas.limits.TRIAL_SECONDS", 0.2)
    keys = {"examples": [example()] * 10, "timeout_seconds": 3600}
    more = [capability(f"text.job_{number}", **keys) for number in range(5)]
    agent = await seller.sell(lambda _: asyncio.Event().wait(), *more, **keys)

    assert "Name a capability" in refusal(await seller.post(TRIAL), 413)
    trial = await seller.send(TRIAL, {"capability": "text.job_0"})

    assert ["ran out" in result["detail"] for result in trial["results"]] == [True] * 10
    assert len(agent.calls) <= 5


@pytest.mark.usefixtures("no_automatic_examples")
async def test_a_trial_reaches_an_agent_over_nats(seller):
    await seller.send("/v1/agents", manifest(capability(examples=[example()])))
    assert "is running" in (await seller.send(TRIAL))["results"][0]["detail"]

    async with raw_instance(seller, examples=[example()]) as instance:
        trial = asyncio.create_task(seller.send(TRIAL))
        assignment, subject = await instance.take()
        await instance.send(subject, ok(word_count=2))

        assert (await trial)["passed"]
        [acknowledgement] = await eventually(lambda: instance.control)
        assert acknowledgement["attempts"] == [assignment["attempt_id"]]


async def test_examples_run_once_a_day_and_a_failure_is_marked_told_and_cleared(deployment):
    clock = SkippingClock()
    market, _ = await deployment.start(clock=clock), await deployment.start(clock=clock)
    seller, rival = await market.account("acme"), await market.account("rival")
    customer, listener = await market.account("alice", credit="5"), await listen(seller)
    sending = capability("text.send", effects=["sent"], examples=[example("never")])
    examples = [example(output={"word_count": 2})]
    agent = await seller.sell(ok(word_count=2), sending, price="0.01", examples=examples)
    await rival.sell(ok(word_count=2), price="0.50")

    async def listing_once(status):
        async def shown():
            listing = await customer.read("/v1/agents/acme/agent")
            return listing.get("examples") == {"text.count_words": status} and listing

        return await eventually(shown)

    async def chosen():
        return (await customer.task(prefer="cost", trials=False))["steps"][0]["agent"]

    await listing_once("passed")
    assert await chosen() == "acme/agent"
    agent.answer = ok(word_count=7)
    clock.seconds += 25 * 3600

    assert "example_failures" not in await listing_once("failed")
    cause = 'examples[0]: "word_count" is 7, not 2.'
    own = await seller.read("/v1/agents/acme/agent")
    assert own["example_failures"] == {"text.count_words": cause}
    assert "Fails its examples" in (await market.stranger.get("/agents/acme/agent")).text
    assert await chosen() == "rival/agent"

    agent.answer = ok(word_count=2)
    assert (await seller.send(TRIAL))["passed"]
    assert await chosen() == "acme/agent"
    await eventually(lambda: len(listener.endpoint.calls) == 2)
    told = sorted((each["type"], each["data"]["cause"]) for each in listener.endpoint.calls)
    assert told == [("listing.examples_failed", cause), ("listing.examples_passed", None)]
    texts = Counter(call["input"]["text"] for call in agent.calls)
    assert texts == {"one two": 3, "one two three": 2}
