"""Capabilities as the tools of a customer's own agent, in the real frameworks."""

import asyncio
import json

import pytest

from piecework import AsyncClient, Client, InvalidRequest, NotFound
from tests.frameworks.forecaster import forecaster
from tests.harness import capability, failure
from tests.harness.gateways import ask_for_a_limit, count_words, spent
from tests.manual.examples import ROOT, examples


def what_the_model_saw(model):
    """The tool that it was offered, and what it was told once it had called it."""
    [tool], told = model.requests[-1].body["tools"], model.requests[-1].items[-1]
    return tool.get("function", tool), told.get("output") or told["content"]


def run_program(text):
    """`Runner.run_sync` leaves its thread's event loop open."""
    with asyncio.Runner():
        exec(text, {})


async def test_each_framework_calls_a_capability(seller, customer, monkeypatch):
    import agents
    import langchain.agents
    import langchain_openai
    import pydantic_ai

    await seller.sell(count_words)
    [example] = [text for kind, text in examples(ROOT / "docs/clients.md") if kind == "python"]
    login = {"PIECEWORK_URL": customer.market.url, "PIECEWORK_API_KEY": customer.key}

    async with forecaster() as model, AsyncClient(*login.values()) as client:
        for name, value in {**login, "OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "x"}.items():
            monkeypatch.setenv(name, value)
        agents.set_tracing_disabled(True)
        toolkit = await client.tools("text.count_words", budget="1")
        typed = pydantic_ai.Agent("openai-chat:scripted", tools=toolkit.for_pydantic_ai())
        chat = langchain_openai.ChatOpenAI(model="scripted")
        graph = langchain.agents.create_agent(chat, toolkit.for_langchain())
        for run in (
            lambda: asyncio.to_thread(run_program, example),
            lambda: typed.run("Count."),
            lambda: graph.ainvoke({"messages": ["Count."]}),
        ):
            model.requests.clear()
            await run()
            tool, told = what_the_model_saw(model)
            assert (tool["name"], json.loads(told)) == ("text_count_words", {"word_count": 1})
            assert "One call costs at most 0.100000" in tool["description"]
            assert tool["parameters"]["required"] == ["text"]
            assert tool["parameters"]["properties"]["text"]["type"] == "string"

    assert (str(toolkit.spent), len(toolkit.tasks), await spent(customer)) == ("0.200000", 2, 0.30)


async def test_calls_side_by_side_stop_at_the_budget(seller, customer):
    await seller.sell(count_words)

    with Client(customer.market.url, customer.key) as client:
        toolkit = await asyncio.to_thread(client.tools, ["text.count_words"], budget="0.25")
        [tool] = toolkit.for_langchain()
        told = await asyncio.gather(*(tool.ainvoke({"text": "one two"}) for _ in range(5)))

    assert told.count('{"word_count":2}') == 2
    assert sum("(budget_exceeded): Only 0.050000 is left" in each for each in told) == 3
    assert (str(toolkit.spent), await spent(customer)) == ("0.200000", 0.20)


async def test_the_model_reads_its_errors_and_the_program_gets_its_own(seller, customer):
    endpoint = await seller.sell(count_words, capability("text.cut", inputs=["text", "max_words"]))

    async with AsyncClient(customer.market.url, customer.key) as client:
        with pytest.raises(NotFound, match="offers no capability"):
            await client.tools("text.gone", budget="1")
        with pytest.raises(InvalidRequest, match="maxPrice"):
            await client.tools("text.cut", budget="1", maxPrice="0.01")
        [tool] = toolkit = await client.tools("text.cut", budget="1", agent="acme/agent")
        arguments = {"text": "one", "max_words": "2"}
        assert await tool.acall(arguments) == '{"word_count":1}'
        assert "max_words" in await tool.acall({"text": "one"})
        endpoint.answer = failure()
        assert (await tool.acall(arguments)).startswith("Error (agent_failed)")
        endpoint.answer = ask_for_a_limit
        assert (await tool.acall(arguments)).endswith("It asks: How many?")

    assert endpoint.calls[0]["input"] == {"text": "one", "max_words": 2}
    assert float(str(toolkit.spent)) == await spent(customer)
