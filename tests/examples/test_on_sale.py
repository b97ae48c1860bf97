"""The examples, published and paid on a real marketplace."""

import subprocess
import sys
from contextlib import AsyncExitStack

from piecework import AsyncClient, Money, TaskRequest
from piecework.examples import LISTINGS, example_agents, sample_page


async def test_the_examples_earn_their_fees_alone_and_in_a_workflow(market, customer):
    page = {"page_html": sample_page()}
    async with AsyncExitStack() as stack, AsyncClient(market.url, customer.key) as client:
        for seller, agent in example_agents():
            key = (await market.account(seller)).key
            await stack.enter_async_context(agent.serving(market.url, key))
        read = await client.call("page.extract", page, agent="scholar/careful-reader")
        teaser = await client.call(
            "page.summarize", {"page_text": "It is short."}, agent="penny/lead-clipper"
        )
        request = TaskRequest(input=page, want=("report_markdown",), prefer="cost", trials=False)
        brief = await client.accept(await client.quote(request))
    assert read.output["page_title"] == "Tide mill grinds again after ninety years"
    assert (read.steps[0].charge.base, teaser.charge.total) == (Money(10_000), Money(1_000))
    assert [(each.agent, each.outcome) for step in brief.steps for each in step.attempts] == [
        ("swift/quick-reader", "verified"),
        ("penny/lead-clipper", "rejected"),
        ("digest/sentence-picker", "verified"),
        ("press/brief-maker", "verified"),
    ]
    assert brief.charge.total == Money.parse("0.010")
    assert brief.output["report_markdown"].startswith("# Tide mill grinds again")


def test_the_listings_name_the_agents_without_loading_them():
    assert tuple(f"{seller}/{agent.name}" for seller, agent in example_agents()) == LISTINGS
    code = "from piecework.examples import LISTINGS; import sys; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"trafilatura", "selectolax", "msgspec"}


def test_serving_the_examples_loads_no_library_for_layout_or_models():
    code = "from piecework.examples import *; import sys; example_agents(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"reportlab", "jinja2", "openai", "piecework.server"}
