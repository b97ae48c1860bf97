"""PostgreSQL and NATS going away, and coming back, under a running task."""

import asyncio
import os
from contextlib import AsyncExitStack, ExitStack
from types import SimpleNamespace

import pytest

from piecework import Agent
from piecework.server.embedded import postgres
from piecework.server.embedded.daemon import Progress, free_port
from piecework.server.embedded.installer import Cache, cache_directory
from piecework.server.embedded.nats import account_seed, launch_nats, nats_program
from tests.harness import eventually, ok
from tests.harness.endpoints import endpoint_host
from tests.harness.servers import Deployment


class Restartable:
    def __init__(self, launch):
        self.launch, self.stack = launch, ExitStack()

    def up(self):
        daemon = self.stack.enter_context(self.launch())
        daemon.wait_until_ready(Progress(lambda _: None))
        self.url = daemon.url

    async def restart(self, seconds):
        await asyncio.to_thread(self.stack.close)
        await asyncio.sleep(seconds)
        await asyncio.to_thread(self.up)


@pytest.fixture
async def own(tmp_path_factory, monkeypatch):
    home, progress, port = tmp_path_factory.mktemp("own"), Progress(lambda _: None), free_port()
    monkeypatch.setattr(postgres, "free_port", lambda: port)
    cache = Cache(cache_directory(os.environ, print), progress)
    seed = account_seed(home)
    nats = Restartable(lambda: launch_nats(home, nats_program(cache, os.environ), progress))
    pg = Restartable(
        lambda: postgres.launch_postgres(
            home / "postgres", postgres.postgres_programs(cache), progress
        )
    )
    with nats.stack, pg.stack:
        nats.up(), pg.up()
        services = SimpleNamespace(nats_url=nats.url, nats_account_seed=seed)
        async with endpoint_host() as host, AsyncExitStack() as stack:
            yield SimpleNamespace(
                nats=nats, pg=pg, deployment=Deployment(services, pg.url, host, home, stack)
            )


async def test_an_outage_of_nats_is_not_billed(own):
    market = await own.deployment.start()
    seller, customer = await market.account("acme"), await market.account("alice", "10.00")
    agent, began = Agent("quick", version="1.0.0", description="Quick."), asyncio.Event()

    @agent.capability(
        "text.count_words",
        outputs=["word_count"],
        timeout_seconds=60,
        price={"base": "0.01", "included_seconds": 3, "per_second": "0.01"},
    )
    async def count(text: str):
        """Takes half a second."""
        began.set()
        await asyncio.sleep(0.5)
        return {"word_count": 3}

    async with agent.serving(market.url, seller.key):
        ordering = asyncio.create_task(customer.task(wait=60))
        await began.wait()
        await own.nats.restart(4)
        task = await ordering
    assert (task["status"], task["charge"]["total"]) == ("completed", "0.010000")


async def test_an_accepted_order_is_not_answered_with_an_error(own):
    market = await own.deployment.start()
    seller, customer = await market.account("acme"), await market.account("alice", "1.00")
    may_answer = asyncio.Event()

    async def answer(_):
        await may_answer.wait()
        return ok(word_count=3)

    agent = await seller.sell(answer, timeout_seconds=60)
    ordering = asyncio.create_task(customer.order(wait=2))
    await eventually(lambda: agent.calls)
    await own.pg.restart(2.5)
    response = await ordering
    may_answer.set()

    async def settled():
        balance = (await customer.get("/v1/balance")).json()
        return balance.get("held") == "0.000000" and balance

    left = (await eventually(settled))["available"]
    assert (response.status_code, left) == (202, "0.900000")
