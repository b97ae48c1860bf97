"""Agents that hire agents, on a real marketplace."""

import asyncio

import pytest

from piecework import Agent, Context, PieceworkError, TaskRequest
from tests.harness import FAST_TIMERS, eventually

TEXT = {"text": "one two three"}
METERED = {"base": "0.10", "included_tool_calls": 0, "per_tool_call": "0.01"}


def boss(developer, handler, **terms):
    agent = Agent("boss", version="1.0.0", description="Has others work.")
    terms = {"outputs": ["summary"], "description": "Delegates.", "price": METERED} | terms
    agent.capability("text.delegate", **terms)(handler)
    return agent.serving(developer.market.url, developer.key)


def counter(seller, price="0.02", held=None):
    agent = Agent("counter", version="1.0.0", description="Counts words.")

    @agent.capability("text.count_words", outputs=["word_count"], price=price, timeout_seconds=60)
    async def count(text: str):
        """Counts."""
        if held:
            await held()
        return {"word_count": len(text.split())}

    return agent.serving(seller.market.url, seller.key)


async def hires_until_refused(text: str, context: Context):
    context.count_tool_call()
    hired = 0
    try:
        while True:
            await context.call("text.count_words", {"text": text})
            hired += 1
    except PieceworkError as error:
        return {"summary": f"{hired} {type(error).__name__}"}


@pytest.fixture
async def developer(market):
    return await market.account("dev", credit="1.00")


async def test_hires_are_paid_by_the_developer_counted_once_and_traced(
    market, developer, seller, customer
):
    async def delegate(text: str, context: Context):
        context.count_tool_call()
        tasks = await asyncio.gather(
            context.call("text.count_words", {"text": text}),
            context.run(
                TaskRequest(input={"text": "a trade secret of mine"}, want=("word_count",))
            ),
        )
        assert {task.trace_id for task in tasks} == {context.trace_id}
        return {"summary": f"{[task.output['word_count'] for task in tasks]} {context.tool_calls}"}

    async with counter(seller), boss(developer, delegate):
        task = await customer.task(capability="text.delegate")
    assert task["output"] == {"summary": "[3, 5] 3"}
    assert (task["steps"][0]["tool_calls"], task["charge"]["total"]) == (3, "0.130000")
    assert (await customer.balance())["available"] == "0.870000"
    assert (await developer.balance())["available"] == "0.960000"
    assert (await seller.balance())["earnings"] == "0.034000"

    async def seen_by(party):
        trace = await party.read(f"/v1/traces/{task['trace_id']}")
        return [(attempt["agent"], attempt["hired_by"]) for attempt in trace["attempts"]]

    own, hired = [("dev/boss", None)], [("acme/counter", task["steps"][0]["attempts"][0]["id"])] * 2
    assert await seen_by(customer) == own
    assert await seen_by(seller) == hired
    assert await seen_by(developer) == await seen_by(market.operator) == own + hired


async def test_an_agent_that_hires_itself_is_stopped_by_depth(developer, customer):
    async def recurse(text: str, context: Context):
        try:
            task = await context.call("text.delegate", {"text": text})
        except PieceworkError as error:
            return {"summary": error.code}
        return {"summary": f"hired {task.output['summary']}"}

    async with boss(developer, recurse, price="0.01"):
        task = await customer.task(capability="text.delegate")
    assert task["output"] == {"summary": "hired hired hired forbidden"}
    assert (await developer.balance())["available"] == "0.970000"


@pytest.mark.parametrize(
    ("terms", "summary", "left"),
    [
        ({"price": "0.05"}, "2 PriceAboveCap", "0.960000"),
        ({"price": "0.05", "hire_budget": "0.07"}, "3 PriceAboveCap", "0.940000"),
        ({"price": "0.50", "max_tool_calls": 3}, "2 TooLarge", "0.960000"),
    ],
    ids=["ceiling", "budget", "tool calls"],
)
async def test_hires_are_bounded(developer, seller, customer, terms, summary, left):
    async with counter(seller), boss(developer, hires_until_refused, **terms):
        task = await customer.task(capability="text.delegate")
    assert task["output"] == {"summary": summary}
    assert (await developer.balance())["available"] == left


async def test_a_plain_def_hires_and_its_refusals_stay_from_the_customer(rival, seller, customer):
    refusals = []

    def delegate(text: str, context: Context):
        for input in ({"text": object()}, {"text": "x" * 6_000_000}, {"text": 1}):
            try:
                context.wait(context.call("text.count_words", input))
            except PieceworkError as error:
                refusals.append(error.code)
        context.wait(context.call("text.count_words", {"text": text}))

    async with counter(seller), boss(rival, delegate):
        task = await customer.task(capability="text.delegate")
    assert refusals == ["invalid_request", "too_large", "invalid_input"]
    assert (task["status"], task["charge"]["total"]) == ("failed", "0.000000")
    assert "Its seller's log has the cause" in task["error"]["detail"]


async def test_a_hire_outlasts_a_restart_of_the_server_and_is_paid_once(deployment):
    market = await deployment.start(**FAST_TIMERS)
    developer, customer = [await market.account(name, credit="1") for name in ("dev", "alice")]
    seller, begun, release = await market.account("acme"), asyncio.Event(), asyncio.Event()

    async def held():
        begun.set()
        await release.wait()

    async def delegate(text: str, context: Context):
        task = await context.call("text.count_words", {"text": text})
        return {"summary": str(task.output["word_count"])}

    async with counter(seller, held=held), boss(developer, delegate, timeout_seconds=60):
        task = await customer.task(capability="text.delegate", wait=0)
        await eventually(begun.is_set)
        await market.stop()
        market = await deployment.start(port=market.http.base_url.port, **FAST_TIMERS)
        release.set()
        task = await customer.at(market).wait_for(task)
    assert (task["output"], task["steps"][0]["tool_calls"]) == ({"summary": "3"}, 1)
    assert (await developer.at(market).balance())["available"] == "0.980000"
