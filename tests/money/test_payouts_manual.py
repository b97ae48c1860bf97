"""Earnings, the waiting period and payouts by hand, where there is no Stripe."""

import asyncio
from decimal import Decimal

import pytest

from tests.cli.terminal import data, says
from tests.harness.clocks import SkippingClock
from tests.harness.payouts import DAY, WAIT, Town, amounts, items_of, owed, payouts_of, told
from tests.harness.refusals import refusal
from tests.harness.webhooks import listen

PATH = "/v1/accounts/acme/payouts"


@pytest.fixture
async def town(deployment):
    return await Town.found(deployment, SkippingClock())


async def record(town, amount, reference, **more):
    payment = {"amount": amount, "reference": reference, **more}
    return await town.operator.send(PATH, payment, headers=town.once())


async def refund(town, task, amount):
    asked = {"amount": amount, "reason": "For a test"}
    await town.operator.send(f"/v1/tasks/{task['id']}/refunds", asked, headers=town.once())


async def test_earnings_wait_and_the_items_add_up_even_with_a_late_charge(deployment, town):
    behind = await deployment.start(SkippingClock())
    acme = await town.developer()
    first = await town.earn(acme)
    town.clock.seconds += WAIT - DAY
    second = await town.earn(acme)
    assert await owed(acme, "waiting", "payable", "method") == ("34.017000", "0.000000", "manual")
    assert await owed(acme, "next_payable_at") > (second["created_at"],)
    town.clock.seconds += DAY
    assert await owed(acme, "waiting", "payable") == ("17.008500", "17.008500")

    dry = await town.run(dry_run=True)
    assert [(x["account"], x["amount"], x["skipped"]) for x in dry["lines"]] == [
        ("acme", "17.000000", None)
    ]
    assert "no Stripe key" in dry["warnings"][0]
    assert "payouts record" in refusal(await town.operator.post("/v1/payout-runs", {}), 409)
    assert "no Stripe key" in refusal(await acme.post("/v1/payout-account/links", {}), 409)

    one = await record(town, "17", "Wire 1")
    late = await town.earn(acme, behind)
    items = await items_of(acme, one)
    assert [item["task_id"] for item in items] == [None, first["id"], None]
    assert amounts(items)[1:] == [("fee", "17.008500"), ("carried_over", "-0.008500")]

    town.clock.seconds += WAIT
    two = await record(town, "34.0255", "Wire 2")
    items = await items_of(acme, two)
    assert {item["task_id"] for item in items[1:-1]} == {second["id"], late["id"]}
    assert (two["carried_in"], two["carried_over"]) == ("0.008500", "0.000000")
    assert await owed(acme) == "0.000000"
    assert (await town.market.audit())["paid_out"] == "51.025500"


async def test_a_refund_of_a_fee_that_is_waiting_delays_no_other_earnings(town):
    acme = await town.developer()
    await town.earn(acme)
    town.clock.seconds += WAIT
    task = await town.earn(acme)
    plan = {"agent": "acme/agent", "name": "Monthly", "price": "10", "included_calls": 1}
    plan = await acme.send("/v1/plans", plan)
    await town.customer.send("/v1/subscriptions", {"plan": plan["id"]})
    await refund(town, task, "10")
    assert await owed(acme, "waiting", "payable") == ("17.008500", "17.008500")
    everyone = {"since": task["created_at"], "reason": "For a test"}
    await town.operator.send("/v1/agents/acme/agent/refunds", everyone)
    assert await owed(acme, "waiting", "payable") == ("0.000000", "17.008500")

    items = await items_of(acme, await record(town, "17", "Wire 1"))
    assert amounts(items)[1:] == [("fee", "17.008500"), ("carried_over", "-0.008500")]
    town.clock.seconds += WAIT
    assert await owed(acme, "total", "payable") == ("0.008500", "0.008500")


async def test_the_days_that_a_subscription_has_yet_to_run_are_not_paid_out(town):
    acme = await town.developer()
    plan = {"agent": "acme/agent", "name": "Monthly", "price": "60", "included_calls": 1}
    plan = await acme.send("/v1/plans", plan)
    await town.customer.send("/v1/subscriptions", {"plan": plan["id"]})
    town.clock.seconds += WAIT

    waiting, payable = map(Decimal, await owed(acme, "waiting", "payable"))
    assert waiting + payable == 51
    assert 23 < payable < 25.51  # 14 days of a month of 28 to 31
    whole = {"amount": "51", "reference": "Wire 1"}
    refused = await town.operator.post("/v1/accounts/acme/payouts", whole, headers=town.once("1"))
    assert refused.is_client_error
    await record(town, str(int(payable)), "Wire 2")
    await acme.delete("/v1/agents/acme/agent")
    assert 0 <= Decimal(await owed(acme)) < 3


async def test_a_refund_after_a_payout_is_repaid_by_later_earnings(town):
    acme = await town.developer()
    task = await town.earn(acme)
    town.clock.seconds += WAIT
    await record(town, "17", "Wire 1")
    await refund(town, task, "10")
    assert await owed(acme, "total", "payable") == ("-8.491500", "-8.491500")
    (line,) = (await town.run("acme", dry_run=True))["lines"]
    assert (line["amount"], line["skipped"]) == ("0.000000", "below_minimum")

    plan = {"agent": "acme/agent", "name": "Monthly", "price": "10", "included_calls": 1}
    await town.earn(acme)
    await town.customer.send(
        "/v1/subscriptions", {"plan": (await acme.send("/v1/plans", plan))["id"]}
    )
    await town.earn(acme)
    assert await owed(acme, "waiting", "payable") == ("25.508500", "-8.491500")
    town.clock.seconds += 32 * 86_400

    items = await items_of(acme, await record(town, "17.01", "Wire 2"))
    assert amounts(items) == [
        ("carried_in", "0.008500"),
        ("refund_fee", "-8.500000"),
        ("fee", "17.008500"),
        ("subscription_fee", "8.500000"),
        ("carried_over", "-0.007000"),
    ]
    assert (items[1]["task_id"], items[1]["capability"]) == (task["id"], "text.count_words")


async def test_a_payment_and_its_return_are_each_booked_once(deployment, town):
    operators = (town.operator, (await deployment.start(town.clock)).operator)
    acme, payment = await town.due(), {"amount": "17", "reference": "Wire 1"}
    listener = await listen(acme, events=["payout.paid", "payout.reversed"])

    async def at_once(path, body, key):
        posts = (each.send(path, body, headers=town.once(key)) for each in operators * 3)
        first, *others = await asyncio.gather(*posts)
        assert others == [first] * 5
        return first

    payout = await at_once(PATH, payment, "a")
    assert (payout["status"], payout["method"]) == ("paid", "manual")
    post, returns = town.operator.post, f"/v1/payouts/{payout['id']}/returns"
    changed = payment | {"amount": "1"}
    assert "different payout" in refusal(await post(PATH, changed, headers=town.once("a")), 409)
    assert "already has" in refusal(await post(PATH, payment, headers=town.once()), 409)

    part = await at_once(returns, {"reason": "A fee", "amount": "2"}, "b")
    assert (part["status"], part["returned"]) == ("paid", "2.000000")
    rest, excess = {"reason": "Bounced"}, {"reason": "Bounced", "amount": "15.000001"}
    assert "different" in refusal(await post(returns, rest, headers=town.once("b")), 409)
    assert "Only 15.000000" in refusal(await post(returns, excess, headers=town.once()), 409)
    assert (await at_once(returns, rest, "c"))["status"] == "reversed"
    assert "Only 0.000000" in refusal(await post(returns, rest, headers=town.once()), 409)
    assert await owed(acme, "total", "payable") == ("17.008500", "17.008500")
    returned = {each["returned"] for each in await told(listener, 3)}
    assert returned == {"0.000000", "2.000000", "17.000000"}
    events = sorted(each["event"] for each in await listener.deliveries())
    assert events == ["payout.paid", "payout.reversed", "payout.reversed"]

    rivals = (
        each.post(PATH, payment | {"reference": f"Wire {2 + n}"}, headers=town.once())
        for n, each in enumerate(operators * 2)
    )
    assert sorted(r.status_code for r in await asyncio.gather(*rivals)) == [201, 402, 402, 402]
    assert [kind for kind, _ in amounts(await items_of(acme, (await payouts_of(acme))[-1]))] == [
        "carried_in",
        "payout_returned",
        "payout_returned",
        "carried_over",
    ]
    advance = await record(town, "5", "Wire 9", advance=True)
    assert advance["carried_over"] == await owed(acme) == "-4.991500"
    liabilities = (await town.operator.read("/v1/revenue"))["closing"]
    assert (liabilities["earnings"], liabilities["earnings_debts"]) == ("0.000000", "4.991500")


async def test_who_may_do_what_and_bad_input(town):
    acme, alice, operator = await town.due(), town.customer, town.operator
    payment = {"amount": "1", "reference": "Wire 1"}
    payout = await operator.send(PATH, payment, headers=town.once("first"))
    one = f"/v1/payouts/{payout['id']}"

    assert await payouts_of(alice) == []
    assert await payouts_of(operator) == await payouts_of(acme) == [payout]
    assert await operator.read("/v1/earnings?account=acme") == await acme.read("/v1/earnings")
    for path in (one, f"{one}/items", "/v1/earnings?account=acme", "/v1/payouts?account=acme"):
        refusal(await alice.get(path), 404)
        refusal(await (await acme.new_key(scopes=["buy"])).get(path), 403)
    for path, body in ((PATH, payment), (f"{one}/returns", {"reason": "x"})):
        refusal(await acme.post(path, body, headers=town.once()), 403)
        assert "Idempotency-Key" in refusal(await operator.post(path, body), 400)
    refusal(await acme.post("/v1/payout-runs", {"dry_run": True}), 403)

    for change in ({"amount": "0"}, {"amount": "-1"}, {"amount": "1e40"}, {"reference": "\0"}):
        refusal(await operator.post(PATH, payment | change, headers=town.once()), 400)
    for path in ("/v1/payouts/x", "/v1/earnings?account=%27", "/v1/payouts?account=nobody"):
        refusal(await operator.get(path), 404)
    refusal(await acme.get(f"{one}/items?cursor=-1"), 400)
    refusal(await operator.post("/v1/payout-runs", {"accounts": []}), 400)
    refusal(await operator.post("/v1/payout-runs", {"accounts": ["nobody"], "dry_run": True}), 404)

    await operator.send("/v1/accounts/acme/suspend", {"reason": "Fraud"})
    another = payment | {"reference": "Wire 2"}
    assert "suspended" in refusal(await operator.post(PATH, another, headers=town.once()), 409)
    assert await operator.send(PATH, payment, headers=town.once("first")) == payout


async def test_the_commands(town):
    acme, operator = await town.due(), town.operator
    assert "17.008500 USD" in await says(acme, "payouts earnings")
    assert "Would pay 17.000000 USD" in await says(operator, "payouts run --dry-run")
    assert "--all" in await says(operator, "payouts run", exits=2)

    line = "payouts record acme 17 --reference 'Wire 1' --idempotency-key k"
    payout = await data(operator, line)
    assert payout["id"] in await says(operator, line)
    assert "still waits is left out" in await says(operator, "payouts run --dry-run")
    assert await data(acme, "payouts list") == [payout]
    assert "Wire 1" in await says(operator, "payouts list --account acme")
    assert "text.count_words" in await says(acme, f"payouts items {payout['id']}")
    assert "+ paid out" in await says(operator, "audit")
    await says(operator, f"payouts return {payout['id']} --reason Bounced")
    assert "reversed" in await says(acme, f"payouts show {payout['id']}")


async def test_the_audit_names_a_payout_that_was_tampered_with(deployment, town, sql):
    deployment.is_sabotaged = True
    await town.due()
    await record(town, "17", "Wire 1")
    await sql.execute("UPDATE payout_items SET amount = amount + 1 WHERE kind = 'fee'")
    await sql.execute("UPDATE payouts SET returned = 5, earned = earned + 2")

    problems = "\n".join((await town.market.audit())["problems"])

    assert "its items add up to 17.000001" in problems
    assert "has 0.000005 returned" in problems
    assert "count 17.008502 as earned" in problems
