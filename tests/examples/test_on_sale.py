"""The examples, published and paid on a real marketplace."""

from contextlib import AsyncExitStack

from piecework import AsyncClient
from piecework.examples import example_agents, sample_page


async def test_each_reader_earns_its_fee_for_the_sample_page(market, customer):
    fees = {}
    async with AsyncExitStack() as stack, AsyncClient(market.url, customer.key) as client:
        for seller, agent in example_agents():
            key = (await market.account(seller)).key
            await stack.enter_async_context(agent.serving(market.url, key))
            page = {"page_html": sample_page()}
            task = await client.call("page.extract", page, agent=f"{seller}/{agent.name}")
            assert task.output["page_title"] == "Tide mill grinds again after ninety years"
            fees[task.steps[0].agent] = str(task.steps[0].charge.base)
    assert fees == {"swift/quick-reader": "0.002000", "scholar/careful-reader": "0.010000"}
