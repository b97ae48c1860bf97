"""The agent in docs/node-agent, run by Node on a real marketplace."""

import asyncio
import shutil
import signal
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.harness import FAST_TIMERS, eventually
from tests.harness.instances import is_available
from tests.harness.metrics import scrape
from tests.harness.servers import clean_environment, end, free_port
from tests.harness.streams import reading

EXAMPLE = Path(__file__).parents[2] / "docs" / "node-agent"
WORK = "async function work({ capability, input }, signal, report) {\n"
#: Makes the work say when it starts and is stopped, and last until a line is typed.
SLOWLY = """
  console.log("started");
  signal.onabort = () => console.log("released");
  await new Promise((resolve) => process.stdin.once("data", resolve));
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    copy = tmp_path_factory.mktemp("node")
    for name in ("agent.mjs", "package.json"):
        shutil.copy(EXAMPLE / name, copy)
    install = ["npm", "install", "--prefer-offline", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(install, cwd=copy, check=True)
    (copy / "slow.mjs").write_text((copy / "agent.mjs").read_text().replace(WORK, WORK + SLOWLY))
    return copy


@pytest.fixture
def node(folder):
    @asynccontextmanager
    async def running(file, seller):
        login = {"PIECEWORK_URL": seller.market.url, "PIECEWORK_API_KEY": seller.key}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = await asyncio.create_subprocess_exec(
            "node", file, cwd=folder, env=clean_environment() | login, **pipes
        )
        try:
            assert await said(process) == "Published acme/node-counter"
            await eventually(lambda: is_available(seller, "node-counter"))
            yield process
        finally:
            await end(process)
            process.stdin.close()

    return running


async def said(process):
    return (await asyncio.wait_for(process.stdout.readline(), 30)).decode().strip()


async def test_it_streams(seller, customer, node):
    order = {"capability": "text.read_back", "input": {"message": "one two " * 500}}
    async with node("agent.mjs", seller):
        task = await customer.task(wait=0.01, **order)
        async with reading(customer, task) as reader:
            await reader.until(lambda: reader.text.startswith("one two one "))
        await customer.send(f"/v1/tasks/{task['id']}/cancel")
    assert reader.live[0] == ("progress", "Reading it back")
    assert (await customer.wait_for(task))["status"] == "cancelled"


async def test_it_is_paid_past_its_first_credentials_and_drains(deployment, node):
    market = await deployment.start(credentials_seconds=3)
    seller, customer = await market.account("acme"), await market.account("alice", credit="1")

    async def has_renewed_twice():
        routes = (await scrape(market.operator)).by("route", "request_seconds_count")
        return sum(count for route, count in routes.items() if route.endswith("/credentials")) > 2

    async with node("agent.mjs", seller) as process:
        first = await customer.task()
        await eventually(has_renewed_twice)
        second = await customer.task(input={"text": "four"})
        process.send_signal(signal.SIGTERM)
        assert await process.wait() == 0
    assert [first["output"], second["output"]] == [{"word_count": 3}, {"word_count": 1}]
    assert (await seller.balance())["earnings"] == "0.001700"


async def test_it_stops_when_cancelled_and_runs_a_repeated_step_once(deployment, node):
    port = free_port()
    market = await deployment.start(port=port, **FAST_TIMERS)
    seller, customer = await market.account("acme"), await market.account("alice", credit="1")
    async with node("slow.mjs", seller) as process:
        cancelled = await customer.task(wait=0)
        assert await said(process) == "started"
        await customer.send(f"/v1/tasks/{cancelled['id']}/cancel")
        assert await said(process) == "released"

        task = await customer.task(wait=0)
        assert await said(process) == "started"
        await market.stop()
        process.stdin.write(b"finish while no server listens\n")
        task = await customer.at(await deployment.start(port=port, **FAST_TIMERS)).wait_for(task)
        process.send_signal(signal.SIGTERM)
        assert b"started" not in await process.stdout.read()
    assert task["output"] == {"word_count": 3}
