import secrets

import asyncpg
import pytest
from yarl import URL

from piecework.server.memory import embeddings
from tests.harness.memory import Rememberer
from tests.harness.models import error
from tests.harness.waiting import eventually

TEA, SEA = "Drinks oolong.", "Ships by freighter."


def by_subject(dimensions):
    """Vectors in which texts on one subject are alike, whatever their words."""

    def vector(text):
        subjects = [("oolong", "beverage"), ("freighter", "transport")]
        found = [float(any(word in text for word in words)) for words in subjects]
        return found + [0.1] * (dimensions - len(found))

    return vector


@pytest.fixture(autouse=True)
def quick_polling(monkeypatch):
    monkeypatch.setattr(embeddings, "_POLL_SECONDS", 0.05)


async def remembering(market, *notes):
    agent = await Rememberer.sold_by(await market.account("acme"), timeout_seconds=120)
    agent.customer = await market.account("alice", credit="1.00")
    await agent.remember(agent.customer, *notes)
    return agent


async def comes_first(agent, market, query, note):
    async def is_first():
        return await agent.recall(market, query, limit=1) == [note]

    await eventually(is_first)


async def test_recall_outlasts_outages_and_changes_of_model(model, deployment):
    model.vector = lambda _: error(503)
    market = await deployment.start(**model.settings(embedding_model="first"))
    agent = await remembering(market, TEA, SEA)
    assert await agent.recall(market, "oolong") == [TEA]

    model.vector = by_subject(3)
    await comes_first(agent, market, "beverage", TEA)
    await comes_first(agent, market, "transport", SEA)

    model.vector = by_subject(5)
    assert await agent.recall(market, "freighter") == [SEA]
    await comes_first(agent, market, "beverage", TEA)

    await market.stop()
    model.vector = lambda text: by_subject(5)(text)[::-1]
    market = await deployment.start(**model.settings(embedding_model="second"))
    assert await agent.recall(market, "oolong") == [TEA]
    await comes_first(agent, market, "transport", SEA)


async def test_a_note_that_cannot_be_embedded_is_found_beside_the_rest(model, deployment):
    refused = "Forbidden fruit is on order."
    model.vector = lambda text: error(400) if text == refused else by_subject(3)(text)
    market = await deployment.start(**model.settings(embedding_model="first"))
    agent = await remembering(market, TEA, refused, SEA)

    await comes_first(agent, market, "beverage", TEA)
    assert await agent.recall(market, "fruit beverage", limit=2) == [refused, TEA]


async def test_pgvector_is_picked_up_once_it_is_there(model, deployment, services, caplog):
    name, password = f"plain_{secrets.token_hex(4)}", secrets.token_hex(8)
    admin = await asyncpg.connect(services.database_url)
    await admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
    await admin.execute(f"CREATE DATABASE {name} OWNER {name}")
    url = URL(services.database_url).with_path(name)
    model.vector = by_subject(3)
    market = await deployment.start(
        database_url=str(url.with_user(name).with_password(password)),
        **model.settings(embedding_model="first"),
    )
    agent = await remembering(market, TEA, SEA)
    assert await agent.recall(market, "oolong") == [TEA]
    assert await agent.recall(market, "beverage") == model.embeddings == []
    assert "CREATE EXTENSION vector" in caplog.text

    superuser = await asyncpg.connect(str(url))
    await superuser.execute("CREATE EXTENSION vector")
    await superuser.close()

    await comes_first(agent, market, "beverage", TEA)
    await market.stop()
    await admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
    await admin.close()


async def test_the_local_model_recalls_by_meaning(deployment):
    """Downloads all-MiniLM-L6-v2 (90 MB) the first time."""
    answers = {
        "Which foods must we avoid?": "She is allergic to peanuts and shellfish.",
        "How do they settle bills?": "Payment is by bank transfer, thirty days after invoicing.",
        "Where should parcels go?": "The delivery address is 12 Harbour Street, Leeds.",
    }
    by_words = await deployment.start()
    agent = await remembering(by_words, *answers.values())
    market = await deployment.start(embedding_model="local")

    for query, note in answers.items():
        assert await agent.recall(by_words, query) == []
        await comes_first(agent, market, query, note)
