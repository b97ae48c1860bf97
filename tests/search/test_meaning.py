"""Searching by meaning, with a scripted embedder that knows two subjects."""

from urllib.parse import urlsplit

import asyncpg
import pytest

from tests.harness import capability, eventually, manifest
from tests.harness.models import error, scripted_model

SUBJECTS = (("car", "automobile"), ("bread", "loaf"))
GARAGE = capability("garage.mend", description="Mends an automobile.")
BAKERY = capability("bakery.bake", description="Bakes a loaf.")


def by_subject(text):
    if "unspeakable" in text:
        return error(400)
    return [float(any(word in text for word in words)) for words in SUBJECTS] + [0.1]


@pytest.fixture
async def model():
    async with scripted_model() as scripted:
        scripted.vector = by_subject
        yield scripted


def embedded(model):
    return [text for request in model.embeddings for text in request["input"]]


async def found(party, q, **query):
    page = await party.read("/v1/search", params={"q": q, **query})
    return [hit["capability"] for hit in page["items"]]


async def test_each_text_is_embedded_once_for_all_processes(deployment, model):
    settings = model.settings(embedding_model="scripted")
    first, second = await deployment.start(**settings), await deployment.start(**settings)
    seller = await first.account("acme")
    await seller.send("/v1/agents", manifest(GARAGE, BAKERY))

    assert await eventually(lambda: found(second.stranger, "car")) == ["garage.mend"]
    assert await found(first.stranger, "bread") == ["bakery.bake"]
    assert await found(first.stranger, "bread", max_price="0.01") == []
    assert await found(first.stranger, "car bread bakes") == ["bakery.bake", "garage.mend"]

    await first.stop()
    await second.stop()
    third = await deployment.start(**settings)
    dearer, van = GARAGE | {"price": {"base": "9"}}, capability("van.hire", description="A car.")
    await seller.at(third).send("/v1/agents", manifest(dearer, van, version="2.0.0"))
    await eventually(lambda: found(third.stranger, "automobile", capability="van.hire"))
    assert await found(third.stranger, "bread") == []
    assert sum(text.startswith(("garage.", "bakery.")) for text in embedded(model)) == 2


async def test_words_work_while_the_embedder_is_away(deployment, model):
    model.vector = lambda _: error()
    market = await deployment.start(**model.settings(embedding_model="scripted"))
    refused = capability("rude.say", description="Says the unspeakable.")
    await (await market.account("acme")).send("/v1/agents", manifest(refused, GARAGE))

    await eventually(lambda: model.embeddings)
    assert await found(market.stranger, "automobile") == ["garage.mend"]
    assert await found(market.stranger, "car") == []

    model.vector = by_subject
    assert await eventually(lambda: found(market.stranger, "car")) == ["garage.mend"]
    assert await found(market.stranger, "unspeakable") == ["rude.say"]


async def test_strangers_share_one_daily_allowance(deployment, model, monkeypatch):
    monkeypatch.setattr("piecework_schemas.limits.DAILY_EMBEDDED_QUERIES", 2)
    settings = model.settings(embedding_model="scripted")
    markets = [await deployment.start(**settings), await deployment.start(**settings)]
    seller = await markets[0].account("acme")
    await seller.send("/v1/agents", manifest(GARAGE))
    await eventually(lambda: found(seller, "car"))
    model.embeddings.clear()

    for number in range(6):
        assert await found(markets[number % 2].stranger, f"mends {number}") == ["garage.mend"]

    assert embedded(model) == ["mends 0", "mends 1"]
    assert await found(markets[0].stranger, "a car") == []
    assert await found(seller, "a car") == ["garage.mend"]


async def test_words_work_without_pgvector(deployment, new_database, model):
    """A role that is no superuser cannot turn the extension on."""
    async with new_database("template0") as url:
        address, admin = urlsplit(url), await asyncpg.connect(url)
        await admin.execute("CREATE ROLE searcher; GRANT ALL ON SCHEMA public TO searcher")
        await admin.execute(f"ALTER DATABASE {address.path[1:]} SET role = searcher")
        settings = model.settings(embedding_model="scripted", database_url=url)
        market = await deployment.start(**settings)
        await (await market.account("acme")).send("/v1/agents", manifest(GARAGE))

        assert await found(market.stranger, "automobile") == ["garage.mend"]
        assert await admin.fetchval("SELECT to_regtype('vector')") is None
        assert model.embeddings == []
        await market.stop()
        await admin.close()
