"""Paying in through Checkout, and what Stripe's webhooks then say."""

import asyncio
import json
import logging

import pytest

from piecework_metering.stripe import events
from piecework_metering.stripe.events import read_event
from piecework_schemas.errors import Conflict
from tests.cli.terminal import data, says
from tests.harness import ok
from tests.harness.refusals import refusal
from tests.harness.stripe import paying
from tests.harness.stripe.fake import CONNECT_SECRET, WEBHOOK_PATH, signature
from tests.harness.stripe.paying import available, open_topup, reread, stripe_fees, top_up
from tests.harness.webhooks import listen

CREATE = "POST /v1/checkout/sessions"
RETRIEVE = "GET /v1/checkout/sessions/{session}"

stripe, market, payer = paying.stripe, paying.market, paying.payer


async def test_a_payment_counts_once_however_it_is_told(stripe, deployment, market, payer, sql):
    other = await deployment.start(**stripe.settings)
    listener = await listen(payer)
    topup = await data(payer, "topups create 10.00")
    assert (topup["status"], topup["url"]) == ("open", stripe.cards.session(topup)["url"])
    unpaid = dict(stripe.cards.session(topup))
    stripe.cards.pay(topup, fee=59)
    completed = stripe.outbox.pop()
    second = stripe.emit("checkout.session.async_payment_succeeded", stripe.cards.session(topup))

    answers = await asyncio.gather(
        *(stripe.post(at, completed) for at in (market, other, market, other, market)),
        stripe.post(other, second, CONNECT_SECRET),
        market.http.get(unpaid["success_url"]),
    )
    stripe.emit("checkout.session.async_payment_failed", unpaid)
    await stripe.deliver(market)

    assert {answer.status_code for answer in answers} == {200}
    assert await available(payer) == "10.000000"
    assert await stripe_fees(sql) == 590_000
    (notice,) = await listener.notices(1)
    assert (notice["type"], notice["data"]) == ("topup.paid", await reread(payer, topup))
    assert len(await listener.deliveries()) == 1
    assert "paid" in await says(payer, f"topups show {topup['id']}")
    assert topup["id"] in await says(market.operator, "topups list --account alice")


async def test_a_top_up_has_limits_an_owner_and_an_idempotency_key(stripe, market, payer, rival):
    for amount, said in [
        ("4.99", "from 5 to 1000 USD"),
        ("1000.01", "from 5 to 1000 USD"),
        ("10.005", "steps of 0.010000"),
        ("-10", "negative"),
        ("ten", "not an amount"),
    ]:
        assert said in refusal(await payer.post("/v1/topups", {"amount": amount}), 400)
    assert stripe.sent("POST /v1/checkout/sessions") == []
    assert "sandbox" in await says(payer, "topups terms")

    keyed = {"headers": {"Idempotency-Key": "once"}}
    stripe.fail(CREATE, "500 after")
    assert "Stripe answered 500" in refusal(
        await payer.post("/v1/topups", {"amount": 5}, **keyed), 503
    )
    first, *again = await asyncio.gather(*(open_topup(payer, "5", **keyed) for _ in range(3)))
    assert again == [first, first]
    assert (await payer.read("/v1/topups"))["items"] == [first]
    assert "another amount" in refusal(await payer.post("/v1/topups", {"amount": 6}, **keyed), 409)

    sessions = len(stripe.all("checkout.session"))
    stripe.fail(CREATE, 429, "lost")
    assert (await open_topup(rival, "1000", **keyed))["id"] != first["id"]
    assert len(stripe.all("checkout.session")) == sessions + 1

    assert (await rival.get(f"/v1/topups/{first['id']}")).status_code == 404
    assert (await rival.get(f"/v1/topups/{first['id']}/refunds")).status_code == 404
    assert (await rival.get("/v1/topups?account=alice")).status_code == 404
    reader = await payer.new_key(scopes=["read"])
    assert (await reader.post("/v1/topups", {"amount": 5})).status_code == 403
    for _ in range(19):
        await open_topup(payer)
    assert "20 open top-ups" in refusal(await payer.post("/v1/topups", {"amount": 5}), 409)


async def test_delayed_methods_and_the_return_address(stripe, market, payer):
    listener = await listen(payer)
    slow, bounced, left, quick = [await open_topup(payer, amount) for amount in (5, 6, 7, 8)]
    stripe.cards.start_debit(slow)
    stripe.cards.start_debit(bounced)
    stripe.cards.expire(left)
    await stripe.deliver(market)
    assert (await reread(payer, slow))["status"] == "processing"
    assert await available(payer) == "0.000000"

    stripe.cards.bounce_debit(bounced)
    stripe.cards.clear_debit(slow)
    await stripe.deliver(market)
    ends = [(await reread(payer, topup))["status"] for topup in (slow, bounced, left)]
    assert ends == ["paid", "failed", "expired"]
    assert {notice["type"] for notice in await listener.notices(2)} == {
        "topup.failed",
        "topup.paid",
    }

    back, asked = stripe.cards.session(quick)["success_url"], len(stripe.sent(RETRIEVE))
    stripe.fail(RETRIEVE, 401)
    assert "No payment has been seen" in (await market.http.get(back)).text
    assert len(stripe.sent(RETRIEVE)) == asked + 1
    stripe.clock.seconds -= 60
    await market.http.get(back)
    assert len(stripe.sent(RETRIEVE)) == asked + 1
    stripe.clock.seconds += 120
    stripe.cards.pay(quick)
    welcome = await market.http.get(back)
    assert "in your wallet" in welcome.text
    assert welcome.headers["content-type"].startswith("text/plain")
    assert await available(payer) == "13.000000"
    assert (await market.http.get("/v1/topups/topup_0/return")).status_code == 404


async def test_only_what_stripe_signed_and_the_books_asked_for_is_credited(stripe, market, payer):
    topup = await open_topup(payer)
    stripe.cards.pay(topup)
    event = stripe.outbox.pop()
    body = json.dumps(event).encode()
    unsigned = [
        (body, b""),
        (body, b"t=x,v1="),
        (body, b"t"),
        (body, signature(body).encode()[:-1] + b"\xe9"),
        (body, signature(body, "whsec_another")),
        (body, signature(body, age_seconds=301)),
        (body + b" ", signature(body)),
    ]
    nested = b'{"x":' + b"[" * 100_000
    unreadable = [b"", b"\xff", b"[]", b"{}", nested, body.replace(b"evt_", b"\\u0000")]
    for content, header in unsigned + [(each, signature(each)) for each in unreadable]:
        headers = {"Stripe-Signature": header} if header else {}
        answer = await market.http.post(WEBHOOK_PATH, content=content, headers=headers)
        assert "whsec" not in refusal(answer, 400)
    assert (await market.http.post(WEBHOOK_PATH, content=b" " * 600_000)).status_code == 413
    for ignored in ({"livemode": True}, {"type": "invoice.paid"}):
        assert (await stripe.post(market, event | ignored)).status_code == 200
    stripe.emit("checkout.session.completed", {"id": "cs_of_another_shop"})
    stripe.emit("charge.refunded", {"id": "ch_1", "payment_intent": "pi_of_another_shop"})

    for change in ({"amount_total": 999}, {"currency": "eur"}, {"livemode": True}):
        odd = await top_up(stripe, payer, **change)
        assert (await reread(payer, odd))["status"] == "mismatched"
    assert await available(payer) == "0.000000"


async def test_a_stored_event_is_handled_later_by_any_process(stripe, deployment, payer, sql):
    topup = await open_topup(payer)
    stripe.cards.pay(topup, fee=None)
    stripe.fail(RETRIEVE, 401)
    await stripe.deliver(payer.market)
    assert await available(payer) == "0.000000"

    await payer.market.stop()
    other = await deployment.start(stripe.clock, **stripe.settings)
    stripe.clock.seconds += 11
    await other.inner.stripe_inbox.retry_due()
    assert await available(payer.at(other)) == "10.000000"

    # The fee comes late, and in the currency that the operator's account settles in.
    stripe.cards.charge_fee(topup, 90, amount=1500, currency="jpy")
    await stripe.deliver(other)
    assert await stripe_fees(sql) == 600_000
    stripe.clock.seconds += 31 * 86_400
    await other.inner.stripe_inbox.retry_due()
    assert await sql.fetchval("SELECT count(*) FROM stripe_events") == 0


async def test_stripes_repeat_takes_up_an_event_that_a_dead_process_left(stripe, payer):
    stripe.cards.pay(await open_topup(payer))
    (event,) = stripe.outbox
    async with payer.market.inner.database.connection() as connection:
        await events.store(connection, read_event(json.dumps(event).encode()), stripe.clock.now())

    await stripe.deliver(payer.market)

    assert await available(payer) == "10.000000"


async def test_spent_and_disputed_money_is_a_debt(stripe, market, payer, seller, sql):
    listener = await listen(payer, events=["topup.disputed"])
    await seller.sell(ok(word_count=3), price="8.00")
    await seller.sell(ok(word_count=3), name="cheap", id="text.tally", price="0.01")
    topup = await top_up(stripe, payer)
    await payer.task()

    stripe.cards.close(stripe.cards.inquire(topup, 1000), "warning_closed")
    await stripe.deliver(market)
    assert await available(payer) == "2.000000"

    dispute = stripe.cards.dispute(topup, 1040, fee=1500)
    stripe.outbox.reverse()
    await stripe.deliver(market)
    assert (await payer.balance())["debt"] == "8.400000"
    assert (await payer.order(capability="text.tally")).json()["code"] == "insufficient_funds"
    assert (await seller.balance())["earnings"] == "6.800000"
    assert (await listener.notices(1))[0]["data"]["disputed"] == "10.400000"

    stripe.cards.close(dispute, "won")
    await stripe.deliver(market)
    assert (await payer.balance())["debt"] == "8.400000"
    stripe.cards.reinstate(dispute, fee=500)
    stripe.emit("charge.dispute.updated", dispute)
    await stripe.deliver(market)
    assert await available(payer) == "2.000000"
    assert await stripe_fees(sql) == 10_000_000
    assert (await listener.notices(2))[1]["data"]["disputed"] == "0.000000"

    # This one is told of before its own payment.
    second = await open_topup(payer)
    stripe.cards.pay(second)
    stripe.outbox.clear()
    stripe.cards.close(stripe.cards.dispute(second, 400), "lost")
    await stripe.deliver(market)
    assert await available(payer) == "8.000000"
    assert (await payer.task(capability="text.tally"))["status"] == "completed"


@pytest.mark.parametrize(
    ("currency", "amount", "minor", "too_fine", "fee_micros"),
    [
        ("JPY", "500", 500, "500.50", 18_000_000),
        ("KWD", "5.12", 5120, "5.125", 18_000),
        ("ISK", "500", 50_000, "500.50", 180_000),
    ],
)
async def test_currencies_that_stripe_counts_otherwise(
    stripe, deployment, sql, currency, amount, minor, too_fine, fee_micros
):
    await sql.execute("UPDATE deployment SET currency = $1", currency)
    market = await deployment.start(currency=currency, **stripe.settings)
    payer = await market.account("alice")
    summary = (await payer.read("/v1/payments"))["summary"]
    assert ("topup_maximum" in summary) == (currency != "KWD")
    assert "steps of" in refusal(await payer.post("/v1/topups", {"amount": too_fine}), 400)
    topup = await top_up(stripe, payer, amount, fee=18)
    assert stripe.cards.session(topup)["amount_total"] == minor
    assert await available(payer) == topup["amount"]
    assert await stripe_fees(sql) == fee_micros
    await market.operator.send(f"/v1/topups/{topup['id']}/refunds", {})
    assert stripe.all("refund")[0]["amount"] == minor


async def test_without_stripe_or_with_a_wrong_key(stripe, deployment, caplog):
    market = await deployment.start()
    payer, plain = await market.account("alice"), "operator's credits and manual payouts"
    assert plain in refusal(await payer.post("/v1/topups", {"amount": 10}), 409)
    assert plain in refusal(await market.http.post(WEBHOOK_PATH), 409)
    assert plain in await says(market.operator, "reconcile", exits=1)
    setup = await payer.read("/v1/payments")
    assert (setup["mode"], plain in setup["summary"]) == ("manual", True)

    caplog.set_level(logging.DEBUG, "piecework")
    wrong = await deployment.start(**stripe.settings | {"stripe_key": "sk_test_mistyped"})
    said = refusal(await payer.at(wrong).post("/v1/topups", {"amount": 10}), 503)
    assert "PIECEWORK_STRIPE_KEY" in said
    assert "mistyped" not in said + caplog.text

    live = stripe.settings | {"stripe_key": "sk_live_for_tests_only"}
    await (await deployment.start(**live)).stop()
    await top_up(stripe, payer.at(await deployment.start(**stripe.settings)))
    with pytest.raises(Conflict, match="moved under a sandbox key"):
        await deployment.start(**live)
