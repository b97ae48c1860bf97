"""Keys with budgets, and the events that tell of money running out."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import product
from random import Random
from zoneinfo import ZoneInfo

import pytest

from piecework_metering.budgets import period_at
from tests.harness import capability, eventually, failure, never, ok, problem
from tests.harness.clocks import SetClock
from tests.harness.statements import move
from tests.harness.webhooks import listen


async def standing(owner, key):
    keys = (await owner.read("/v1/keys"))["items"]
    return next(each["budget"] for each in keys if each["id"] == key.key_id)


async def test_no_race_over_two_processes_overruns_a_budget(deployment, market, seller, customer):
    other = await deployment.start()
    await seller.sell(ok(word_count=3))
    listener = await listen(customer, events=["budget.low", "budget.exceeded", "balance.low"])
    await customer.request("PATCH", "/v1/account", json={"low_balance": "0.60"})
    key = await customer.new_key(budget={"amount": "0.55", "period": "total"})

    answers = await asyncio.gather(*(key.at(each).order() for each in [market, other] * 15))

    assert Counter(answer.status_code for answer in answers) == {201: 5, 402: 25}
    assert {problem(a) for a in answers if a.status_code == 402} == {(402, "budget_exceeded")}
    assert await standing(customer, key) == {
        "amount": "0.550000",
        "period": "total",
        "spent": "0.500000",
        "held": "0.000000",
        "left": "0.050000",
        "resets_at": None,
    }
    assert (await customer.task())["status"] == "completed"

    for _ in range(2):
        await asyncio.gather(market.inner.alerts.run_once(), other.inner.alerts.run_once())
    told = {notice["type"]: notice["data"] for notice in await listener.notices(3)}
    assert told["budget.low"]["spent"] == "0.500000"
    assert told["budget.exceeded"]["key_id"] == key.key_id
    assert told["balance.low"]["currency"] == "USD"
    assert len(await listener.deliveries()) == 3

    await market.operator.send("/v1/accounts/alice/credits", {"amount": "0.25", "reason": "More"})
    await market.inner.alerts.run_once()
    await customer.task()
    await market.inner.alerts.run_once()
    assert (await listener.notices(4))[-1]["data"]["available"] == "0.550000"


async def test_a_budget_starts_afresh_by_the_accounts_clock(deployment):
    clock = SetClock(datetime(2027, 1, 31, 14, 59, tzinfo=UTC))
    market = await deployment.start(clock)
    seller, customer = await market.account("acme"), await market.account("alice", "9")
    await seller.sell(ok(word_count=3))
    wrong = await customer.request("PATCH", "/v1/account", json={"time_zone": "Asia/Tokio"})
    assert "asia/tokyo" in wrong.json()["detail"]
    await customer.request("PATCH", "/v1/account", json={"time_zone": "asia/tokyo"})
    daily, monthly = [
        await customer.new_key(budget={"amount": "0.10", "period": period})
        for period in ("day", "month")
    ]

    async def answers():
        return [(await key.order()).status_code for key in (daily, monthly)]

    assert [await answers(), await answers()] == [[201, 201], [402, 402]]
    assert "afresh at 2027-01-31T15:00:00Z" in (await daily.order()).json()["detail"]
    clock.set(datetime(2027, 1, 31, 15, tzinfo=UTC))
    assert await answers() == [201, 201]
    clock.set(datetime(2027, 2, 1, 15, tzinfo=UTC))
    assert await answers() == [201, 402]
    assert (await standing(customer, monthly))["resets_at"] == "2027-02-28T15:00:00Z"

    operator = market.operator
    await operator.request("PATCH", "/v1/account", json={"time_zone": "Asia/Tokyo"})
    own = await operator.new_key(budget={"amount": "1", "period": "day"})
    assert (await standing(operator, own))["resets_at"] == "2027-02-02T15:00:00Z"
    for path in ("/v1/revenue", "/v1/usage"):
        assert (await operator.read(path))["time_zone"] == "Asia/Tokyo"


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
async def test_a_period_that_has_begun_keeps_its_bounds(deployment, zone):
    """At this moment both zones are in another day and month than the account's own."""
    east = zone == "Pacific/Kiritimati"
    clock = SetClock(datetime(2027, 1, 31, 12, tzinfo=UTC) + timedelta(hours=0 if east else 18))
    market, other = await deployment.start(clock), await deployment.start(clock)
    seller, customer = await market.account("acme"), await market.account("alice", "9")
    await seller.sell(ok(word_count=3))
    keys = [
        await customer.new_key(budget={"amount": "0.10", "period": p}) for p in ("day", "month")
    ]
    assert [(await key.order()).status_code for key in keys] == [201, 201]
    before = [await standing(customer, key) for key in keys]

    for each in (zone, "Asia/Kathmandu", zone):
        await move(customer, each)
        await other.inner.cache.refresh()
        for key, server in product(keys, (market, other)):
            assert problem(await key.at(server).order()) == (402, "budget_exceeded")
        assert [await standing(customer, key) for key in keys] == before

    for key, ended in zip(keys, before, strict=True):
        clock.set(datetime.fromisoformat(ended["resets_at"]))
        assert [(await key.order()).status_code for _ in range(2)] == [201, 402]
        resets_at = datetime.fromisoformat((await standing(customer, key))["resets_at"])
        assert resets_at.astimezone(ZoneInfo(zone)).hour == 0


@pytest.mark.parametrize(("kind", "least_days"), [("day", 0.95), ("month", 26)])
def test_no_run_of_zone_changes_shortens_a_period_or_brings_one_back(kind, least_days):
    zones = ["Pacific/Kiritimati", "Pacific/Honolulu", "Etc/GMT+12", "Europe/Paris", "Asia/Kabul"]
    random, now, zone, kept, seen = Random(3), datetime(2027, 1, 1, tzinfo=UTC), "UTC", None, set()
    for _ in range(2_000):
        period = period_at(now, zone, kind, kept)
        assert period.ends_at - now >= timedelta(days=least_days)
        assert period.label not in seen
        seen.add(period.label)
        for _ in range(random.randrange(3)):
            now += (period.ends_at - now) * random.random()
            kept, zone = period_at(now, zone, kind, kept), random.choice(zones)
            assert period_at(now, zone, kind, kept) == period
        now = period.ends_at


async def test_a_budget_counts_holds_and_gets_back_what_was_not_spent(seller, rival, customer):
    endpoint = await seller.sell(never)
    dear = await rival.sell(ok(word_count=3), price="0.50")
    key = await customer.new_key(budget={"amount": "0.15", "period": "month"})

    # Without trials there is no cross-check, which would call the dear rival unpaid.
    running = await key.task(wait=0, trials=False)
    await eventually(lambda: endpoint.calls)
    assert (await standing(customer, key))["held"] == "0.100000"
    assert problem(await key.order()) == (402, "budget_exceeded")
    await key.send(f"/v1/tasks/{running['id']}/cancel")
    await key.wait_for(running)
    assert (await standing(customer, key))["left"] == "0.050000"

    await seller.sell(failure(), name="cheap", price="0.05")
    assert (await key.task(trials=False))["status"] == "failed"
    assert (await standing(customer, key))["left"] == "0.050000"
    assert dear.calls == []


async def test_a_budgeted_key_cannot_free_itself(market, seller, customer):
    await seller.sell(ok(word_count=3), capability("text.free", price="0"))
    plan = {"agent": "agent", "name": "All", "price": "0.50", "included_calls": 100}
    plan = await seller.send("/v1/plans", plan)
    nothing = {"amount": "0", "period": "day"}
    key = await customer.new_key(budget=nothing, scopes=["read", "buy", "manage"])
    operator = await market.operator.new_key(budget=nothing)

    for refused in (
        await key.post("/v1/keys", {"name": "freer"}),
        await key.post("/v1/keys", {"name": "as tight", "budget": nothing}),
        await key.post("/v1/subscriptions", {"plan": plan["id"]}),
        await key.request("PATCH", "/v1/account", json={"time_zone": "Pacific/Kiritimati"}),
        await operator.post("/v1/accounts", {"name": "proxy"}),
    ):
        assert problem(refused) == (403, "forbidden")
        assert "budget" in refused.json()["detail"]
    assert problem(await key.order()) == (402, "budget_exceeded")
    assert (await key.task(capability="text.free"))["status"] == "completed"
    for budget in ({"amount": "-1", "period": "day"}, {"amount": "1", "period": "week"}):
        answer = await customer.post("/v1/keys", {"name": "k", "budget": budget})
        assert problem(answer) == (400, "invalid_request")
