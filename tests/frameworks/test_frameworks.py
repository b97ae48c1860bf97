"""The frameworks that install beside the server. `make frameworks` runs the one that does not."""

import asyncio
from functools import partial

import pytest

from tests.frameworks.forecaster import ANSWER, FORECAST
from tests.frameworks.journeys import (
    failure,
    remembers_a_conversation,
    selling,
    sells_well,
    tokens,
    used,
)


@pytest.fixture
def shop_of(tmp_path, seller, customer):
    return partial(selling, folder=tmp_path, seller=seller, customer=customer)


async def test_an_openai_agent_is_sold(shop_of):
    async with shop_of("openai_seller.py") as shop:
        await sells_well(shop)
        await remembers_a_conversation(shop)

        task = await shop.ask("desk", "Warm?")
        assert (used(task), task["output"]) == ((1, tokens(3)), {"reply": ANSWER})


async def test_a_pydantic_ai_agent_is_sold(shop_of):
    async with shop_of("pydantic_seller.py") as shop:
        await sells_well(shop)
        await remembers_a_conversation(shop)

        task = await shop.ask("forecast", input={"town": "Oslo", "days_ahead": 3})
        assert (used(task), task["output"]) == ((0, {"tokens": 170}), FORECAST)
        assert shop.model.asked("Oslo in 3 days")


async def test_a_langgraph_graph_is_sold(shop_of):
    async with shop_of("langgraph_seller.py") as shop:
        await sells_well(shop)
        await remembers_a_conversation(shop)

        task, live = await shop.follow("trip", input={"town": "Oslo", "nights": 3})
        assert (used(task), task["output"]) == ((0, tokens(2)), {"advice": ANSWER, "socks": 6})
        assert live == [("delta", ANSWER)]
        for wrong in ({"nights": "many"}, {"nights": 3, "draft": "Mine."}):
            order = {"capability": "acme.trip", "input": {"town": "Oslo"} | wrong}
            assert (await shop.customer.order(**order)).status_code == 422

        task = await shop.ask("desk", input={"message": "Warm?", "tier": "gold"})
        assert task["output"] == {"reply": ANSWER, "sources": [{"sky": "gold", "degrees": 1}]}

        task = await shop.ask("loud", "Warm?")
        assert (used(task), task["output"]) == ((0, tokens(1)), {"reply": ANSWER.upper()})


async def test_a_fastmcp_server_is_sold(shop_of):
    async with shop_of("mcp_seller.py") as shop:
        task = await shop.ask("weather.get_weather", input={"city": "Oslo"})
        assert (used(task), task["output"]) == ((1, {}), {"result": "It is sunny in Oslo."})

        place = {"town": "Oslo", "height": "high"}
        inputs = [{"place": place, "days_ahead": days} for days in range(5)]
        calls = await asyncio.gather(*(shop.follow("more.forecast", input=each) for each in inputs))
        for days, (task, live) in enumerate(calls):
            assert task["output"] == {"sky": "high cloud over Oslo", "degrees": 20 + days}
            assert live == [("progress", "Calling Forecast"), ("progress", "Reading the charts")]
        wrong = {"capability": "acme.more.forecast", "input": {"place": place | {"height": "top"}}}
        assert (await shop.customer.order(**wrong)).status_code == 422

        task = await shop.ask("more.forecast", input={"place": {"town": "Atlantis"}})
        assert "There is no such town." in failure(task)
        task = await shop.ask("more.forecast", input={"place": {"town": "broken"}})
        assert "sk-9" not in failure(task) + str(task)
        assert "ValueError: The key sk-9 has expired." in await shop.log(task)

        listing = await shop.customer.read("/v1/agents/acme/weather")
        effects = {each["id"]: each["effects"] for each in listing["capabilities"]}
        assert effects == {
            "acme.weather.get_weather": [],
            "acme.more.forecast": ["acme.more.forecast:ran"],
        }
