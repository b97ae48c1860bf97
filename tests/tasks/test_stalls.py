"""The marketplace's own delay is not billed to a customer, and is not held against an agent."""

import asyncio
import signal
import time

from tests.harness import FAST_TIMERS, attempts, eventually, ok
from tests.harness.imports import INTEGER, TEXT, tool
from tests.harness.instances import raw_instance
from tests.harness.protocols import ids_of, imported, mcp_server

PRICE = {"base": "0.01", "included_seconds": 3, "per_second": "0.10"}
PAUSE_SECONDS = 4.5


async def test_a_pause_is_billed_only_as_far_as_an_agent_was_surely_working(deployment):
    market = await deployment.spawn(silence_seconds=4, heartbeat_seconds=1.5)
    seller, customer = await market.account("acme"), await market.account("alice", credit="99")
    arrived, paused, resumed = asyncio.Semaphore(0), asyncio.Event(), asyncio.Event()
    is_warm = False

    async def answer_during_the_pause(*_):
        if is_warm:
            arrived.release()
            await paused.wait()
        return ok(word_count=3)

    async def answer_as_a_tool(*_):
        return {"structuredContent": (await answer_during_the_pause())["data"]}

    async def work_through_the_pause(_):
        await asyncio.sleep(1.5)
        arrived.release()
        await resumed.wait()
        await asyncio.sleep(1.5)
        return ok(word_count=3)

    async def keep_beating():
        while True:
            await instance.beat()
            await asyncio.sleep(0.5)

    async def answer_over_nats():
        _, reply_subject = await instance.take()
        await instance.send(reply_subject, await answer_during_the_pause())

    terms = {"price": PRICE, "timeout_seconds": 4}
    counting = tool("count", {"text": TEXT}, {"word_count": INTEGER})
    await seller.sell(answer_during_the_pause, name="http", **terms)
    await seller.sell(work_through_the_pause, name="slow", price=PRICE, timeout_seconds=60)
    async with (
        mcp_server(answer_as_a_tool, [counting]) as server,
        raw_instance(seller, name="nats", **terms) as instance,
        asyncio.TaskGroup() as group,
    ):
        beating = group.create_task(keep_beating())
        tool_id = ids_of(await imported(seller, "mcp", server.url))["count"]
        await customer.task(capability=tool_id)
        is_warm = True

        slow = group.create_task(customer.task(agent="acme/slow"))
        await arrived.acquire()
        group.create_task(answer_over_nats())
        orders = [{"agent": "acme/http"}, {"agent": "acme/nats"}, {"capability": tool_id}]
        prompt = [group.create_task(customer.task(**order)) for order in orders]
        for _ in orders:
            await arrived.acquire()
        market.process.send_signal(signal.SIGSTOP)
        paused.set()
        await asyncio.sleep(PAUSE_SECONDS)
        market.process.send_signal(signal.SIGCONT)
        resumed.set()
        await asyncio.wait([slow, *prompt])
        beating.cancel()

    over_http, over_nats, through_mcp = (task.result() for task in prompt)
    for task in (over_http, over_nats, through_mcp):
        assert [outcome for _, outcome in attempts(task)] == ["verified"]
    assert over_http["charge"]["total"] == over_nats["charge"]["total"] == "0.010000"
    assert through_mcp["steps"][0]["seconds"] < PAUSE_SECONDS
    assert slow.result()["steps"][0]["seconds"] > PAUSE_SECONDS


async def test_a_server_whose_loop_is_held_keeps_its_tasks(deployment, sql):
    await deployment.spawn(**FAST_TIMERS)
    market = await deployment.start(**FAST_TIMERS)
    seller, customer = await market.account("acme"), await market.account("alice", credit="1.00")

    async def has_two_leases():
        return await sql.fetchval("SELECT count(*) FROM leases WHERE expires_at > now()") == 2

    def hold_the_loop(_):
        if len(agent.calls) == 1:
            time.sleep(2.5 * FAST_TIMERS["lease_seconds"])
        return ok(word_count=3)

    agent = await seller.sell(hold_the_loop, price=PRICE, timeout_seconds=4)
    await eventually(has_two_leases)
    task = await customer.task()

    assert (attempts(task), task["charge"]["total"]) == ([("acme/agent", "verified")], "0.010000")
    assert (len(agent.calls), await sql.fetchval("SELECT adoptions FROM tasks")) == (1, 0)
