"""Automatic top-ups: their consent and their limit, and that no fault charges a card twice."""

import asyncio

import pytest

from piecework.server.billing.auto_topups.charger import Charger
from tests.cli.terminal import data
from tests.harness import ok
from tests.harness.payouts import told
from tests.harness.stripe import paying
from tests.harness.stripe.paying import AUTO_TOPUP, available, turn_on
from tests.harness.stripe.saved_cards import CONFIRM, INTENTS
from tests.harness.waiting import eventually
from tests.harness.webhooks import listen

stripe, market, payer = paying.stripe, paying.market, paying.payer


@pytest.fixture
def by_hand(monkeypatch):
    """The job runs only when a test says so."""
    monkeypatch.setattr(Charger, "start", lambda *_: None)


async def look(stripe, market, seconds=61):
    stripe.clock.seconds += seconds
    await market.inner.charger.run_once()


async def test_it_needs_consent_and_a_card_and_keeps_to_its_limit(
    by_hand, stripe, market, payer, seller
):
    await seller.sell(ok(word_count=3), price="9.50")
    heard = await listen(payer, events=["auto_topup.limit_reached"])
    terms = {"threshold": "2", "amount": "10", "monthly_limit": "25", "consent": True}
    for name, value in {
        "consent": False,
        "threshold": "11",
        "monthly_limit": "9",
        "amount": "10.001",
    }.items():
        refusal = await payer.request("PUT", AUTO_TOPUP, json=terms | {name: value})
        assert (refusal.status_code, name in refusal.text) == (400, True)
    reader = await payer.new_key(scopes=["read", "buy"])
    assert (await reader.request("PUT", AUTO_TOPUP, json=terms)).status_code == 403
    waiting = await data(
        payer, "billing auto-topup --threshold 2 --amount 10 --monthly-limit 25 --yes"
    )
    await look(stripe, market)
    assert (waiting["status"], stripe.saved_cards.charges) == ("needs_card", [])
    assert (await reader.read(AUTO_TOPUP))["url"] is None
    stripe.saved_cards.save(waiting["url"])
    await stripe.deliver(market)

    for _ in range(2):
        await look(stripe, market, 0)
        await payer.task()
    for _ in range(2):
        await look(stripe, market)
    assert (stripe.saved_cards.charges, await available(payer)) == ([1_000, 1_000], "1.000000")
    assert (await told(heard, 1))[0]["charged_this_month"] == "20.000000"
    assert len(await heard.deliveries()) == 1
    await look(stripe, market, 32 * 86_400)
    assert await available(payer) == "11.000000"

    # A refund lowers the wallet, which must not lead to a new charge.
    assert (await payer.send("/v1/account/refunds"))["amount"] == "11.000000"
    await look(stripe, market)
    assert ((await payer.read(AUTO_TOPUP))["status"], await available(payer)) == (
        "stopped",
        "0.000000",
    )
    assert (await data(payer, "billing auto-topup --off"))["card"] is None
    assert not stripe.all("customer")
    assert (await market.operator.send("/v1/reconciliations"))["differences"] == []


async def test_servers_at_once_and_repeated_webhooks_charge_once(
    deployment, stripe, market, payer, sql
):
    servers = [market, await deployment.start(stripe.clock, **stripe.settings)]
    await turn_on(stripe, payer)
    id = (await payer.read("/v1/account"))["id"]
    await asyncio.gather(*(each.inner.charger.attend_to(id) for each in servers * 3))
    await eventually(lambda: stripe.outbox)
    await asyncio.gather(*(stripe.post(at, event) for event in stripe.outbox for at in servers * 2))

    assert (stripe.saved_cards.charges, await available(payer)) == ([1_000], "10.000000")
    (topup,) = (await payer.read("/v1/topups"))["items"]
    assert (topup["automatic"], topup["receipt_number"]) == (True, 1)
    assert (await payer.read(AUTO_TOPUP))["status"] == "on"


async def test_lost_answers_and_forgotten_keys_charge_once(by_hand, stripe, market):
    faults = [
        (f"POST {INTENTS}", "500 after"),
        (CONFIRM, "500 after"),
        (CONFIRM, "500 stored"),
        (CONFIRM, "lost"),
        (f"GET {INTENTS}/{{intent}}", 500),
    ]
    for number, (operation, fault) in enumerate(faults, 1):
        await turn_on(stripe, party := await market.account(f"payer-{number}"))
        stripe.fail(operation, fault)
        for _ in range(3):
            await look(stripe, market, 86_400)
            stripe.forget_keys()
            stripe.outbox.clear()
        assert (len(stripe.saved_cards.charges), await available(party)) == (number, "10.000000")


async def test_a_charge_that_was_left_unfinished_is_called_off_with_its_terms(
    by_hand, stripe, market, payer
):
    await turn_on(stripe, payer)
    stripe.fail(CONFIRM, "500 stored")
    await look(stripe, market)
    await turn_on(stripe, payer, amount="5")
    await look(stripe, market)
    assert stripe.saved_cards.charges == [500]
    assert [each["status"] for each in (await payer.read("/v1/topups"))["items"]] == [
        "paid",
        "expired",
    ]


async def test_a_decline_a_demand_to_authenticate_or_a_dispute_stops_it(
    by_hand, stripe, market, payer
):
    heard = await listen(payer, events=["auto_topup.stopped"])
    for stripe.saved_cards.decline in ("card_declined", "authentication_required", None):
        await turn_on(stripe, payer)
        for _ in range(2):
            await look(stripe, market)
            await stripe.deliver(market)
    stripe.cards.dispute((await payer.read("/v1/topups"))["items"][0], 1_000)
    await stripe.deliver(market)
    await look(stripe, market)

    assert (len(stripe.sent(CONFIRM)), stripe.saved_cards.charges) == (3, [1_000])
    assert sorted(notice["reason"] for notice in await told(heard, 3)) == [
        "A top-up was refunded or disputed.",
        "Your bank wants you to authenticate the payment.",
        "Your card was declined.",
    ]
