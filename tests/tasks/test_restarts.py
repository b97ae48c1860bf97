"""Steps that are with their agents while the marketplace restarts."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import pytest

from piecework import Agent
from piecework.server.db.compression import decompress
from tests.harness import FAST_TIMERS, attempts, eventually, ok
from tests.harness.clocks import SetClock, SkippingClock
from tests.harness.endpoints import never
from tests.harness.instances import raw_instance
from tests.harness.servers import free_port

BY_THE_SECOND = {"base": "0.01", "included_seconds": 0, "per_second": "0.01"}


async def test_steps_are_rejoined_on_the_instances_that_have_them(deployment):
    port, runs, restarted = free_port(), Counter(), asyncio.Event()
    market = await deployment.start(port=port, **FAST_TIMERS)
    seller, customer = await market.account("acme"), await market.account("alice", "100")
    agent = Agent("agent", version="1", description="Counts slowly.")

    @agent.capability("text.count_words", outputs=["word_count"], price=BY_THE_SECOND)
    async def count(text: str):
        """Counts once the marketplace has restarted."""
        runs[text] += 1
        await asyncio.gather(restarted.wait(), asyncio.sleep(2.05))
        return {"word_count": 1}

    async with AsyncExitStack() as instances:
        for _ in range(2):
            await instances.enter_async_context(agent.serving(market.url, seller.key))
        tasks = [await customer.task(input={"text": str(n)}, wait=0) for n in range(20)]
        await eventually(lambda: len(runs) == 20)

        await market.stop()
        customer = customer.at(await deployment.start(port=port, **FAST_TIMERS))
        restarted.set()
        tasks = [await customer.wait_for(task) for task in tasks]

    assert set(runs.values()) == {1}
    for task in tasks:
        assert [outcome for _, outcome in attempts(task)] == ["interrupted", "verified"]
        assert float(task["charge"]["total"]) >= 0.04


@pytest.mark.parametrize(
    ("reported", "least", "most"),
    [({}, 20, 30), ({"seconds": 35}, 35, 35), ({"seconds": 9999}, 60, 70)],
    ids=["not reported", "reported", "overstated"],
)
async def test_a_run_that_ends_during_a_restart_is_metered_without_the_wait(
    deployment, reported, least, most
):
    clock = SetClock(datetime.now(UTC))
    market = await deployment.start(clock)
    seller, customer = await market.account("acme"), await market.account("alice", "100")
    async with raw_instance(seller, price=BY_THE_SECOND) as instance:
        task = await customer.task(wait=0)
        await instance.take()
        clock.set(clock.now() + timedelta(seconds=20))
        await market.stop()
        clock.set(clock.now() + timedelta(seconds=40))

        await instance.client.subscribe(
            instance.credentials["roll_call_subject"], cb=heartbeat_of(instance)
        )
        restart = asyncio.create_task(deployment.start(clock))
        _, reply_subject = await instance.take()
        await instance.send(reply_subject, ok(word_count=3) | reported)
        task = await customer.at(await restart).wait_for(task)

    assert least <= task["steps"][0]["seconds"] <= most


async def test_an_endpoint_that_keeps_its_run_is_metered_for_all_of_it(deployment):
    async def answer(_):
        if len(agent.calls) == 1:
            await asyncio.Future()
        clock.seconds += 5
        return ok(word_count=3)

    clock = SkippingClock()
    market = await deployment.start(clock, **FAST_TIMERS)
    seller, customer = await market.account("acme"), await market.account("alice", "100")
    agent = await seller.sell(answer, price=BY_THE_SECOND)
    task = await customer.task(wait=0)
    await eventually(lambda: agent.calls)
    clock.seconds += 20
    await market.stop()
    clock.seconds += 20

    task = await customer.at(await deployment.start(clock, **FAST_TIMERS)).wait_for(task)

    assert 45 <= task["steps"][0]["seconds"] <= 120


async def test_after_a_crash_a_run_counts_until_its_owners_last_renewal(deployment, sql):
    clock = SetClock(datetime.now(UTC))
    market = await deployment.start(clock, **FAST_TIMERS)
    seller, customer = await market.account("acme"), await market.account("alice", "100")
    agent = await seller.sell(never, price=BY_THE_SECOND)
    task = await customer.task(wait=0)

    async def once_sent():
        stored = await sql.fetchval("SELECT state FROM tasks")
        return b"first_at" in decompress(stored) and stored

    state = await eventually(once_sent)
    await market.stop()
    # What a crash leaves: the state from before the handover, and a lease that has run out.
    await sql.execute("UPDATE tasks SET state = $1, owner = 'dead'", state)
    await sql.execute("INSERT INTO leases VALUES ('dead', now() - interval '28 s')")
    clock.set(clock.now() + timedelta(seconds=50))
    agent.answer = ok(word_count=3)

    task = await customer.at(await deployment.start(clock, **FAST_TIMERS)).wait_for(task)

    assert 5 <= task["steps"][0]["seconds"] <= 35


def heartbeat_of(instance):
    async def beat(_):
        await instance.beat()

    return beat
