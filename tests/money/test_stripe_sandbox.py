"""`piecework stripe-check`, against the fake Stripe."""

import asyncio
import json

import pytest

from piecework.cli.billing import stripe_check_steps
from tests.cli.terminal import piecework
from tests.harness import eventually
from tests.harness.stripe import paying
from tests.harness.stripe.fake import KEY, Refusal

UNATTENDED = ["Stripe balance", "Checkout", "Test payment", "Refund", "Card page", "Seller account"]
ATTENDED = ["Top-up", "Top-up refund", "Saved card", "Card charge", "Onboarding", "Transfer"]

stripe = paying.stripe


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    monkeypatch.setattr(stripe_check_steps, "POLL_SECONDS", 0.02)


async def check(stripe, options, exits, key=KEY, **variables):
    variables |= {"PIECEWORK_STRIPE_KEY": key, "PIECEWORK_STRIPE_URL": stripe.url}
    return await asyncio.to_thread(piecework, f"stripe-check {options}", exits=exits, **variables)


def steps(result, status):
    findings = json.loads(result.stdout)["findings"]
    return {each["check"]: each["detail"] for each in findings if each["status"] == status}


async def attend(stripe, status="active", **payment):
    """Pays the page and fills in the form, as the operator would."""
    await eventually(lambda: stripe.all("v2.core.account_link"))
    session, card_page = stripe.all("checkout.session")
    stripe.saved_cards.save(card_page["url"])
    stripe.cards.pay({"id": session["client_reference_id"]}, **payment)
    stripe.connect.set_status(stripe.connect.accounts[0]["id"], status)


@pytest.mark.parametrize("currency", ["USD", "JPY"])
async def test_a_sound_sandbox_passes_and_leaves_a_marketplace_nothing_to_reconcile(
    stripe, deployment, sql, currency
):
    result, _ = await asyncio.gather(
        check(stripe, "--wait 60 --json", 0, PIECEWORK_CURRENCY=currency), attend(stripe)
    )

    assert steps(result, "ok").keys() == {*UNATTENDED, *ATTENDED}
    assert f"{stripe.url}/pay/cs_test_" in result.stderr
    assert f"{stripe.url}/onboarding/link_" in result.stderr
    assert (len(stripe.all("refund")), len(stripe.connect.transfers)) == (3, 1)
    assert (stripe.saved_cards.charges, stripe.all("customer")) == ([20_000], [])
    await sql.execute("UPDATE deployment SET currency = $1", currency)
    market = await deployment.start(currency=currency, **stripe.settings)
    await stripe.deliver(market)
    assert (await market.operator.send("/v1/reconciliations", {}))["differences"] == []


@pytest.mark.parametrize("wait", [0, 1])
async def test_with_nobody_there_it_does_what_it_can_and_says_what_is_left(stripe, wait):
    result = await check(stripe, f"--wait {wait} --country de --json", 3)

    assert list(steps(result, "ok")) == UNATTENDED
    assert steps(result, "skipped").keys() == set(ATTENDED)
    assert [each["status"] for each in stripe.all("checkout.session")] == ["expired"] * 2

    [account] = stripe.connect.accounts
    assert f"--stripe-account {account['id']}" in steps(result, "skipped")["Onboarding"]
    stripe.connect.set_status(account["id"], "active")
    again = await check(stripe, f"--wait 0 --stripe-account {account['id']}", 3)
    assert "ok       Transfer" in again.stdout
    assert "Passed: 8. Failed: 0. Not tried: 4." in again.stdout


async def test_a_refusal_is_named_with_what_to_do_and_the_other_steps_go_on(stripe):
    def refuse(_):
        raise Refusal("platform_registration_required", "Sign up for Connect first.")

    stripe.serve("POST /v2/core/accounts", refuse)
    result = await check(stripe, "--wait 0 --json", 1)

    [(name, detail)] = steps(result, "fault").items()
    assert name == "Seller account"
    assert "Sign up for Connect first. (platform_registration_required)" in detail
    assert "turn on Connect" in detail
    assert "Refund" in steps(result, "ok")


async def test_another_settlement_currency_fails_the_balance_and_the_transfer(stripe):
    stripe.settles_in = "eur"
    result, _ = await asyncio.gather(check(stripe, "--wait 60 --json", 1), attend(stripe))

    failed = steps(result, "fault")
    assert failed.keys() == {"Stripe balance", "Transfer"}
    assert "settles in EUR" in failed["Stripe balance"]
    assert "balance_insufficient" in failed["Transfer"]


async def test_a_changed_total_a_declined_card_and_a_rejected_seller_fail(stripe):
    stripe.saved_cards.decline = "authentication_required"
    result, _ = await asyncio.gather(
        check(stripe, "--wait 60 --json", 1), attend(stripe, "rejected", amount_total=21_800)
    )

    failed = steps(result, "fault")
    assert "218.000000 USD, not 200 USD" in failed["Top-up"]
    assert "authentication_required" in failed["Card charge"]
    assert "rejected" in failed["Onboarding"]
    assert stripe.connect.transfers == []


@pytest.mark.parametrize("key", ["sk_live_for_tests_only", "rk_live_a", "pk_test_public", ""])
async def test_only_a_sandboxs_secret_key_is_ever_sent(stripe, key):
    result = await check(stripe, "--wait 0", 1, key=key)
    assert ("is a live key" if "_live_" in key else "sk_test_") in result.stderr
    assert stripe.requests == []


async def test_a_wrong_key_stops_at_the_first_step_and_is_not_shown(stripe):
    result = await check(stripe, "--wait 0 --json", 1, key="sk_test_mistyped")
    assert list(steps(result, "fault")) == ["Stripe balance"]
    assert "mistyped" not in result.output
