"""What a quarantine does to money: frozen earnings, and the refund of everyone since a time."""

import asyncio
from functools import partial

import pytest

from piecework.server.billing import bulk_refunds
from tests.harness import eventually, ok
from tests.harness.payouts import DAY, WAIT, Town, owed, payouts_of, told
from tests.harness.refusals import refusal
from tests.harness.stripe import paying
from tests.harness.webhooks import listen

LISTING = "/v1/agents/acme/agent"
WHY = {"reason": "It always answers 7"}
PARTS = "total", "waiting", "frozen", "payable"

stripe = paying.stripe


@pytest.fixture
async def town(stripe, deployment):
    return await Town.found(deployment, stripe.clock, stripe)


async def with_an_honest_listing(town):
    """Each task earns 85.00 from `agent`, and 17.00 from `honest`, which does other work."""
    acme = await town.developer(price="100")
    job = {"id": "text.summarize", "outputs": ["summary"], "price": "20"}
    await acme.sell(ok(summary="Three words."), name="honest", **job)
    return acme


async def record(town, amount, **more):
    payment = {"amount": amount, "reference": f"Wire of {amount}", **more}
    return await town.operator.post("/v1/accounts/acme/payouts", payment, headers=town.once())


async def test_no_kind_of_payout_takes_what_a_quarantined_listing_has_not_been_paid(town):
    acme = await with_an_honest_listing(town)
    await town.earn(acme)
    town.clock.seconds += WAIT
    assert (await record(town, "60")).is_success  # 25.00 of the listing's is carried over.
    await town.earn(acme)
    await town.customer.task(capability="text.summarize")
    town.clock.seconds += WAIT

    assert (await town.operator.send(f"{LISTING}/quarantine", WHY))["frozen"] == "110.000000"
    await town.earn(acme)
    assert await owed(acme, *PARTS) == ("212.000000", "0.000000", "195.000000", "17.000000")
    assert "Only 17.000000 is payable" in (await record(town, "18")).json()["detail"]
    assert "frozen" in (await record(town, "18", advance=True)).json()["detail"]
    (line,) = (await town.run())["lines"]
    assert (line["amount"], line["frozen"]) == ("17.000000", "195.000000")
    town.clock.seconds += WAIT
    assert (await town.run())["total"] == "0.000000"
    assert await owed(acme, *PARTS) == ("195.000000", "0.000000", "195.000000", "0.000000")

    await town.operator.send(f"{LISTING}/quarantine/release", {"reason": "It was right"})
    assert (await town.pay(acme))["amount"] == "195.000000"
    assert town.sent_to(acme) == [1_700, 19_500]


async def test_a_payout_that_is_booked_but_not_sent_is_stopped_by_a_quarantine(town, monkeypatch):
    monkeypatch.setattr("piecework.server.billing.payouts.runs.SENDING_SECONDS", 0)
    acme = await town.due(price="100")
    assert (await town.pay(acme))["status"] == "pending"
    await town.operator.send(f"{LISTING}/quarantine", WHY)
    await town.follow_up(600)
    assert [payout["status"] for payout in await payouts_of(acme)] == ["failed"]
    assert await owed(acme, "frozen", "payable") == ("85.000000", "0.000000")
    assert town.sent_to(acme) == []


async def test_a_checkers_fee_is_paid_out_and_lowers_what_is_frozen(town):
    umpire = await town.market.account("umpire")
    job = {"id": "text.check_count", "inputs": ["word_count"], "outputs": ["check_passed"]}
    await umpire.sell(ok(check_passed=True), price="20", **job)
    acme, checker = await town.market.account("acme"), {"agents": ["umpire/agent"]}
    await acme.sell(ok(word_count=3), price="100", checker=checker | {"capability": job["id"]})
    for earned in ("20.000000", "40.000000"):
        await town.customer.task()
        await eventually(partial(is_owed, umpire, earned))
        if earned == "20.000000":
            town.clock.seconds += WAIT
            assert await owed(acme, *PARTS) == ("65.000000", "0.000000", "0.000000", "65.000000")
            assert (await record(town, "65")).is_success

    await town.operator.send(f"{LISTING}/quarantine", WHY)
    assert await owed(acme, *PARTS) == ("65.000000", "0.000000", "65.000000", "0.000000")
    assert await owed(umpire, "waiting", "payable") == ("20.000000", "20.000000")


async def test_everyone_since_a_time_is_refunded_once_in_batches(town, deployment, monkeypatch):
    monkeypatch.setattr(bulk_refunds, "CHARGES_PER_BATCH", 1)
    acme, operator, alice = await with_an_honest_listing(town), town.operator, town.customer
    bob = await town.market.account("bob", credit="1000")
    notices = await listen(alice, events=["task.refunded", "contest.decided"])
    before = await town.earn(acme)
    town.clock.seconds += 60
    asked = {"since": town.clock.now().isoformat(), **WHY}
    partly, contested, *_ = [await town.earn(acme) for _ in range(7)]
    await alice.task(capability="text.summarize")
    await operator.send(f"/v1/tasks/{partly['id']}/refunds", {"amount": "30", "reason": "Goodwill"})
    await alice.send(f"/v1/tasks/{contested['id']}/contest", {"reason": "It is not 7"})
    plan = {"agent": "agent", "name": "Monthly", "price": "300", "included_calls": 10}
    plan = await acme.send("/v1/plans", plan)
    subscription = await bob.send("/v1/subscriptions", {"plan": plan["id"]})
    await bob.task()
    await operator.send(f"{LISTING}/quarantine", WHY)

    assert "operator" in refusal(await acme.post(f"{LISTING}/refunds", asked), 403)
    shown = await operator.send(f"{LISTING}/refunds", asked | {"dry_run": True})
    totals = {"amount": "970.000000", "charges": 7, "subscription_months": 1, "customers": 2}
    assert (shown["planned"], shown["refunded"]) == (totals, "0.000000")
    town.clock.seconds += 60
    later = await town.earn(acme)

    other = operator.at(await deployment.start(town.clock, **town.stripe.settings))
    asked["until"] = shown["until"]
    made = await asyncio.gather(
        *(
            party.send(f"{LISTING}/refunds", asked, headers=town.once(key))
            for party, key in ((operator, "first"), (other, "first"), (other, "second"))
        )
    )
    assert made[0]["id"] == made[1]["id"] != made[2]["id"]

    async def all_done():
        found = (await acme.read("/v1/bulk-refunds"))["items"]
        return all(each["status"] == "done" for each in found) and found

    assert sum(float(each["refunded"]) for each in await eventually(all_done)) == 970
    assert (await bob.balance())["available"] == "1000.000000"
    assert (await bob.read(f"/v1/subscriptions/{subscription['id']}"))["status"] == "ended"
    receipts = [await alice.wait_for(task) for task in (before, partly, contested, later)]
    refunded = [receipt["charge"].get("refunded") for receipt in receipts]
    assert refunded == [None, "100.000000", "100.000000", None]
    assert (await alice.read("/v1/contests"))["items"][0]["status"] == "upheld"
    assert sum(each["reason"] == WHY["reason"] for each in await told(notices, 9)) == 7
    assert await owed(acme, "total", "frozen") == ("187.000000", "170.000000")


async def test_a_charge_of_a_running_task_is_refunded_once_the_task_has_ended(town):
    acme, may_answer = await town.developer(price="1"), asyncio.Event()

    async def slow(_):
        await may_answer.wait()
        return ok(summary="Three words.")

    job = {"id": "text.summarize", "inputs": ["word_count"], "outputs": ["summary"]}
    second = await (await town.market.account("rival")).sell(slow, **job)
    asked = {"since": town.clock.now().isoformat(), **WHY}
    task = await town.customer.task(want=["summary"], wait=0)
    await eventually(lambda: second.requests)
    refund = await town.operator.send(f"{LISTING}/refunds", asked)
    assert (refund["status"], refund["refunded"]) == ("running", "0.000000")

    may_answer.set()
    await town.customer.wait_for(task)
    town.clock.seconds += DAY
    await town.market.inner.bulk_refunds.run_due()
    await eventually(partial(is_owed, acme, "0.000000"))
    assert (await town.customer.wait_for(task))["charge"]["refunded"] == "1.000000"


async def is_owed(developer, amount):
    return await owed(developer) == amount
