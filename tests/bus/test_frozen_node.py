"""A NATS node that stops answering and closes nothing, as when its machine is gone."""

import asyncio
import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack

import pytest
import uvloop

from piecework import Agent
from piecework.sdk.agent import nats_connection
from piecework.server.bus import connection
from piecework.server.bus.subjects import Address
from piecework.server.embedded.daemon import Progress
from piecework.server.embedded.installer import Cache, cache_directory
from piecework.server.embedded.nats import account_seed, launch_nats, nats_program
from tests.harness import eventually
from tests.harness.instances import raw_instance

LARGE = b"x" * 5_000_000


@pytest.fixture
def nodes(tmp_path):
    """Two that trust the same keys, and the settings that name them."""
    progress, homes = Progress(print), [tmp_path / "a", tmp_path / "b"]
    program = nats_program(Cache(cache_directory(os.environ, print), progress), os.environ)
    homes[0].mkdir()
    seed = account_seed(homes[0])
    shutil.copytree(*homes)
    with ExitStack() as stack:
        nodes = [stack.enter_context(launch_nats(home, program, progress)) for home in homes]
        for node in nodes:
            stack.callback(node.process.kill)
            node.wait_until_ready(progress)
        yield {node.url: node.process for node in nodes}, {"nats_account_seed": seed}


async def ignore(_):
    pass


async def test_a_server_moves_on_though_it_has_much_to_send(deployment, nodes, monkeypatch):
    monkeypatch.setattr(connection, "_PING_SECONDS", 0.1)
    processes, settings = nodes
    bus = connection.Bus(deployment.settings(nats_url=",".join(processes), **settings), "d")
    async with AsyncExitStack() as stack:
        stack.push_async_callback(bus.close)
        await bus.connect("process")
        frozen = bus.client.connected_url.geturl()
        processes[frozen].send_signal(signal.SIGSTOP)
        for _ in range(4):
            await bus.publish("anything", LARGE)

        await eventually(
            lambda: bus.link_monitor.outage_count() and bus.client.connected_url.geturl() != frozen
        )


async def test_an_agent_is_not_held_for_ever_by_large_results(deployment, nodes, monkeypatch):
    monkeypatch.setattr(nats_connection, "_PING_SECONDS", 0.5)
    processes, settings = nodes
    url, process = processes.popitem()
    bus = connection.Bus(deployment.settings(nats_url=url, **settings), "d")
    link = nats_connection.NatsConnection(bus.credentials(Address("version", "key", "instance")))
    await link.open(ignore, ignore, ignore)
    process.send_signal(signal.SIGSTOP)

    async with asyncio.timeout(60):
        while not link.lost.is_set():
            await link.send(link.credentials.heartbeat_subject, LARGE)

    process.kill()
    await link.close()


async def test_an_agent_leaves_it_but_not_for_a_busy_loop(deployment, nodes, monkeypatch, caplog):
    monkeypatch.setattr(nats_connection, "_BEAT_SECONDS", 0.1)
    monkeypatch.setattr(nats_connection, "_PING_SECONDS", 0.1)
    monkeypatch.setattr(nats_connection, "_MOST_UNANSWERED_PINGS", 10_000)
    processes, settings = nodes
    (_, process), (sound, _) = processes.items()
    # The two are no cluster, so the agent can be heard only once it has moved.
    market = await deployment.start(nats_url=sound, nats_public_url=",".join(processes), **settings)
    seller, customer = await market.account("acme"), await market.account("alice", "1.00")
    monkeypatch.setattr(nats_connection.random, "sample", lambda urls, _: list(urls))
    agent = Agent("agent", version="1.0.0", description="Counts words, and blocks its loop.")

    @agent.capability("text.count_words", outputs=["word_count"], price="0.10")
    async def count(text: str):
        """Counts the words in a text."""
        time.sleep(2)
        return {"word_count": len(text.split())}

    async def is_heard():
        return (await seller.read("/v1/agents/acme/agent"))["available"]

    async with agent.serving(market.url, seller.key):
        assert not await is_heard()
        process.send_signal(signal.SIGSTOP)
        await eventually(is_heard)
        assert (await customer.task())["output"] == {"word_count": 3}
        assert (await customer.task())["status"] == "completed"
    await market.stop()
    assert caplog.text.count("lost its connection") == 1
    assert "stopped answering" not in caplog.text


async def test_a_time_out_behind_it_is_not_the_agents_fault(deployment, nodes, monkeypatch):
    monkeypatch.setattr(connection, "_SILENT_SECONDS", 1)
    processes, settings = nodes
    url, process = processes.popitem()
    market = await deployment.start(nats_url=url, **settings)
    seller, customer = await market.account("acme"), await market.account("alice", "1.00")
    async with raw_instance(seller, timeout_seconds=1.5):
        process.send_signal(signal.SIGSTOP)
        path = f"/v1/tasks/{(await customer.task(wait=0))['id']}"

        async def first_attempt():
            return (await customer.read(path))["steps"][0]["attempts"][:1]

        (attempt,) = await eventually(first_attempt)
        process.send_signal(signal.SIGCONT)
        await customer.send(f"{path}/cancel")
    await market.stop()
    assert attempt["detail"] == "The marketplace lost its link to the agent."


def test_a_message_to_a_socket_that_has_just_closed_is_only_lost(deployment):
    """Until nats-py has noticed, it passes on what uvloop raises: a RuntimeError."""

    async def publish_through_a_reset():
        bus = connection.Bus(deployment.settings(), "d")
        await bus.connect("process")
        await bus.client.flush()
        bus._abort()
        for _ in range(10):
            await bus.publish("anything", b"")
            await asyncio.sleep(0)
        await eventually(lambda: bus.client.stats["reconnects"] and bus.client.is_connected)
        await bus.close()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(uvloop.run, publish_through_a_reset()).result()
