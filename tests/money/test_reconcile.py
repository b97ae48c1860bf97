"""Comparing the books with Stripe."""

import asyncio

from tests.cli.terminal import data, says
from tests.harness.refusals import refusal
from tests.harness.stripe import paying
from tests.harness.stripe.paying import available, open_topup, stripe_fees, top_up

LIST = "GET /v1/checkout/sessions"

stripe, market, payer = paying.stripe, paying.market, paying.payer


async def test_missed_webhooks_are_found_page_by_page(stripe, market, payer, sql):
    stripe.page_items = 2
    old = await top_up(stripe, payer)
    won, failed = stripe.cards.dispute(old, 100), stripe.cards.refund(old, 200)
    late_fee = await top_up(stripe, payer, fee=None)
    await top_up(stripe, payer, fee=30)
    missed, left = await open_topup(payer, "20"), await open_topup(payer)
    asked = len(stripe.requests)
    assert "agree with Stripe" in await says(market.operator, "reconcile")
    assert len(stripe.sent(LIST)) == 3
    assert not [each for each in stripe.requests[asked:] if "{session}" in each.operation]

    stripe.cards.pay(missed)
    stripe.cards.expire(left)
    stripe.cards.charge_fee(late_fee, 59)
    stripe.cards.dispute(late_fee, 400)
    stripe.cards.reinstate(won)
    stripe.cards.end_refund(failed, "failed")
    stripe.cards.refund(old, 300)
    outcome = await data(market.operator, "reconcile", exits=1)

    named = {(each["subject"], each["detail"].split(",")[0]) for each in outcome["differences"]}
    assert named == {
        (topup["id"], f"The books had missed {what}")
        for topup, what in [
            (missed, "a payment of 20.000000"),
            (left, "that it is expired."),
            (late_fee, "a fee of 0.590000"),
            (late_fee, "a dispute of 4.000000"),
            (old, "the return of a dispute of 1.000000"),
            (old, "the failure of a refund of 2.000000"),
            (old, "a refund of 3.000000"),
        ]
    }
    assert all(each["mended"] for each in outcome["differences"])
    await stripe.deliver(market)
    assert (await available(payer), await stripe_fees(sql)) == ("43.000000", 890_000)
    assert (await data(market.operator, "reconcile"))["found"] == 0


async def test_what_cannot_be_mended_is_named_each_time(stripe, market, payer):
    short = await top_up(stripe, payer, amount_total=900)
    vanished, altered, refunded, kept = [await top_up(stripe, payer) for _ in range(4)]
    refund, unknown = stripe.cards.refund(refunded, 100), stripe.cards.refund(kept, 300)
    await stripe.deliver(market)
    refund["amount"] = 150
    del stripe.objects[unknown["id"]]
    stripe.all("charge", payment_intent=unknown["payment_intent"])[0]["amount_refunded"] = 0
    stripe.cards.session(altered)["amount_total"] = 500
    stray = stripe.objects.pop(stripe.cards.session(vanished)["id"]) | {"id": "cs_stray"}
    stripe.objects |= {"cs_stray": stray, "cs_shop": stray | {"id": "cs_shop", "metadata": {}}}
    stripe.fail("POST /v1/refunds", "500 stored")
    await market.operator.send(f"/v1/topups/{refunded['id']}/refunds", {"amount": 2})
    stripe.fail("GET /v1/checkout/sessions/{session}", 401)
    event = stripe.emit("checkout.session.completed", stripe.cards.session(short))
    await stripe.deliver(market)

    for _ in range(2):
        said = await says(market.operator, "reconcile --days 1", exits=1)
        for line in (
            f"{short['id']}: Stripe took 9.000000 USD (sandbox)",
            f"{vanished['id']}: The books have 10.000000 USD (sandbox) as paid. Stripe refused",
            f"{altered['id']}: The books have credited 10.000000 USD (sandbox), but Stripe has 5.0",
            f"{refunded['id']}: The books have refund {refund['id']} as 1.000000, but Stripe has",
            f"{refunded['id']}: A refund of 2.000000 has not yet reached Stripe.",
            f"{event['id']}: This checkout.session.completed is not yet handled.",
            f"{kept['id']}: The books have refund {unknown['id']} as 3.000000, but Stripe has 0.0",
            "cs_stray: Stripe took 10.000000",
        ):
            assert f"Difference: {line}" in said
        assert said.endswith(": 8.\n")
    stripe.fail("GET /v1/checkout/sessions/{session}", 401)
    said = await says(market.operator, "reconcile --days 1", exits=1)
    assert ("did not let the marketplace in" in said, "cs_stray" in said) == (True, True)
    stripe.cards.refund(short, 900)
    assert short["id"] not in await says(market.operator, "reconcile", exits=1)

    assert (await payer.post("/v1/reconciliations")).status_code == 403
    assert "days must be" in refusal(await market.operator.post("/v1/reconciliations?days=0"), 400)
    stripe.fail(LIST, 401)
    assert "PIECEWORK_STRIPE_KEY" in await says(market.operator, "reconcile", exits=4)


async def test_one_process_reconciles_on_a_timer(stripe, deployment, market, payer):
    other = await deployment.start(stripe.clock, **stripe.settings)

    async def tick():
        await asyncio.gather(*(at.inner.reconciler.run_due() for at in (market, other)))

    slow = await open_topup(payer, "7")
    stripe.cards.start_debit(slow)
    stripe.cards.pay(await open_topup(payer))
    stripe.fail(LIST, 401)
    await market.inner.reconciler.run_due()
    assert await available(payer) == "0.000000"
    await market.inner.reconciler.run_due()
    assert await available(payer) == "10.000000"
    await tick()
    assert len(stripe.sent(LIST)) == 2

    stripe.clock.seconds += 3_600
    await tick()
    assert len(stripe.sent(LIST)) == 3

    stripe.clock.seconds += 200 * 86_400
    stripe.cards.clear_debit(slow)
    await tick()
    assert await available(payer) == "17.000000"
