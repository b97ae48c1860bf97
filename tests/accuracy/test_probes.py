"""Probes: the platform's own unpaid tasks, which checks of every kind are sent as."""

import asyncio
from base64 import urlsafe_b64decode

from piecework.server.tasks import probes
from piecework.server.tasks.probes import Probe
from tests.harness import Party, eventually, ok
from tests.harness.markets import FAST_TIMERS


def probe_of(market, text, **keys):
    version_id = market.inner.catalog.named("acme/agent").id
    return Probe("example", version_id, "text.count_words", {"text": text}, **keys)


def collect(market, answers):
    async def handle(_, answer):
        answers.append(answer)

    market.inner.prober.on("example", handle)


async def enqueue(market, probe):
    async with market.inner.database.transaction() as connection:
        await probes.enqueue(connection, probe, market.inner.clock.now())
    await market.inner.prober.wake()


def shape_of(call):
    call = call | {"result_url": call["result_url"].replace(call["attempt_id"], "ID")}
    return {
        name: (value.partition("_")[0], len(value)) if name.endswith(("_id", "_token")) else value
        for name, value in call.items()
        if name not in ("deadline", "input")
    }


async def test_a_probe_looks_like_an_order_and_moves_no_money(market, seller, customer):
    lookups, posts = [], []

    async def work(call):
        lookups.append((await seller.get(f"/v1/tasks/{call['task_id']}")).status_code)
        lookups.append((await seller.get(f"/v1/traces/{call['trace_id']}")).status_code)
        holder = Party(market, None, call["result_token"])
        lookups.append((await holder.get(f"/v1/tasks/{call['task_id']}")).status_code)
        progress = {"status": "progress", "message": "Counting."}
        posts.append(await holder.post(call["result_url"].removeprefix(market.url), progress))
        return ok(word_count=3)

    agent = await seller.sell(work)
    task = await customer.task()

    answer = await market.inner.prober.ask(probe_of(market, "a b c"), 30, key="once")
    again = await market.inner.prober.ask(probe_of(market, "a b c"), 30, key="once")

    assert (answer.outcome, answer.output, again) == ("verified", {"word_count": 3}, answer)
    order, probe = agent.calls
    assert shape_of(probe) == shape_of(order)
    assert agent.requests[0][0].keys() == agent.requests[1][0].keys()
    assert lookups[:3] == lookups[3:]
    assert [(each.is_success, each.content) for each in posts] == [(True, b"")] * 2
    sealed = urlsafe_b64decode(probe["result_token"].removeprefix("grant_"))
    assert b"account_" not in sealed
    assert [each["id"] for each in (await customer.read("/v1/tasks"))["items"]] == [task["id"]]
    assert (await market.operator.read("/v1/tasks"))["items"] == []
    assert (await seller.balance())["earnings"] == "0.085000"


async def test_an_answer_is_handed_over_once_though_its_server_stops(deployment):
    first, answers, may_answer = await deployment.start(**FAST_TIMERS), [], asyncio.Event()

    async def work(call):
        await may_answer.wait()
        if call["input"]["text"] == "which?":
            return {"status": "input_required", "question": "Which words?"}
        return ok(word_count=2)

    agent = await (await first.account("acme")).sell(work)
    await enqueue(first, probe_of(first, "a b", context={"case": 1}))
    await enqueue(first, probe_of(first, "which?", context={"case": 2}))
    await eventually(lambda: len(agent.calls) == 2)
    await first.stop()
    for _ in range(2):
        collect(await deployment.start(**FAST_TIMERS), answers)
    may_answer.set()

    await eventually(lambda: len(answers) >= 2)
    assert sorted((each.probe.context["case"], each.outcome) for each in answers) == [
        (1, "verified"),
        (2, "input_required"),
    ]


async def test_erasing_a_task_erases_the_probes_of_its_input(market, seller, customer, sql):
    agent, answers = await seller.sell(ok(word_count=3)), []
    collect(market, answers)
    task = await customer.task()
    await enqueue(market, probe_of(market, "one two three", origin_id=task["id"]))
    await eventually(lambda: answers)
    await eventually(lambda: sql.fetchval("SELECT status = 'answered' FROM probes"))

    await customer.send(f"/v1/tasks/{task['id']}/erase")

    [copy] = (await seller.read(f"/v1/traces/{agent.calls[1]['trace_id']}"))["attempts"]
    assert (copy["erased"], copy["input"]) == (True, {})
    assert await sql.fetchval("SELECT count(*) FROM probes") == 0
