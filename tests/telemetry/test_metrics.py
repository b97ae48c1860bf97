"""What a scrape and the probes say, in health and in trouble."""

import asyncio
import re
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg
import uvicorn

from piecework.server import main
from piecework.server.monitoring.worker_group import WorkerSlot
from tests.harness import eventually, failure, never, ok
from tests.harness.metrics import scrape

ROOT = Path(__file__).parents[2]


def nonzero(values):
    return {key: value for key, value in values.items() if value}


async def statuses(market):
    paths = ("/livez", "/readyz", "/health")
    return [(await market.http.get(path)).status_code for path in paths]


async def test_only_the_operator_may_scrape(market, customer):
    reader = await market.operator.new_key(scopes=["read"])
    buyer = await market.operator.new_key(scopes=["buy"])
    answers = [await each.get("/metrics") for each in (market.stranger, customer, buyer, reader)]
    assert [answer.status_code for answer in answers] == [401, 403, 403, 200]
    assert answers[-1].headers["content-type"] == "text/plain; version=0.0.4; charset=utf-8"


async def test_work_is_counted_once_and_in_no_users_words(market, seller, customer):
    agent = await seller.sell(ok(word_count=3), name="marker")
    task = await customer.task(key="once")
    await customer.task(key="once")
    agent.answer = failure("marker")
    await customer.task()
    agent.answer = never
    waiting = await customer.task(wait=0)
    await eventually(lambda: len(agent.calls) == 3)
    await customer.get(f"/v1/tasks/{task['id']}")
    await customer.get("/v1/tasks/marker")
    await customer.request("PURGE", "/marker")
    await customer.order(max_price="0.01")

    found = await scrape(market.operator)

    requests = "request_seconds_count"
    assert found.by("status", requests, route="/v1/tasks") == {"201": 3, "202": 1, "422": 1}
    assert found.by("status", requests, route="/v1/tasks/{id}") == {"200": 1, "404": 1}
    assert found.by("method", requests, route="other") == {"other": 1}
    assert found.by("code", "refusals_total") == {"not_found": 2, "price_above_cap": 1}
    assert nonzero(found.by("status", "task_seconds_count")) == {"completed": 1, "failed": 1}
    assert nonzero(found.by("outcome", "attempt_seconds_count")) == {"verified": 1, "error": 1}
    assert found.total("task_seconds_bucket", le="+Inf") == 2
    assert (found.total("charged_total"), found.total("cut_total")) == (0.1, 0.015)
    assert found.total("commit_tasks_sum", kind="opening") == 4
    assert (found.total("tasks_in_flight"), found.total("adoptions_total")) == (1, 0)
    assert not re.search("marker|alice|acme|count_words|task_[0-9a-f]{8}", found.text)
    await customer.send(f"/v1/tasks/{waiting['id']}/cancel")


async def test_the_manual_and_the_alerts_name_the_metrics_that_exist(market):
    names = set(re.findall(r"# TYPE (piecework_\w+)", (await scrape(market.operator)).text))
    table = re.findall(r"^\| `.*?\|", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE)
    alerts = (ROOT / "deploy/alerts.yml").read_text()
    assert set(re.findall(r"piecework_\w+", " ".join(table))) == names
    assert set(re.findall(r"(piecework_\w+?)(?:_bucket|_count)?\b", alerts)) <= names


async def test_any_worker_answers_for_its_own_team(deployment, market, seller, customer):
    second, outsider = await deployment.start(), await deployment.start()
    await market.inner.monitor.workers.join(slot := WorkerSlot.first_of(2))
    await second.inner.monitor.workers.join(slot._replace(number=1))
    await second.inner.bus.client.flush()
    await seller.sell(ok(word_count=3))
    for process in (market, second, second, outsider):
        await customer.at(process).task()

    for process in (market, second):
        found = await scrape(process.operator)
        assert found.by("worker", "task_seconds_count") == {"0": 1, "1": 2}
        assert found.by("worker", "database_up") == {None: 1}
    assert (await scrape(outsider.operator)).by("worker", "task_seconds_count") == {"0": 1}

    await second.stop()
    assert (await scrape(market.operator)).by("worker", "worker_up") == {"0": 1, "1": 0}


async def test_backlogs_are_read_from_the_database(market, sql):
    await sql.execute("""
        INSERT INTO failed_undos (id, task_id, agent, failed_at, resolved_at)
        VALUES ('a', 't', 'x', now(), NULL), ('b', 't', 'x', now(), now());
        INSERT INTO stripe_events (id, type, livemode, received_at, tries, due_at)
        VALUES ('a', 't', false, now(), 0, now() - interval '1 hour'),
               ('b', 't', false, now(), 0, now() + interval '1 hour'),
               ('c', 't', false, now(), 0, NULL)
    """)
    found = await scrape(market.operator)
    assert found.total("failed_undos") == 1
    assert found.by("queue", "backlog") == {"tasks": 0, "webhooks": 0, "stripe_events": 2}
    assert nonzero(found.by("queue", "backlog_overdue_seconds")).keys() == {"stripe_events"}


async def test_without_postgresql_or_nats_it_is_alive_and_says_why_it_is_not_ready(
    deployment, market, services
):
    assert await statuses(market) == [200, 200, 200]
    async with database_shut(services, deployment):
        assert await statuses(market) == [200, 503, 503]
        assert (await scrape(market.operator)).total("database_up") == 0
        await eventually(lambda: is_failing(market, "Mirror.refresh"))
    await eventually(market.is_healthy)
    assert (await scrape(market.operator)).total("chore_failures_total") > 0

    await market.inner.bus.client.close()
    assert await statuses(market) == [200, 503, 503]
    found = await scrape(market.operator)
    assert (found.total("nats_up"), found.total("database_up")) == (0, 1)


async def is_failing(market, chore):
    return (await scrape(market.operator)).total("chore_failing", chore=chore)


@asynccontextmanager
async def database_shut(services, deployment):
    admin = await asyncpg.connect(services.database_url)
    name = deployment.database_url.rpartition("/")[2]
    await admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    try:
        await admin.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1", name
        )
        yield
    finally:
        await admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        await admin.close()


async def test_a_draining_process_is_alive_and_not_ready(deployment, seller, customer, monkeypatch):
    # The server closes its port at its next tick, which is put off so that it can be asked.
    monkeypatch.setattr(main._Server, "on_tick", uvicorn.Server.on_tick)
    leaving, release = await deployment.start(drain_seconds=30), asyncio.Event()

    async def held(_):
        await release.wait()
        return ok(word_count=3)

    agent = await seller.sell(held)
    ordered = asyncio.create_task(customer.at(leaving).task())
    await eventually(lambda: agent.calls)
    draining = asyncio.create_task(leaving.inner.drain())

    assert await statuses(leaving) == [200, 503, 503]
    release.set()
    assert (await ordered)["status"] == "completed"
    await draining
    monkeypatch.undo()
