"""The operator takes back credit that was granted by mistake, and nothing else."""

import asyncio
from collections import Counter
from decimal import Decimal

from tests.cli.terminal import says
from tests.harness import eventually, failure, never, ok
from tests.harness.browsers import reading
from tests.harness.refusals import refusal
from tests.harness.statements import statement
from tests.harness.stripe import paying
from tests.harness.stripe.paying import available, top_up

stripe = paying.stripe


async def grant(market, amount):
    await market.operator.send("/v1/accounts/alice/credits", {"amount": amount, "reason": "Gift"})


async def debit(market, amount, key=None, party=None, name="alice"):
    body, headers = {"amount": amount, "reason": "A typo"}, {"Idempotency-Key": key} if key else {}
    path = f"/v1/accounts/{name}/debits"
    return await (party or market.operator).post(path, body, headers=headers)


async def most(market):
    return refusal(await debit(market, "99999"), 402).split()[2]


async def test_a_mistaken_credit_is_corrected_once_and_shows_in_the_books(market):
    alice = await market.account("alice", credit="250")

    answers = await asyncio.gather(*(debit(market, "225", "typo") for _ in range(3)))

    assert {(each.status_code, each.json()["available"]) for each in answers} == {
        (201, "25.000000")
    }
    assert "different debit" in (await debit(market, "1", "typo")).json()["detail"]
    line = (await statement(alice, "current"))["lines"][-1]
    assert (line["kind"], line["amount"], line["note"]) == ("debit", "-225.000000", "A typo")
    assert (await market.operator.read("/v1/revenue"))["total"]["granted"] == "25.000000"
    audit = await market.audit()
    assert (audit["credited"], audit["problems"]) == ("25.000000", [])


async def test_only_the_operator_takes_back_a_positive_amount(market, customer):
    refusal(await debit(market, "1", party=customer), 403)
    refusal(await debit(market, "1", party=await market.operator.new_key(scopes=["read"])), 403)
    refusal(await debit(market, "1", name="nobody"), 404)
    for amount in ("0", "-1", "0.0000001"):
        refusal(await debit(market, amount), 400)

    assert await available(customer) == "1.000000"


async def test_spent_held_and_paid_money_is_never_taken(deployment, stripe):
    market = await deployment.start(**stripe.settings)
    alice, seller = await market.account("alice"), await market.account("acme")
    await seller.sell(ok(word_count=3), price="3")
    slow = await seller.sell(never, name="slow", id="text.wait", price="2")
    topup = await top_up(stripe, alice, "50")
    paid_by_card = await alice.task()
    assert await most(market) == "0.000000"

    await grant(market, "10")
    paid_by_credit = await alice.task()
    running = await alice.task(capability="text.wait", wait=0)
    await eventually(lambda: slow.calls)
    assert await most(market) == "5.000000"
    await alice.send(f"/v1/tasks/{running['id']}/cancel")
    await alice.wait_for(running)

    for task, then in ((paid_by_card, "5.000000"), (paid_by_credit, "8.000000")):
        await market.operator.send(f"/v1/tasks/{task['id']}/refunds", {"reason": "Goodwill"})
        assert await most(market) == then
    answers = await asyncio.gather(*(debit(market, "2") for _ in range(6)))
    assert Counter(each.status_code for each in answers) == {201: 4, 402: 2}
    refund = await market.operator.send(f"/v1/topups/{topup['id']}/refunds", {})
    assert (refund["amount"], await available(alice)) == ("50.000000", "0.000000")


async def test_compensation_stays_and_a_refunded_subscription_gives_credit_back(market, seller):
    alice = await market.account("alice", credit="20")
    await seller.sell(ok(word_count=3), price="10")
    await seller.sell(failure(), name="broken", id="text.fail", price="1")
    await alice.task()
    await alice.task(capability="text.fail")
    assert (await available(alice), await most(market)) == ("10.100000", "10.000000")

    plan = {"agent": "agent", "name": "All", "price": "6", "included_calls": 10}
    plan = await seller.send("/v1/plans", plan)
    subscription = await alice.send("/v1/subscriptions", {"plan": plan["id"]})
    assert await most(market) == "4.000000"
    small = {"agent": "agent", "name": "Few", "price": "1", "included_calls": 1}
    small = await seller.send("/v1/plans", small)
    await says(alice, f"subscriptions change {subscription['id']} {small['id']} --now")
    assert Decimal(await most(market)) == Decimal(await available(alice)) - Decimal("0.1") > 8


async def test_the_command_and_the_web_app_take_credit_back(market):
    alice = await market.account("alice", credit="250")

    assert "50.000000" in await says(market.operator, "accounts debit alice 200 --reason Typo")
    async with reading(market, market.operator) as reader:
        await reader.open("/operate/accounts/alice")
        path = "/operate/accounts/alice/debits"
        assert await reader.submit(path, amount="60", reason="Typo") == 402
        assert await reader.submit(path, amount="25", reason="Typo") == 200
    async with reading(market, alice) as reader:
        await reader.open("/wallet")

    assert "Credit taken back" in reader.text
    assert await available(alice) == "25.000000"
