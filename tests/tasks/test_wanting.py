"""Workflows derived from the wanted fields, and quotes."""

import asyncio

import pytest

from piecework import Agent, Context, TaskRequest
from tests.harness import eventually, failure, manifest, ok, problem, statuses
from tests.harness.clocks import SkippingClock
from tests.harness.markets import capability

WANT = {"input": {"page_html": "<p>Hi</p>"}, "want": ["summary"], "prefer": "cost", "trials": False}
READING = {"id": "page.extract", "inputs": ["page_html"], "outputs": ["page_text"]}
WRITING = {"id": "page.summarise", "inputs": ["page_text"], "outputs": ["summary"]}
SKIMMING = {"id": "page.skim", "inputs": ["page_html"], "outputs": ["summary"]}


@pytest.fixture
async def writer(seller, rival):
    await seller.sell(ok(page_text="Hi"), name="reader", price="0.01", **READING)
    return await rival.sell(ok(summary="Written."), name="writer", price="0.02", **WRITING)


async def test_the_cheapest_whole_workflow_is_chosen(writer, seller, customer):
    await seller.sell(ok(summary="Skimmed."), name="skimmer", price="0.20", **SKIMMING)
    task = await customer.task(**WANT)
    assert [step["agent"] for step in task["steps"]] == ["acme/reader", "rival/writer"]
    assert (task["output"]["summary"], task["charge"]["total"]) == ("Written.", "0.030000")


async def test_with_no_workflow_the_answer_says_what_is_missing(writer, seller, customer):
    for change, code, words in [
        ({"want": ["word_count"]}, "no_plan", "word_count"),
        ({"input": {}}, "no_plan", "page_"),
        ({"want": ["sumary"]}, "no_plan", 'Did you mean "summary"'),
        ({"want": ["page_html"]}, "invalid_input", "already"),
        ({"max_price": "0.029"}, "price_above_cap", "0.030000"),
    ]:
        response = await customer.order(**WANT | change)
        assert problem(response) == (422, code), words
        assert words in response.json()["detail"]
    await seller.send("/v1/agents", manifest(capability(inputs=["summary"])))
    assert problem(await customer.order(**WANT | {"want": ["word_count"]})) == (
        503,
        "no_agent_available",
    )


async def test_another_route_is_taken_within_the_cap(writer, seller, customer):
    writer.answer = failure()
    skimmer = await seller.sell(ok(summary="Skimmed."), name="skimmer", price="0.20", **SKIMMING)

    for cap in ({}, {"max_price": "0.20"}):
        task = await customer.task(**WANT, **cap)
        assert (task["status"], task["output"], skimmer.calls) == (
            "partial",
            {"page_text": "Hi"},
            [],
        )

    bob = await customer.market.account("bob", credit="1")
    task = await bob.task(**WANT, max_price="0.21")
    assert statuses(task) == {
        "page-extract": "completed",
        "page-summarise": "failed",
        "page-skim": "completed",
    }
    assert (task["status"], task["error"], task["output"]["summary"]) == (
        "completed",
        None,
        "Skimmed.",
    )
    assert (task["ceiling"], task["charge"]["total"]) == ("0.210000", "0.210000")


async def test_another_route_starts_from_what_has_been_paid_for(writer, seller, customer):
    writer.answer = failure()
    other = await seller.sell(
        ok(summary="Digest."), name="digest", price="0.05", **WRITING | {"id": "page.digest"}
    )
    task = await customer.task(**WANT, max_price="1")
    assert (task["status"], task["charge"]["total"]) == ("completed", "0.060000")
    assert other.calls[0]["input"] == {"page_text": "Hi"}


async def test_no_other_route_repeats_an_effect(seller, rival, customer):
    await seller.sell(failure(), price="0.01", effects=["sent"], **SKIMMING)
    other = await rival.sell(
        ok(summary="Sent."), price="0.2", effects=["sent"], **SKIMMING | {"id": "page.mail"}
    )
    assert (await customer.task(**WANT, max_price="1"))["status"] == "failed"
    assert other.calls == []


async def test_no_other_route_has_an_effect_that_the_first_lacked(seller, rival, customer):
    await seller.sell(failure(), price="0.01", **SKIMMING)
    other = await rival.sell(
        ok(summary="Sent."), effects=["sent"], **SKIMMING | {"id": "page.mail"}
    )
    assert (await customer.task(**WANT, max_price="1"))["status"] == "failed"
    assert other.calls == []


async def test_a_named_capability_is_never_swapped_for_another(seller, rival, customer):
    await seller.sell(failure())
    other = await rival.sell(ok(word_count=3), id="text.guess_words")
    assert (await customer.task(max_price="1"))["status"] == "failed"
    assert other.calls == []


async def test_the_planner_learns_to_avoid_a_pairing_for_that_customer_alone(
    market, seller, rival, customer
):
    await seller.sell(ok(page_text="garbled"), name="cheap", price="0.010", **READING)
    await seller.sell(
        ok(page_text="clean"), name="sound", price="0.015", **READING | {"id": "page.read"}
    )

    def write(call):
        return (
            failure("invalid_input")
            if call["input"]["page_text"] == "garbled"
            else ok(summary="Fine.")
        )

    await rival.sell(write, price="0.02", **WRITING)
    outcomes = [(await customer.task(**WANT))["status"] for _ in range(5)]

    assert (outcomes[0], outcomes[-2:]) == ("partial", ["completed", "completed"])
    bob = await market.account("bob")
    assert (await bob.send("/v1/quotes", WANT))["steps"][0]["agent"] == "acme/cheap"


async def test_a_quote_is_free_and_is_accepted_once(writer, seller, customer):
    await seller.sell(ok(summary="Dear."), name="dear", price="0.50", **WRITING)
    quote = await customer.send("/v1/quotes", WANT)

    assert (quote["expected"], quote["ceiling"]) == ("0.030000", "0.510000")
    assert quote["expected_seconds"] == pytest.approx(
        sum(s["expected_seconds"] for s in quote["steps"])
    )
    second = quote["steps"][1]
    assert (second["agent"], second["fallbacks"]) == ("rival/writer", ["acme/dear"])
    assert [verdict["agent"] for verdict in second["considered"]] == ["rival/writer", "acme/dear"]
    assert (writer.calls, (await customer.balance())["available"]) == ([], "1.000000")
    assert problem(await seller.order(quote=quote["id"])) == (404, "not_found")

    task = await customer.task(quote=quote["id"], key="k")
    assert (task["status"], task["charge"]["total"]) == ("completed", "0.030000")
    assert problem(await customer.order(quote=quote["id"])) == (409, "quote_stale")
    assert await customer.task(quote=quote["id"], key="k") == task


async def test_a_quote_expects_what_has_really_been_billed(market, seller, customer):
    await seller.sell(
        ok(tool_calls=30, word_count=3), price={"base": "0.01", "per_tool_call": "0.001"}
    )
    request = {"capability": "text.count_words", "input": {"text": "a"}}
    for _ in range(10):
        await customer.task(**request)
    quote = await customer.send("/v1/quotes", request)
    assert float(quote["expected"]) == pytest.approx(0.03, abs=0.004)
    assert quote["ceiling"] == "0.050000"


async def test_any_change_makes_a_quote_stale(writer, rival, customer):
    quote = await customer.send("/v1/quotes", WANT)
    await rival.send("/v1/agents/rival/writer/pause")
    assert problem(await customer.order(quote=quote["id"])) == (409, "quote_stale")
    await rival.send("/v1/agents/rival/writer/resume")
    await rival.sell(ok(summary="New."), name="writer", version="2", price="0.01", **WRITING)
    assert problem(await customer.order(quote=quote["id"])) == (409, "quote_stale")


async def test_a_quote_expires(deployment):
    market = await deployment.start(clock := SkippingClock())
    seller, customer = await market.account("acme"), await market.account("alice", "1.00")
    await seller.sell(ok(summary="Skimmed."), **SKIMMING)
    quote = await customer.send("/v1/quotes", WANT)
    clock.seconds += 601
    assert problem(await customer.order(quote=quote["id"])) == (409, "quote_expired")


async def test_a_suspension_makes_a_quote_stale(market, writer, customer):
    quote = await customer.send("/v1/quotes", WANT)
    await market.operator.send("/v1/agents/rival/writer/suspend", {"reason": "Fraud."})
    assert problem(await customer.order(quote=quote["id"])) == (409, "quote_stale")


async def test_open_quotes_are_bounded(writer, customer, monkeypatch):
    monkeypatch.setattr("piecework_schemas.limits.QUOTED_BYTES_PER_ACCOUNT", 100)
    quote = await customer.send("/v1/quotes", WANT)
    assert problem(await customer.post("/v1/quotes", WANT)) == (429, "rate_limited")
    await customer.task(quote=quote["id"])
    assert (await customer.post("/v1/quotes", WANT)).status_code == 201


async def test_hires_that_are_replanned_keep_to_the_budget(market, seller, customer):
    developer = await market.account("dev", "1.00")

    async def late_failure(_):
        await eventually(lambda: counter.calls)
        return failure()

    await seller.sell(ok(page_text="Hi"), name="reader", price="0.01", **READING)
    await seller.sell(late_failure, name="writer", price="0.02", **WRITING)
    await seller.sell(ok(summary="Skimmed."), name="skimmer", price="0.20", **SKIMMING)
    counter = await seller.sell(ok(word_count=3), price="0.20")
    agent = Agent("boss", version="1.0.0", description="Hires.")

    @agent.capability("text.work", outputs=["message"], price="0.01", hire_budget="0.25")
    async def work(text: str, context: Context):
        """Hires twice at once."""
        await asyncio.gather(
            context.run(
                TaskRequest(
                    want=("summary",), input={"page_html": "<p>Hi"}, prefer="cost", trials=False
                )
            ),
            context.call("text.count_words", {"text": text}),
        )
        return {"message": "Done."}

    async with agent.serving(market.url, developer.key):
        await customer.task(capability="text.work")
    assert float((await developer.balance())["available"]) >= 0.75


FORTUNE = {"id": "fun.fortune", "inputs": [], "outputs": ["text"], "price": "0.001"}
SUMMING = {"id": "text.summarise", "inputs": ["text"], "outputs": ["summary"], "price": "0.001"}


@pytest.mark.parametrize(
    ("stray", "more"),
    [
        (FORTUNE, {}),
        (FORTUNE | {"outputs": ["summary"]}, {}),
        (FORTUNE | {"outputs": ["page_text"]}, {}),
        (FORTUNE | {"optional_inputs": ["language"]}, {"language": "en"}),
        (FORTUNE | {"inputs": ["language"], "outputs": ["summary"]}, {"language": "en"}),
        (FORTUNE | {"inputs": ["company_name"]}, {"company_name": "Acme"}),
    ],
)
async def test_what_is_wanted_is_derived_from_the_input(seller, rival, customer, stray, more):
    cookie = await seller.sell(ok(text="Luck.", summary="Luck.", page_text="Luck."), **stray)
    await rival.sell(ok(summary="Luck."), name="summer", **SUMMING)
    await rival.sell(ok(summary="Written."), name="writer", price="0.02", **WRITING)
    request = WANT | {"input": WANT["input"] | more}
    goal = {"goal": "Summarise it", "max_price": "1", "input": request["input"]}

    assert problem(await customer.order(**request)) == (422, "no_plan")
    assert problem(await customer.post("/v1/quotes", request)) == (422, "no_plan")
    assert problem(await customer.order(**goal)) == (422, "no_plan")

    reader = await seller.sell(ok(page_text="Hi"), name="reader", price="0.10", **READING)
    assert (await customer.task(**request))["output"]["summary"] == "Written."
    reader.answer = failure()
    assert (await customer.task(**request, max_price="0.5"))["status"] == "failed"
    assert cookie.calls == []


async def test_a_step_with_no_input_may_still_help(seller, customer):
    await seller.sell(ok(text="Luck."), name="cookie", **FORTUNE)
    await seller.sell(ok(max_words=5), id="style.length", inputs=[], outputs=["max_words"])
    await seller.sell(ok(text="Hi"), name="strip", **READING | {"outputs": ["text"]})
    await seller.sell(ok(summary="Hi."), name="sum", **SUMMING | {"inputs": ["text", "max_words"]})

    task = await customer.task(**WANT)
    assert task["output"] == {"text": "Hi", "max_words": 5, "summary": "Hi."}
    assert (await customer.task(want=["text"], input={}))["output"] == {"text": "Luck."}
    assert "acme/cookie" in (await customer.order(**WANT | {"input": {}})).json()["detail"]


async def test_an_imported_tools_text_is_not_chained_on_its_name(seller, rival, customer):
    runtime = {
        "kind": "mcp",
        "url": "http://127.0.0.1:9/mcp",
        "tools": {"acme.lint": "lint"},
    }
    lint = capability("acme.lint", inputs=["page_html"], outputs=["text"])
    await seller.send("/v1/agents", manifest(lint, runtime=runtime))
    await rival.sell(ok(summary="No errors."), **SUMMING)

    for want in (["summary"], ["text", "summary"]):
        answer = await customer.post("/v1/quotes", WANT | {"want": want})
        assert problem(answer) == (422, "no_plan")
        assert "acme/agent gives could be about anything" in answer.json()["detail"]
    await customer.send("/v1/quotes", WANT | {"want": ["text"]})
    steps = [{"capability": "acme.lint"}, {"capability": "text.summarise"}]
    await customer.send("/v1/quotes", {"workflow": steps, "input": WANT["input"]})
