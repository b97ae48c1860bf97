"""Money going back to the card."""

import asyncio

from tests.cli.terminal import data
from tests.harness import eventually, failure, never, ok
from tests.harness.refusals import refusal
from tests.harness.stripe import paying
from tests.harness.stripe.fake import Refusal
from tests.harness.stripe.paying import available, open_topup, reread, top_up

REFUND = "POST /v1/refunds"

stripe, market, payer = paying.stripe, paying.market, paying.payer


async def refund(market, topup, key=None, **body):
    headers = {"Idempotency-Key": key} if key else {}
    return await market.operator.post(f"/v1/topups/{topup['id']}/refunds", body, headers=headers)


async def statuses(party, topup):
    listed = await party.read(f"/v1/topups/{topup['id']}/refunds")
    return sorted(each["status"] for each in listed["items"])


async def test_refunds_made_at_stripe_follow_their_status(stripe, market, payer, seller):
    await seller.sell(ok(word_count=3), price="4.00")
    topup = await top_up(stripe, payer)
    early = stripe.cards.refund(topup, 300)
    stripe.cards.refunds_begin = "pending"
    slow = stripe.cards.refund(topup, 200)
    await stripe.deliver(market)
    assert await available(payer) == "5.000000"
    assert await statuses(payer, topup) == ["pending", "succeeded"]

    stripe.cards.end_refund(slow, "succeeded")
    stripe.cards.end_refund(early, "failed")
    stripe.emit("refund.updated", early)
    await stripe.deliver(market)
    assert await available(payer) == "8.000000"
    assert await statuses(payer, topup) == ["failed", "succeeded"]

    await payer.task()
    stripe.cards.refund(topup, 800)
    await stripe.deliver(market)
    assert (await payer.balance())["debt"] == "4.000000"
    assert (await reread(payer, topup))["refunded"] == "10.000000"


async def test_only_paid_money_that_is_unspent_goes_back(stripe, market, payer, seller):
    async def grant(amount):
        await market.operator.send("/v1/accounts/alice/credits", {"amount": amount, "reason": "x"})

    await seller.sell(ok(word_count=3), price="3.005")
    await grant("2")
    topup = await top_up(stripe, payer)
    await payer.task()
    await grant("50")

    # The first credit is spent. The second came too late to have paid for the task.
    assert "At most 8.990000" in refusal(await refund(market, topup, amount="9"), 402)
    assert "steps of" in refusal(await refund(market, topup, amount="0"), 400)
    assert "is open" in refusal(await refund(market, await open_topup(payer)), 409)
    assert (await payer.post(f"/v1/topups/{topup['id']}/refunds", {})).status_code == 403

    line = f"topups refund --yes {topup['id']} --amount 1 --idempotency-key once"
    first = await data(market.operator, line)
    assert (first["status"], await data(market.operator, line)) == ("succeeded", first)
    assert "another amount" in refusal(await refund(market, topup, "once", amount="2"), 409)

    racing = await asyncio.gather(*(refund(market, topup, amount="5") for _ in range(3)))
    assert sorted(answer.status_code for answer in racing) == [201, 402, 402]
    stripe.cards.dispute(topup, 100)
    assert (await refund(market, topup)).json()["amount"] == "1.990000"
    assert "At most 0.000000" in refusal(await refund(market, topup), 402)
    await stripe.deliver(market)
    assert await available(payer) == "50.005000"
    assert [each["amount"] for each in stripe.all("refund")] == [100, 500, 199]


async def test_compensation_and_held_money_stay(stripe, market, payer, seller):
    await seller.sell(ok(word_count=3), price="4.00")
    await seller.sell(failure(), name="broken", id="text.fail", price="1.00")
    slow = await seller.sell(never, name="slow", id="text.wait", price="2.00")
    topup = await top_up(stripe, payer)
    await payer.task()
    await payer.task(capability="text.fail")
    assert await available(payer) == "6.100000"
    assert "At most 6.000000" in refusal(await refund(market, topup, amount="6.10"), 402)

    await payer.task(capability="text.wait", wait=0)
    await eventually(lambda: slow.calls)
    assert (await refund(market, topup)).json()["amount"] == "4.100000"


async def test_an_unknown_outcome_never_refunds_twice(stripe, market, payer):
    topup = await top_up(stripe, payer)
    stripe.fail(REFUND, "500 stored", "500 after")
    for amount in ("1", "2"):
        assert (await refund(market, topup, amount=amount)).json()["status"] == "sending"
    assert await available(payer) == "7.000000"

    stripe.outbox.clear()
    stripe.clock.seconds += 600
    await market.inner.card_refunds.send_again()
    assert await statuses(payer, topup) == ["sending", "succeeded"]
    stripe.forget_keys()
    stripe.clock.seconds += 86_400
    await market.inner.card_refunds.send_again()
    assert await statuses(payer, topup) == ["succeeded", "succeeded"]

    stripe.fail(REFUND, "lost")
    assert (await refund(market, topup, amount="3")).json()["status"] == "succeeded"
    assert [each["amount"] for each in stripe.all("refund")] == [200, 100, 300]

    def refuse(_):
        raise Refusal("charge_disputed", "This charge has been charged back.")

    stripe.serve(REFUND, refuse)
    assert "charged back" in refusal(await refund(market, topup), 409)
    await stripe.deliver(market)
    assert await available(payer) == "4.000000"
