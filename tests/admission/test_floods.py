"""One customer, stranger or seller takes all it can, and the others are still served."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from piecework import AsyncClient, TaskRequest
from piecework.server.admission import controller
from piecework_schemas import limits
from tests.harness.browsers import reading
from tests.harness.clocks import SkippingClock
from tests.harness.endpoints import never, ok
from tests.harness.instances import raw_instance
from tests.harness.markets import Party
from tests.harness.models import scripted_model
from tests.harness.waiting import eventually

COUNTING = TaskRequest(capability="text.count_words", input={"text": "a"})
GATEWAYS = ("/v1/tasks", "/mcp", "/a2a/acme/agent", "/openai/v1/chat/completions")


@pytest.fixture
def lower(monkeypatch):
    """Sets limits that a test can reach, for servers that start afterwards."""
    return lambda **values: [monkeypatch.setattr(limits, *each) for each in values.items()]


@asynccontextmanager
async def locked(sql, table):
    async with sql.transaction():
        await sql.execute(f"LOCK TABLE {table}")
        yield


async def first_refusal(requests):
    done, _ = await asyncio.wait(requests, return_when=asyncio.FIRST_COMPLETED)
    response = done.pop().result()
    assert (response.status_code, response.headers["Retry-After"]) == (429, "1"), response.text
    return response


def started(requests):
    return [asyncio.create_task(request) for request in requests]


async def test_behind_slow_commits_only_the_flood_is_refused(deployment, sql, lower, monkeypatch):
    lower(REQUESTS_AT_WORK=16, WAITING_REQUESTS=8)
    monkeypatch.setattr(controller, "_ORDER_SECONDS", 60)
    market = await deployment.start()
    seller, flooder, quiet = [await market.account(name, "9") for name in ("acme", "bob", "alice")]
    await seller.sell(ok(word_count=3))
    earlier, keys = await flooder.task(key="earlier"), [await flooder.new_key() for _ in range(3)]
    await asyncio.gather(*(key.balance() for key in keys))

    async with locked(sql, "holds"):
        flood = started(key.order() for key in [*keys * 4, flooder])
        await first_refusal(flood)
        for gateway in GATEWAYS:
            await first_refusal(started([flooder.post(gateway, {})]))
        await first_refusal(started([flooder.order(key="new")]))
        welcome = started([quiet.task(), flooder.task(key="earlier")])
        assert await flooder.read(f"/v1/tasks/{earlier['id']}") == earlier
        assert (await flooder.post(f"/v1/tasks/{earlier['id']}/cancel")).is_success
        assert await market.is_healthy()

    served, replayed = await asyncio.gather(*welcome)
    assert (served["status"], replayed) == ("completed", earlier)
    assert sorted(each.status_code for each in await asyncio.gather(*flood)) == [201] * 12 + [429]
    assert (await flooder.balance())["available"] == "7.700000"
    assert len((await flooder.read("/v1/tasks"))["items"]) == 13


async def test_unfinished_tasks_are_counted_over_all_processes(deployment):
    market, other = [await deployment.start(task_capacity=4) for _ in range(2)]
    seller, flooder, quiet = [await market.account(name) for name in ("acme", "bob", "alice")]
    await seller.sell(never, price="0", timeout_seconds=600)
    tasks = [await flooder.task(wait=0, key=f"order {n}") for n in range(3)]
    tasks.append(await flooder.at(other).task(wait=0))

    refused = await first_refusal(started([flooder.at(other).order(wait=0)]))
    assert "unfinished tasks" in refused.json()["detail"]
    assert (await flooder.at(other).task(wait=0, key="order 0"))["id"] == tasks[0]["id"]
    await quiet.task(wait=0, input={"text": "x" * 100 * limits.KIB})
    await first_refusal(started([quiet.order(wait=0)]))

    async with AsyncClient(other.url, flooder.key) as client:
        retried = asyncio.create_task(client.submit(COUNTING))
        for task in tasks:
            await flooder.send(f"/v1/tasks/{task['id']}/cancel")
        assert (await retried).status == "pending"


async def test_more_keys_bring_an_account_only_so_much_more_rate(deployment, lower):
    lower(KEY_RATES_PER_ACCOUNT=2)
    market = await deployment.start(clock := SkippingClock(), rate_limit=3)
    alice, bob = await market.account("alice"), await market.account("bob")
    keys = [await alice.new_key() for _ in range(3)]
    clock.seconds += 1

    answers = [await key.get("/v1/account") for key in keys * 3]
    assert [answer.status_code for answer in answers] == [200] * 6 + [429] * 3
    assert "together" in answers[-1].json()["detail"]
    assert (await bob.get("/v1/account")).is_success


@pytest.mark.parametrize(("proxies", "neighbours"), [(None, 429), ("127.0.0.0/8", 200)])
async def test_strangers_are_limited_by_address(deployment, lower, proxies, neighbours):
    lower(KEYLESS_REQUESTS_PER_SECOND=1)
    market = await deployment.start(SkippingClock(), trusted_proxies=proxies)
    customer, stranger = await market.account("alice"), market.stranger

    def by(party, address, path="/v1/agents"):
        return party.get(path, headers={"X-Forwarded-For": address})

    guesses = (by(Party(market, None, f"wrong {n}"), f"2001:db8::{n}") for n in range(11))
    answers = await asyncio.gather(*guesses)
    assert sorted(answer.status_code for answer in answers) == [401] * 10 + [429]
    for path in ("/v1/agents", "/", "/openapi.json", "/static/any.css"):
        await first_refusal(started([by(stranger, "2001:db8::99", path)]))
    assert (await by(customer, "2001:db8::1")).is_success
    assert (await by(stranger, "2001:db8::1", "/health")).is_success
    assert (await by(stranger, "192.0.2.1")).status_code == neighbours


async def test_reports_leave_the_database_to_others(market, sql, seller, customer):
    await seller.sell(ok(word_count=3))
    await customer.task()
    waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"

    async with locked(sql, "entries"):
        reports = started(customer.get("/v1/statements/wallet/current/csv") for _ in range(12))
        reports += started(market.operator.get("/v1/audit") for _ in range(3))
        await eventually(lambda: sql.fetchval(f"SELECT ({waiting}) >= 2"))
        async with reading(market) as visitor:
            assert await visitor.open("/") == 200
        assert (await seller.get("/v1/tasks")).is_success
        assert await sql.fetchval(waiting) == limits.HEAVY_JOBS_AT_ONCE
    assert {answer.status_code for answer in await asyncio.gather(*reports)} == {200}


async def test_a_large_manifest_is_a_heavy_job_from_a_page_too(market, seller, lower):
    lower(TURN_SECONDS=0.05)
    manifest = "#" * (limits.REQUEST_BYTES + 1)
    account_id = (await seller.read("/v1/account"))["id"]

    async with market.inner.admission.heavy_jobs.turn(account_id), reading(market, seller) as page:
        assert (await seller.post("/v1/agents", content=manifest)).status_code == 503
        await page.open("/sell/publish")
        assert await page.submit("/sell/publish", manifest=manifest) == 503


async def test_customers_take_turns_at_a_busy_agent(market, seller, customer, rival):
    async with raw_instance(seller, capacity=1, price="0") as instance:
        flood = [await rival.task(wait=0) for _ in range(8)]
        quiet = await customer.task(wait=0)

        async def is_waiting():
            return (await customer.read(f"/v1/tasks/{quiet['id']}"))["status"] == "executing"

        await eventually(is_waiting)
        order = []
        for _ in range(len(flood) + 1):
            assignment, reply = await instance.take()
            order.append(assignment["task_id"])
            await instance.send(reply, ok(word_count=3))
    assert order.index(quiet["id"]) == 2


async def test_an_agent_that_hangs_keeps_only_its_sellers_share_of_connections(deployment, lower):
    lower(AGENT_CALLS_AT_ONCE=4)
    market = await deployment.start(capacity_wait_seconds=0.2)
    seller, rival, customer = [await market.account(name, "9") for name in ("acme", "bob", "alice")]
    hanging = await seller.sell(never, timeout_seconds=600)
    await rival.sell(ok(word_count=3))
    for _ in range(2):
        await customer.task(wait=0, agent="acme/agent")
    await eventually(lambda: len(hanging.calls) == 2)

    turned_away = await customer.task(agent="acme/agent")
    assert (turned_away["status"], turned_away["charge"]["total"]) == ("failed", "0.000000")
    assert len(hanging.calls) == 2
    assert (await customer.task(agent="bob/agent"))["status"] == "completed"


async def test_waiting_for_a_task_takes_no_place_at_work(deployment, lower, monkeypatch):
    lower(REQUESTS_AT_WORK=8, OPEN_REQUESTS=10)
    monkeypatch.setattr(controller, "_ORDER_SECONDS", 60)
    monkeypatch.setattr(controller, "_OTHER_SECONDS", 60)
    market, go = await deployment.start(), asyncio.Event()
    seller, customer = await market.account("acme"), await market.account("alice", "9")

    async def when_told(_):
        await go.wait()
        return ok(word_count=3)

    agent = await seller.sell(when_told, timeout_seconds=600)
    orders = started(customer.task() for _ in range(5))
    await eventually(lambda: len(agent.calls) == 5)
    streams = started(customer.get(f"/v1/tasks/{agent.calls[0]['task_id']}/events") for _ in "1234")
    assert "open requests" in (await first_refusal(streams)).json()["detail"]
    go.set()

    assert {task["status"] for task in await asyncio.gather(*orders)} == {"completed"}
    assert sum("completed" in each.text for each in await asyncio.gather(*streams)) == 3


async def test_one_sellers_results_leave_the_judge_to_others(deployment, lower):
    lower(JUDGEMENTS_AT_ONCE=2)
    go = asyncio.Event()

    async def verdict(body):
        if "plenty" in str(body):
            await go.wait()
        return {"reason": "It does the job.", "score": 9}

    async with scripted_model() as model:
        model.answer, market = verdict, await deployment.start(**model.settings(model="judge"))
        seller, rival, buyer = [await market.account(name, "9") for name in ("acme", "bob", "eve")]
        busy = await seller.sell(ok(word_count=1))
        await rival.sell(ok(word_count=3))
        many = started(buyer.task(agent="acme/agent", input={"text": "plenty"}) for _ in range(3))
        await eventually(lambda: len(busy.calls) == 3 and model.chats)

        assert (await buyer.task(agent="bob/agent"))["status"] == "completed"
        assert len(model.chats) == 2
        go.set()
        assert {task["status"] for task in await asyncio.gather(*many)} == {"completed"}
        assert len(model.chats) == 4
