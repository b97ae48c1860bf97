"""A small shop of agents that read, count, summarise and translate."""

from types import SimpleNamespace

import pytest

from tests.harness import ok
from tests.harness.models import scripted_model

_WARES = {
    "reader": (
        ok(page_title="Bees", text="Bees dance."),
        ("page.extract", "Returns the title and prose of a web page.", ["page_html"]),
    ),
    "counter": (ok(word_count=2), ("text.count_words", "Counts words. 统计文本的字数。", ["text"])),
    "digester": (ok(summary="Dances."), ("text.summarize", "Shortens a long text.", ["text"])),
    "translator": (
        ok(translation="Les abeilles dansent."),
        ("text.translate", "Puts a text into another tongue.", ["text", "target_language"]),
    ),
}


@pytest.fixture
async def model():
    async with scripted_model() as scripted:
        yield scripted


@pytest.fixture
def open_shop(deployment):
    async def opened(**settings):
        market = await deployment.start(**settings)
        seller, customer = await market.account("acme"), await market.account("alice", "5.00")
        shop = SimpleNamespace(market=market, seller=seller, customer=customer)
        for name, (answer, (id, description, inputs)) in _WARES.items():
            described = {"description": f"{description} A reliable service.", "inputs": inputs}
            outputs = list(answer["data"])
            endpoint = await seller.sell(answer, name=name, id=id, outputs=outputs, **described)
            setattr(shop, name, endpoint)
        return shop

    return opened


@pytest.fixture
async def shop(open_shop, model):
    return await open_shop(**model.settings(model="scripted", judge_model="off"))
