"""Agents and clients against a real marketplace."""

import asyncio

import pytest

from piecework import (
    Agent,
    AsyncClient,
    Client,
    InsufficientFunds,
    InvalidManifest,
    Money,
    TaskRequest,
    Unauthenticated,
)
from piecework.sdk.agent import instance
from tests.harness import FAST_TIMERS, eventually

TEXT = {"text": "one two three"}


class Counter:
    def __init__(self, *, held=False, version="1.0.0", output="word_count"):
        self.agent = Agent("counter", version=version, description="Counts words.")
        self.runs, self.ended, self.release = 0, 0, asyncio.Event()
        if not held:
            self.release.set()
        self.agent.capability("text.count_words", outputs=[output], price="0.001")(self.count)

    async def count(self, text: str):
        """Counts the words in a text."""
        self.runs += 1
        try:
            await self.release.wait()
        finally:
            self.ended += 1
        return {"word_count": len(text.split())}

    def of(self, seller, **options):
        return self.agent.serving(seller.market.url, seller.key, **options)


@pytest.fixture
async def client(customer):
    async with AsyncClient(customer.market.url, customer.key) as client:
        yield client


async def test_a_call_is_answered_and_paid_once_for_its_key(seller, client):
    counter = Counter()
    async with counter.of(await seller.new_key(scopes=["sell"])):
        task = await client.call("text.count_words", TEXT, idempotency_key="a", max_price="0.01")
        again = await client.call("text.count_words", TEXT, idempotency_key="a", max_price="0.01")
    assert (task.output, task.charge.total) == ({"word_count": 3}, Money.parse("0.001"))
    assert (again.id, counter.runs) == (task.id, 1)
    assert (await seller.balance())["earnings"] == "0.000850"


async def test_more_calls_than_the_capacity_all_run_once(seller, client):
    counter = Counter()
    async with counter.of(seller, capacity=2):
        tasks = await asyncio.gather(*(client.call("text.count_words", TEXT) for _ in range(30)))
    assert {task.status for task in tasks} == {"completed"}
    assert counter.runs == 30


async def test_cancelling_a_task_cancels_its_handler(seller, client):
    counter = Counter(held=True)
    async with counter.of(seller):
        task = await client.submit(TaskRequest(input=TEXT, capability="text.count_words"))
        await eventually(lambda: counter.runs)
        await client.cancel(task.id)
        assert (await client.wait(task.id)).status == "cancelled"
        await eventually(lambda: counter.ended)


async def test_a_call_outlasts_its_credentials_and_a_crash_of_the_server(deployment):
    settings = FAST_TIMERS | {"credentials_seconds": 2}
    market = await deployment.spawn(**settings)
    seller, customer = await market.account("acme"), await market.account("alice", credit="1")
    counter = Counter(held=True)
    async with counter.of(seller), AsyncClient(market.url, customer.key) as client:
        call = asyncio.create_task(client.call("text.count_words", TEXT))
        await eventually(lambda: counter.runs)
        market.process.kill()
        await market.process.wait()
        counter.release.set()
        await deployment.start(port=market.http.base_url.port, **settings)
        task = await call
    assert (task.status, task.charge.total, counter.runs) == ("completed", Money(1_000), 1)


async def test_revoking_its_key_ends_an_agent(seller, monkeypatch):
    monkeypatch.setattr(instance, "_PAUSE_SECONDS", 0.05)
    keyed = await seller.new_key()
    served = asyncio.create_task(Counter().agent.serve(seller.market.url, keyed.key))
    await eventually(lambda: is_available(seller))
    await seller.delete(f"/v1/keys/{keyed.key_id}")
    with pytest.raises(Unauthenticated, match="acme/counter can no longer be served"):
        await served


async def is_available(seller):
    return (await seller.get("/v1/agents/acme/counter")).json().get("available")


async def test_a_refused_manifest_is_raised_from_serving(seller):
    with pytest.raises(InvalidManifest, match='Did you mean "word_count"'):
        async with Counter(output="word_cuont").of(seller):
            pass


async def test_an_old_version_serves_with_a_warning_only_while_the_new_one_runs(seller, caplog):
    def publish_both():
        with Client(seller.market.url, seller.key) as client:
            for version in ("1.0.0", "2.0.0"):
                client.publish(Counter(version=version).agent.manifest())
            return [each.version for each in client.versions("acme/counter")]

    assert await asyncio.to_thread(publish_both) == ["1.0.0", "2.0.0"]
    async with Counter().of(seller):
        assert "the current version" not in caplog.text
        assert (await seller.read("/v1/agents/acme/counter"))["version"] == "1.0.0"
    async with Counter(version="2.0.0").of(seller), Counter().of(seller):
        assert "the current version is 2.0.0" in caplog.text


async def test_an_empty_wallet_raises(market, seller):
    penniless = await market.account("penniless")
    async with Counter().of(seller), AsyncClient(market.url, penniless.key) as client:
        with pytest.raises(InsufficientFunds):
            await client.call("text.count_words", TEXT)
