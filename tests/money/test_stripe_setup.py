"""What a new Stripe account demands, and the set-ups under which nobody could be paid."""

import asyncio
import logging

import pytest

from tests.cli.terminal import as_json
from tests.harness.payouts import Town, onboard, owed
from tests.harness.stripe import paying
from tests.harness.stripe.fake import SECRET
from tests.harness.stripe.paying import top_up

SETTLES_IN_EUR = "currency is USD, but its Stripe account settles in EUR"

stripe, market = paying.stripe, paying.market


@pytest.mark.parametrize("country", ["US", "GB", "DE", "CA", "AU", "SG", "SV"])
async def test_a_seller_onboards_whether_or_not_card_payments_are_demanded(stripe, market, country):
    link = await onboard(await market.account("acme"), country=country)
    assert [account["id"] for account in stripe.connect.accounts] == [link["stripe_account"]]


async def test_lost_answers_to_the_request_with_card_payments_open_one_account(stripe, market):
    seller, asked = await market.account("acme"), {"email": "a@example.com", "country": "DE"}
    stripe.connect.is_list_stale = True
    stripe.fail("POST /v2/core/accounts", None, "lost", "lost", "lost")
    assert (await seller.post("/v1/payout-account/links", asked)).status_code == 503

    link = await onboard(seller, **asked)

    assert [account["id"] for account in stripe.connect.accounts] == [link["stripe_account"]]


async def test_another_settlement_currency_is_named_at_the_start_and_in_a_run(
    stripe, deployment, caplog
):
    stripe.settles_in = "eur"
    with caplog.at_level(logging.WARNING):
        market = await deployment.start(stripe.clock, **stripe.settings)
    assert SETTLES_IN_EUR in caplog.text
    town = Town(market, stripe.clock, stripe, await market.account("alice"))
    await top_up(stripe, town.customer, "100")
    seller = await town.due()

    for dry_run in (True, False):
        [warning] = (await town.run(dry_run=dry_run))["warnings"]
        assert SETTLES_IN_EUR in warning
        assert "wait" not in warning
    assert await owed(seller) == "17.008500"

    stripe.available["usd"] = 0
    assert "Stripe also holds EUR" in (await town.run())["warnings"][0]


async def test_a_server_starts_while_stripe_is_down(stripe, deployment, caplog):
    stripe.fail("GET /v1/balance", 500, 500, 500)
    with caplog.at_level(logging.WARNING):
        await deployment.start(**stripe.settings)
    assert "settlement currency could not be checked" in caplog.text


async def test_doctor_checks_the_key_the_currency_and_the_thin_destination(stripe, deployment):
    async def examined(**changes):
        variables = deployment.settings(**stripe.settings | changes).to_environment()
        report = await asyncio.to_thread(as_json, "doctor serve", exits=None, **variables)
        return {it["check"]: f"{it['status']}: {it['detail']}" for it in report["findings"]}

    stripe.settles_in = "usd"
    sound = await examined()
    assert sound["Stripe balance"].startswith("ok")
    assert sound["Stripe events"].startswith("ok")

    stripe.settles_in = "eur"
    wrong = await examined(stripe_webhook_secrets=SECRET)
    assert wrong["Stripe balance"].startswith(f"fault: The marketplace's {SETTLES_IN_EUR}")
    assert "thin events, which need a destination of their own" in wrong["Stripe events"]

    refused = (await examined(stripe_key="sk_test_mistyped"))["Stripe balance"]
    assert refused.startswith("fault")
    assert "mistyped" not in refused
    assert {request.operation for request in stripe.requests} == {"GET /v1/balance"}
