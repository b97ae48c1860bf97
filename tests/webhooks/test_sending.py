import asyncio
from datetime import datetime, timedelta

from aiohttp import web

from piecework.server.jobs import pause_after
from piecework.server.webhooks.outbox import NOTICES_AT_ONCE
from tests.harness import eventually, never, ok
from tests.harness.files import LaterClock
from tests.harness.servers import end
from tests.harness.webhooks import listen


def test_pauses_double_up_to_an_hour():
    pauses = [pause_after(tries, 5).total_seconds() for tries in (1, 2, 3, 10, 11, 10_000)]
    assert pauses == [5, 10, 20, 2_560, 3_600, 3_600]
    assert pause_after(3, 7_200) == timedelta(hours=2)


async def test_a_notice_is_retried_for_a_day_and_forgotten_after_a_week(deployment):
    market = await deployment.start(clock := LaterClock(), webhook_retry_seconds=60)
    customer, sender = await market.account("alice", credit="1"), market.inner.webhooks.sender
    await (await market.account("acme")).sell(ok(word_count=3))
    statuses = iter([500, 404, 204])
    flaky = await listen(customer, lambda _: web.Response(status=next(statuses)))
    dead = await listen(customer, lambda _: web.Response(status=503))
    await customer.task()

    for tries, http_status in ((1, 500), (2, 404)):
        delivery = await flaky.latest(status="pending", tries=tries, http_status=http_status)
        assert delivery["error"] == f"The endpoint answered HTTP {http_status}."
        assert datetime.fromisoformat(delivery["next_try_at"]) > clock.now()
        clock.ahead += timedelta(seconds=61 * tries)
        sender.wake()
    await flaky.latest(status="delivered", tries=3, error=None, next_try_at=None)
    first, *repeats = await flaky.notices(3)
    assert (repeats, flaky.ids) == ([first] * 2, [delivery["id"]] * 3)

    clock.ahead = timedelta(days=1)
    await dead.latest(status="failed", http_status=503, next_try_at=None)
    await sender.clear()
    assert len(await dead.deliveries()) == 1
    clock.ahead = timedelta(days=8)
    await sender.clear()
    assert await dead.deliveries() == await flaky.deliveries() == []


async def test_two_processes_send_each_notice_once_past_an_endpoint_that_hangs(
    deployment, market, seller, customer, monkeypatch
):
    monkeypatch.setattr("piecework_schemas.limits.NOTICE_SECONDS", 600)
    other = await market.account("bob", credit="1")
    await seller.sell(ok(word_count=3), price="0.001")
    hanging, listener = await listen(other, never), await listen(customer)
    markets, count = (market, await deployment.start()), 3 * NOTICES_AT_ONCE
    for party in (other, customer):
        await asyncio.gather(*(party.at(markets[n % 2]).task() for n in range(count)))

    async def is_all_delivered():
        return {each["status"] for each in await listener.deliveries()} == {"delivered"}

    await eventually(is_all_delivered)
    assert len(listener.ids) == len(set(listener.ids)) == count
    assert {each["tries"] for each in await hanging.deliveries()} == {0, 1}

    await other.delete(hanging.path)
    assert (await other.task())["status"] == "completed"
    assert (await other.get(f"{hanging.path}/deliveries")).status_code == 404


async def test_a_notice_outlives_the_process_that_was_sending_it(deployment):
    doomed = await deployment.spawn()
    customer = await doomed.account("alice", credit="1")
    await (await doomed.account("acme")).sell(ok(word_count=3))
    listener = await listen(customer, never)
    await customer.task()
    await listener.notices(1)
    await end(doomed.process)

    listener.endpoint.answer = b""
    listener.party = customer.at(await deployment.start(clock := LaterClock()))
    clock.ahead = timedelta(seconds=31)
    delivery = await listener.latest(status="delivered", tries=2)
    assert listener.ids == [delivery["id"]] * 2
