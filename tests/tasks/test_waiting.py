"""Waiting for tasks."""

import asyncio

from piecework.server.bus.signals import Signals
from piecework.server.tasks import queries
from piecework.server.tasks.snapshots import Snapshots
from tests.harness import events, eventually, ok


async def test_waiting_reads_nothing_until_the_end_which_is_found_without_a_signal(
    seller, customer, monkeypatch
):
    go, reads, polls = asyncio.Event(), [], []

    async def work(_):
        await go.wait()
        return ok(word_count=3)

    async def is_executing():
        stored = [await customer.read(path) for path in paths]
        return all(task["steps"][0]["agent"] for task in stored)

    async def lose(*_):
        pass

    await seller.sell(work)
    paths = [f"/v1/tasks/{(await customer.task(wait=0))['id']}" for _ in range(5)]
    await eventually(is_executing)
    monkeypatch.setattr(Signals, "send", lose)
    monkeypatch.setattr(Snapshots, "of", _noting(Snapshots.of, reads))
    monkeypatch.setattr(queries, "changed_since", _noting(queries.changed_since, polls))

    waits = [customer.get(path, headers={"Prefer": "wait=300"}) for path in paths * 2]
    answers = asyncio.gather(customer.get(f"{paths[0]}/events"), *waits)
    await eventually(lambda: polls and len(reads) >= 11)
    assert len(reads) == 11  # One for each request.
    go.set()

    stream, *waited = await answers
    assert events(stream.text)[-1]["status"] == "completed"
    assert [each.json()["output"] for each in waited] == [{"word_count": 3}] * 10


def _noting(function, calls):
    async def noted(*arguments):
        calls.append(result := await function(*arguments))
        return result

    return noted
