"""Monthly plans: their calls, their renewals and their refunds."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from piecework import Agent, AgentError
from tests.harness import capability, failure, manifest, ok, problem
from tests.harness.clocks import SetClock
from tests.harness.endpoints import endpoint_host
from tests.harness.webhooks import listen

START = datetime(2027, 1, 31, 9, tzinfo=UTC)


async def plan_of(seller, price="0.50", calls=3, name="Monthly"):
    asked = {"agent": "acme/agent", "name": name, "price": price, "included_calls": calls}
    return (await seller.send("/v1/plans", asked))["id"]


class Year:
    """Two processes on one clock, and a customer who has just subscribed."""

    async def at(self, moment):
        """The subscription, once both processes have looked at that time."""
        self.clock.set(moment)
        await asyncio.gather(*(market.inner.renewals.run_once() for market in self.markets))
        return await self.customer.read(self.path)

    async def available(self):
        return (await self.customer.balance())["available"]

    async def credit(self, amount):
        grant = {"amount": amount, "reason": "For a test"}
        await self.markets[0].operator.send("/v1/accounts/alice/credits", grant)


@pytest.fixture
async def year(deployment):
    year = Year()
    year.clock = SetClock(START)
    year.markets = [await deployment.start(year.clock) for _ in range(2)]
    year.seller = await year.markets[0].account("acme")
    year.customer = await year.markets[0].account("alice", "10")
    await year.seller.sell(ok(word_count=3))
    year.plan = await plan_of(year.seller, "2.80", calls=4)
    subscription = await year.customer.send("/v1/subscriptions", {"plan": year.plan})
    year.path = f"/v1/subscriptions/{subscription['id']}"
    await year.markets[1].inner.cache.refresh()
    return year


async def test_only_verified_calls_use_the_allowance(deployment):
    market, other = [await deployment.start(price_notice_days=0) for _ in range(2)]
    seller, customer = await market.account("acme"), await market.account("alice", "1")
    price = {"base": "0.10", "included_tool_calls": 0, "per_tool_call": "0.001"}
    endpoint = await seller.sell(failure("invalid_input"), price=price, max_tool_calls=5)
    plan = await plan_of(seller)
    clicks = [customer.at(m).post("/v1/subscriptions", {"plan": plan}) for m in (market, other) * 2]
    assert sorted(a.status_code for a in await asyncio.gather(*clicks)) == [200, 200, 200, 201]
    assert (await market.audit())["platform"] == "0.075000"
    assert (await seller.balance())["earnings"] == "0.425000"
    for _ in range(4):
        assert (await customer.task())["status"] == "failed"

    dearer = price | {"per_tool_call": "0.002"}
    await seller.sell(ok(2, word_count=3), version="2", price=dearer, max_tool_calls=5)
    await other.inner.cache.refresh()
    tasks = await asyncio.gather(*(customer.at(m).task() for m in (market, other) * 3))

    assert Counter((t["charge"]["total"], t["steps"][0]["waived"]) for t in tasks) == {
        ("0.002000", "0.100000"): 3,
        ("0.104000", None): 3,
    }
    [subscription] = (await customer.read("/v1/subscriptions"))["items"]
    assert (subscription["period"]["used_calls"], len(endpoint.calls)) == (3, 4)


async def test_frozen_rates_never_cost_more_than_the_listed_ones(deployment):
    market = await deployment.start(price_notice_days=0)
    seller, customer = await market.account("acme"), await market.account("alice", "1")
    unreachable = {"base": "0.01", "per_tool_call": "1000000000"}
    await seller.sell(ok(word_count=3), price=unreachable, max_tool_calls=10)
    await customer.send("/v1/subscriptions", {"plan": await plan_of(seller)})

    for version, rates, calls, total in [
        ("2", {"per_tool_call": "0.001"}, 11, "0.001000"),
        ("3", {"per_second": "0.001"}, 10_000, "0.000000"),
    ]:
        price = {"base": "0.01"} | rates
        await seller.sell(ok(11, word_count=3), version=version, price=price, max_tool_calls=calls)
        assert (await customer.task())["charge"]["total"] == total


async def test_one_bad_record_keeps_no_other_from_its_renewal_or_statement(deployment, year, sql):
    deployment.is_sabotaged = True
    market, bob = year.markets[0], await year.markets[0].account("bob", "10")
    year.clock.set(START + timedelta(hours=1))
    await bob.send("/v1/subscriptions", {"plan": year.plan})
    await sql.execute("UPDATE accounts SET time_zone = 'Gone/Zone' WHERE name = 'alice'")
    await sql.execute(
        "UPDATE subscriptions SET time_zone = 'Gone/Zone' WHERE id = $1", year.path.split("/")[-1]
    )
    await sql.execute("CLUSTER subscriptions USING subscriptions_pkey")

    year.clock.set(datetime(2027, 3, 1, tzinfo=UTC))
    for chore in (market.inner.renewals.run_once, market.inner.statements.close_hourly):
        with pytest.raises(KeyError, match="Gone/Zone"):
            await chore()

    assert (await bob.balance())["available"] == "4.400000"
    assert len((await bob.read("/v1/statements"))["items"]) == 2


async def test_subscribed_calls_need_no_money_and_are_shared_among_steps(market, seller):
    customer = await market.account("alice", "0.50")
    more = capability("text.more", inputs=["word_count"], outputs=["summary"])
    await seller.sell(ok(word_count=3, summary="Three."), more)
    await customer.send("/v1/subscriptions", {"plan": await plan_of(seller, calls=4)})
    both = {"workflow": [{"capability": "text.count_words"}, {"capability": "text.more"}]}
    quote = await customer.send("/v1/quotes", both | {"input": {"text": "a"}})
    assert (quote["expected"], quote["ceiling"]) == ("0.000000", "0.000000")

    assert (await customer.task(want=["summary"], max_price="0"))["status"] == "completed"
    assert (await customer.task())["status"] == "completed"
    assert problem(await customer.order(**both)) == (402, "insufficient_funds")
    assert problem(await customer.order(quote=quote["id"])) == (409, "quote_stale")
    assert (await customer.task())["status"] == "completed"
    assert problem(await customer.order()) == (402, "insufficient_funds")


async def test_case_12_the_renewal_day_does_not_drift(year):
    await year.credit("10")
    subscription, renewals = await year.at(START + timedelta(days=27)), []
    for _ in range(3):
        renewals.append(subscription["renews_at"][:13])
        subscription = await year.at(datetime.fromisoformat(subscription["renews_at"]))
    assert renewals == ["2027-02-28T09", "2027-03-31T09", "2027-04-30T09"]
    assert await year.available() == "8.800000"

    subscription = await year.at(datetime(2027, 9, 10, tzinfo=UTC))
    assert (subscription["renews_at"][:10], await year.available()) == ("2027-10-10", "6.000000")


async def test_a_failed_renewal_is_tried_again_and_then_ends(year):
    listener = await listen(year.customer)
    await year.at(datetime(2027, 3, 1, tzinfo=UTC))
    await year.at(datetime(2027, 4, 1, tzinfo=UTC))

    failed = await year.at(datetime(2027, 5, 1, tzinfo=UTC))
    assert (failed["status"], await year.available()) == ("past_due", "1.600000")
    assert "costs 2.800000" in failed["reason"]
    assert (await year.customer.task())["charge"]["total"] == "0.100000"

    await year.credit("1.30")
    renewed = await year.at(datetime(2027, 5, 3, tzinfo=UTC))
    assert (renewed["status"], renewed["renews_at"][:10]) == ("active", "2027-06-03")
    assert (await year.at(datetime(2027, 6, 9, tzinfo=UTC)))["status"] == "past_due"
    assert (await year.at(datetime(2027, 6, 11, tzinfo=UTC)))["status"] == "ended"
    assert Counter(each["event"] for each in await listener.deliveries()) == {
        "subscription.renewed": 3,
        "subscription.renewal_failed": 2,
        "subscription.ended": 1,
        "task.completed": 1,
    }


async def test_a_plan_is_changed_later_or_now_and_cancelled(year):
    customer, seller = year.customer, year.seller
    small, large = await plan_of(seller, "1", 1, "Small"), await plan_of(seller, "3", 9, "Large")
    assert problem(await customer.post("/v1/subscriptions", {"plan": large})) == (409, "conflict")
    await customer.task()
    await year.at(START + timedelta(days=13, hours=23))

    for _ in range(2):
        changed = await customer.send(f"{year.path}/change", {"plan": large, "now": True})
    assert (changed["renews_at"][:10], await year.available()) == ("2027-03-14", "5.600000")
    for _ in range(9):
        await customer.task()
    await customer.send(f"{year.path}/change", {"plan": small, "now": True})
    assert await year.available() == "4.600000"

    later = await customer.send(f"{year.path}/change", {"plan": large})
    assert (later["plan"]["name"], later["next_plan"]) == ("Small", large)
    assert (await year.at(datetime(2027, 3, 15, tzinfo=UTC)))["plan"]["name"] == "Large"
    assert (await customer.send(f"{year.path}/cancel"))["renews_at"] is None
    assert (await customer.send("/v1/subscriptions", {"plan": large}))["renews_at"]
    await customer.send(f"{year.path}/cancel")
    assert (await customer.task())["charge"]["total"] == "0.000000"
    assert (await year.at(datetime(2027, 4, 15, tzinfo=UTC)))["status"] == "ended"
    assert await year.available() == "1.600000"
    assert problem(await seller.get(year.path)) == (404, "not_found")


async def test_days_on_which_the_listing_is_away_are_refunded(year):
    async def refunded_by(**later):
        return (await year.at(START + timedelta(**later)))["period"]["refunded"]

    async def refunded_after_watching(minutes, **since):
        return [await refunded_by(minutes=n, **since) for n in range(0, minutes + 1, 4)][-1]

    await year.seller.send("/v1/agents/acme/agent/pause")
    await year.markets[1].inner.cache.refresh()
    assert await refunded_after_watching(56, hours=2) == "0.000000"
    # In the hours between, the marketplace was down and saw nothing.
    assert await refunded_after_watching(0, hours=20) == "0.000000"
    assert await refunded_after_watching(8, hours=20) == "0.100000"
    assert await refunded_after_watching(128, days=1, hours=22.95) == "0.300000"
    assert (await year.seller.balance())["earnings"] == "2.125000"

    await year.seller.send("/v1/agents/acme/agent/resume")
    await year.markets[1].inner.cache.refresh()
    assert await refunded_by(days=10) == "0.300000"
    async with failing_agent().serving(year.markets[0].url, year.seller.key):
        await retire(year, "1.0.0")
    await year.markets[1].inner.cache.refresh()
    await refunded_after_watching(64, days=26)
    await year.seller.delete(f"/v1/plans/{year.plan}")
    ended = await year.at(START + timedelta(days=40))
    assert (ended["period"]["refunded"], ended["reason"]) == ("0.400000", "Its plan was retired.")
    assert await year.available() == "7.600000"


async def retire(year, version):
    """Otherwise it would stand in for the version that replaced it."""
    await year.seller.send("/v1/agents/acme/agent/retire", {"version": version})


async def refunded_after_calls(year, day, caller=None, calls_a_look=1):
    """What has been refunded after an hour of that day, which begins with three calls."""
    await year.markets[0].inner.renewals.run_once()
    for minutes in range(0, 65, 4):
        year.clock.set(START + timedelta(days=day, minutes=minutes))
        for _ in range(calls_a_look if minutes else 3):
            await (caller or year.customer).order(agent="acme/agent")
        await year.markets[0].inner.renewals.run_once()
    return (await year.customer.read(year.path))["period"]["refunded"]


async def test_a_listing_that_fails_every_call_is_away(year):
    uncalled = capability("text.other")
    agent = await year.seller.sell(failure(), uncalled, version="2")
    await retire(year, "1.0.0")
    assert await refunded_after_calls(year, 1) == "0.100000"

    agent.answer = ok(word_count="Not a number")
    assert await refunded_after_calls(year, 2, calls_a_look=0) == "0.200000"

    agent.answer = failure("invalid_input")
    assert await refunded_after_calls(year, 3) == "0.200000"


def failing_agent():
    agent = Agent("agent", version="2", description="Fails.")

    @agent.capability("text.count_words", outputs=["word_count"], price="0.10")
    async def count(text: str):
        """Counts nothing."""
        raise AgentError("broken", "It broke.")

    return agent


async def test_a_python_agent_that_fails_every_call_is_away(year):
    async with failing_agent().serving(year.markets[0].url, year.seller.key):
        await retire(year, "1.0.0")
        assert await refunded_after_calls(year, 1) == "0.100000"


async def test_one_strangers_failed_calls_refund_nothing(year):
    stranger = await year.markets[0].account("bob", "1")
    await year.seller.sell(failure(), version="2")
    await retire(year, "1.0.0")
    assert await refunded_after_calls(year, 1, stranger) == "0.000000"


async def test_errors_refund_no_used_call_but_an_unreachable_endpoint_does(year):
    for _ in range(4):
        await year.customer.task()
    await year.seller.sell(failure(message="This input breaks it."), version="2")
    await retire(year, "1.0.0")
    assert await refunded_after_calls(year, 1) == "0.000000"

    async with endpoint_host() as host:
        gone = {"kind": "http", "url": host(None).url}
        await year.seller.send("/v1/agents", manifest(version="3", runtime=gone))
    await retire(year, "2")
    assert await refunded_after_calls(year, 2) == "0.100000"


async def test_a_clock_that_is_behind_refunds_no_month_twice(year):
    other = await plan_of(year.seller, "2.80", name="Other")
    for plan, seconds in ((other, 60), (year.plan, 30)):
        year.clock.set(START + timedelta(seconds=seconds))
        await year.customer.send(f"{year.path}/change", {"plan": plan, "now": True})
    assert await year.available() == "7.100000"


async def test_a_plan_is_refused_with_its_cause(market, seller, rival, customer):
    await seller.sell(ok(word_count=3))
    plan = await plan_of(seller, "5")
    asked = {"agent": "acme/agent", "name": "Monthly", "price": "5", "included_calls": 3}

    assert await plan_of(seller, "5") == plan
    for party, changes, refusal in [
        (rival, {}, (404, "not_found")),
        (seller, {"price": "6"}, (409, "conflict")),
        (seller, {"price": "-1"}, (400, "invalid_request")),
        (seller, {"included_calls": 0}, (400, "invalid_request")),
    ]:
        assert problem(await party.post("/v1/plans", asked | changes)) == refusal
    for party, id, refusal in [
        (customer, plan, (402, "insufficient_funds")),
        (customer, "plan_0", (404, "not_found")),
        (seller, plan, (409, "conflict")),
    ]:
        assert problem(await party.post("/v1/subscriptions", {"plan": id})) == refusal
    assert (await customer.read("/v1/subscriptions"))["items"] == []
    assert (await customer.balance())["available"] == "1.000000"
    on_sale = await market.stranger.read("/v1/agents/acme/agent/plans")
    assert [each["id"] for each in on_sale["items"]] == [plan]
