"""Following a task."""

import asyncio

from tests.harness import events, eventually, failure, ok, problem
from tests.harness.clocks import SkippingClock


async def test_a_stream_tells_the_whole_story_and_resumes_anywhere(
    deployment, seller, rival, customer
):
    go = asyncio.Event()

    async def fail_when_told(_):
        await go.wait()
        return failure()

    await seller.sell(fail_when_told, price="0.01")
    await rival.sell(ok(word_count=3))
    task = await customer.task(wait=0.01, prefer="cost", trials=False)
    path, elsewhere = f"/v1/tasks/{task['id']}/events", await deployment.start()

    lines = []
    async with elsewhere.http.stream("GET", path, headers=_keyed(customer)) as stream:
        assert stream.headers["content-type"].startswith("text/event-stream")
        async for line in stream.aiter_lines():
            lines.append(line)
            if '"step"' in line and '"executing"' in line:
                go.set()

    story = events("\n".join(lines))
    assert [(event["type"], event["status"], event.get("agent")) for event in story] == [
        ("task", "pending", None),
        ("task", "executing", None),
        ("step", "executing", None),
        ("attempt", "error", "acme/agent"),
        ("attempt", "verified", "rival/agent"),
        ("step", "completed", "rival/agent"),
        ("task", "completed", None),
    ]
    assert [line for line in lines if line.startswith("id:")] == [f"id: {n}" for n in range(1, 8)]
    for seen in (3, 7, 99):
        rest = await customer.get(path, headers={"Last-Event-ID": str(seen)})
        assert events(rest.text) == story[seen:]
    assert problem(await customer.get(path, headers={"Last-Event-ID": "x"}))[0] == 400


async def test_the_bill_is_the_same_however_the_task_is_watched(deployment):
    market = await deployment.start(clock := SkippingClock())
    seller, customer = await market.account("acme"), await market.account("alice", "5")
    go = asyncio.Event()

    async def work(_):
        await go.wait()
        return ok(tool_calls=0, word_count=3)

    price = {
        "base": "0.10",
        "per_second": "0.002",
        "per_tool_call": "0.005",
        "included_tool_calls": 0,
    }
    agent = await seller.sell(work, price=price)
    waited = asyncio.create_task(customer.task(wait=300))
    hung_up = asyncio.create_task(customer.task(wait=300, key="hung up"))
    polled, streamed = await customer.task(wait=0), await customer.task(wait=0)
    path = f"/v1/tasks/{streamed['id']}/events"
    async with market.http.stream("GET", path, headers=_keyed(customer)) as stream:
        assert stream.status_code == 200
    await eventually(lambda: len(agent.calls) == 4)
    hung_up.cancel()
    clock.seconds += 45.2
    go.set()

    tasks = [
        await waited,
        await customer.wait_for(polled),
        await customer.wait_for(streamed),
        await customer.task(key="hung up"),
    ]
    bills = [
        (task["output"], task["charge"]["total"], task["steps"][0]["tool_calls"]) for task in tasks
    ]
    assert bills == [({"word_count": 3}, "0.132000", 0)] * 4


def _keyed(party):
    return {"Authorization": f"Bearer {party.key}"}
