"""Onboarding, runs, the schedule, reversals and reconciliation, with the real Stripe package."""

import asyncio
from datetime import UTC, datetime

import click
import pytest

from piecework.cli import terminal
from piecework.server.billing.payouts import operations
from piecework_metering.payouts.sending import period_at
from tests.cli.terminal import data, says
from tests.harness import eventually
from tests.harness.browsers import reading
from tests.harness.payouts import (
    DAY,
    WAIT,
    Town,
    amounts,
    items_of,
    onboard,
    owed,
    payouts_of,
    told,
)
from tests.harness.refusals import refusal
from tests.harness.stripe import paying
from tests.harness.stripe.fake import CONNECT_SECRET, Refusal
from tests.harness.webhooks import listen

LINKS = "/v1/payout-account/links"
OPEN = "POST /v2/core/accounts"
ASKED = {"email": "dev@example.com", "country": "US"}


stripe = paying.stripe


@pytest.fixture
async def town(stripe, deployment):
    return await Town.found(deployment, stripe.clock, stripe)


def outcomes(run):
    return {
        line["account"]: line["skipped"] or (line["payout"] or {}).get("status")
        for line in run["lines"]
    }


async def status(developer):
    return (await developer.read("/v1/payout-account"))["status"]


async def test_onboarding_from_the_first_link_to_a_closed_account(town, stripe):
    acme = await town.due(onboarded=False)
    assert await status(acme) == "none"
    for change, said in (
        ({"email": None}, "give an email"),
        ({"email": "dev"}, "must be an address"),
        ({"country": "USA"}, "two letters"),
        ({"country": "AQ"}, "not supported"),
    ):
        assert said in refusal(await acme.post(LINKS, ASKED | change), 400)
    refusal(await (await acme.new_key(scopes=["read", "sell"])).post(LINKS, ASKED), 403)

    first = await data(acme, "payouts onboard --email dev@example.com --country us")
    account = first["stripe_account"]
    again = await acme.send(LINKS, {"return_url": "https://example.com/done"})
    assert (again["stripe_account"], again["url"] == first["url"]) == (account, False)
    assert "is in US" in refusal(await acme.post(LINKS, ASKED | {"country": "DE"}), 409)
    assert "run: piecework payouts onboard" in await says(acme, "payouts status")
    assert outcomes(await town.run()) == {"acme": "not_onboarded"}

    stripe.connect.set_status(account, "active")
    assert await status(acme) == "active"
    stale = stripe.outbox.pop()
    stripe.connect.set_status(account, "rejected")
    await stripe.deliver(town.market, CONNECT_SECRET)
    await stripe.post(town.market, stale, CONNECT_SECRET)
    assert outcomes(await town.run()) == {"acme": "not_onboarded"}
    stripe.fail("GET /v2/core/accounts/{id}", 401)
    assert outcomes(await town.run()) == {"acme": "status_unknown"}

    stripe.connect.close(account)
    assert await status(acme) == "closed"
    assert (await onboard(acme, country="DE"))["stripe_account"] != account


async def test_a_developer_never_gets_two_accounts(deployment, town, stripe):
    other, stripe.page_items = await deployment.start(town.clock, **stripe.settings), 1
    racer, lost, forgotten, unmade = [await town.market.account(name) for name in "abcd"]

    posts = (racer.at(market).post(LINKS, ASKED) for market in (town.market, other) * 3)
    assert {r.json().get("stripe_account") for r in await asyncio.gather(*posts)} == {
        stripe.connect.accounts[0]["id"]
    }

    stripe.fail(OPEN, "lost", 401)
    refusal(await lost.post(LINKS, ASKED), 503)
    assert await status(lost) == "opening"
    stripe.connect.is_list_stale = True
    await onboard(lost.at(other), email="other@example.com")
    stripe.connect.is_list_stale = False

    for developer, fault in ((forgotten, "500 after"), (unmade, "500 stored")):
        stripe.fail(OPEN, fault)
        refusal(await developer.post(LINKS, ASKED), 503)
        stripe.forget_keys()
        await onboard(developer.at(other))
    assert [account["display_name"] for account in stripe.connect.accounts] == list("abcd")


async def test_a_run_pays_whoever_is_due_and_says_why_not_the_others(town, stripe):
    large, acme = await town.due("large", price="100"), await town.due()
    await town.due("small", price="11.76")
    await town.due("new", onboarded=False)
    await town.due("banned")
    await town.operator.send("/v1/accounts/banned/suspend", {"reason": "Fraud"})
    await town.earn(await town.developer("fresh"))
    listener = await listen(acme, events=["payout.paid"])
    others = {"small": "below_minimum", "fresh": "below_minimum"}
    others |= {"new": "not_onboarded", "banned": "suspended"}

    dry = await town.run(dry_run=True)
    assert outcomes(dry) == others | {"large": None, "acme": None}
    assert (dry["total"], dry["warnings"], stripe.connect.transfers) == ("102.000000", [], [])

    stripe.available["usd"] = 2_000
    said = await says(town.operator, "payouts run --all --yes")
    assert "102.000000 USD is due, but only 20.000000 is available" in said
    assert (town.sent_to(large), town.sent_to(acme)) == ([], [1_700])
    assert await told(listener, 1) == await payouts_of(acme)

    stripe.available["usd"] = 100_000
    await town.earn(acme)
    town.clock.seconds += WAIT
    assert outcomes(await town.run("acme", "banned")) == {"acme": "paid", "banned": "suspended"}
    assert (town.sent_to(large), town.sent_to(acme)) == ([], [1_700, 1_701])
    assert amounts(await items_of(acme, (await payouts_of(acme))[1])) == [
        ("carried_in", "0.008500"),
        ("fee", "17.008500"),
        ("carried_over", "-0.007000"),
    ]
    await stripe.deliver(town.market)
    assert (await owed(acme), await town.differences()) == ("0.007000", [])


@pytest.mark.parametrize("way", ["api", "web", "terminal"])
async def test_a_run_pays_at_most_what_was_approved(town, way, monkeypatch):
    acme, rival = await town.due(), await town.developer("rival")
    await town.earn(acme)
    await town.earn(rival)
    town.clock.seconds += WAIT - 60

    def hesitate(*_, **__):
        town.clock.seconds += 120
        return True

    if way == "api":
        shown = {x["account"]: x["amount"] for x in (await town.run(dry_run=True))["lines"]}
        hesitate()
        await town.run(at_most={"acme": shown["acme"]})
    elif way == "web":
        async with reading(town.market, town.operator) as reader:
            await reader.open("/operate/payouts")
            await reader.submit("/operate/payouts/preview")
            hesitate()
            await reader.submit("/operate/payouts/run", accounts="acme")
    else:
        monkeypatch.setattr(terminal, "can_ask", lambda: True)
        monkeypatch.setattr(click, "confirm", hesitate)
        await says(town.operator, "payouts run --all")

    assert (town.sent_to(acme), town.sent_to(rival)) == ([1_700], [])
    await town.run()
    assert (town.sent_to(acme), town.sent_to(rival)) == ([1_700, 1_701], [1_700])


async def test_yen_are_sent_whole(deployment, stripe, sql):
    await sql.execute("UPDATE deployment SET currency = 'JPY'")
    town = await Town.found(deployment, stripe.clock, stripe, currency="JPY")
    acme = await town.due(price="1001")

    payout = await town.pay(acme)

    assert (payout["amount"], payout["carried_over"]) == ("850.000000", "0.850000")
    assert [(t["amount"], t["currency"]) for t in stripe.connect.transfers] == [(850, "jpy")]


async def test_a_reversed_payout_comes_back_once(deployment, town, stripe):
    other = await deployment.start(town.clock, **stripe.settings)
    acme = await town.due()
    payout, listener = await town.pay(acme), await listen(acme, events=["payout.reversed"])

    for cents, total in ((500, "5.008500"), (1_200, "17.008500")):
        stripe.connect.reverse(payout["reference"], cents)
        twin = stripe.connect.reverse(payout["reference"], 0)
        markets = (town.market, other)
        await asyncio.gather(*(stripe.post(m, e) for m in markets for e in stripe.outbox[::-1]))
        await stripe.post(other, twin)
        assert await owed(acme, "total", "payable") == (total, total)

    assert [each["status"] for each in await payouts_of(acme)] == ["reversed"]
    assert len(await listener.deliveries()) == 2
    returns = f"/v1/payouts/{payout['id']}/returns"
    by_hand = await town.operator.post(returns, {"reason": "x"}, headers=town.once())
    assert "Reverse its transfer there" in refusal(by_hand, 409)
    assert len(await items_of(acme, await town.pay(acme))) == 4


async def test_the_schedule_runs_once_a_period_on_any_number_of_processes(
    deployment, stripe, caplog, monkeypatch
):
    monkeypatch.setattr(operations, "SCHEDULE_SECONDS", DAY)
    town = await Town.found(deployment, stripe.clock, stripe)
    await town.change_settings(payout_schedule="daily", payout_wait_days=0)
    markets = [await deployment.start(town.clock, **stripe.settings) for _ in range(2)]
    large, acme = await town.due("large", price="100"), await town.due()

    async def tick(seconds):
        town.clock.seconds += seconds
        await asyncio.gather(*(each.inner.payouts.runs.run_on_schedule() for each in markets * 2))
        return town.sent_to(large), town.sent_to(acme)

    stripe.available["usd"] = 2_000
    assert await tick(DAY + 60 - town.clock.now().timestamp() % DAY) == ([], [1_700])
    assert "only 20.000000 is available" in caplog.text
    await town.earn(acme)
    stripe.available["usd"] = 100_000
    assert await tick(60) == ([], [1_700])
    stripe.fail("GET /v1/balance", 401)
    assert await tick(3_600) == ([], [1_700])
    assert await tick(3_600) == ([8_500], [1_700])
    await town.earn(large)
    assert await tick(3_600) == ([8_500], [1_700])
    assert await tick(DAY) == ([8_500] * 2, [1_700, 1_701])
    starts, runs = 1 + len(markets), 4
    assert len(stripe.sent("GET /v1/balance")) == starts + runs

    await town.earn(large)
    town.clock.seconds += DAY
    monkeypatch.setattr(operations, "SCHEDULE_SECONDS", 0.05)
    await deployment.start(town.clock, **stripe.settings)
    await eventually(lambda: len(town.sent_to(large)) == 3)


def test_a_week_begins_on_monday_even_across_a_new_year():
    days = [datetime(2027, 1, day, tzinfo=UTC) for day in (3, 4)]
    assert [period_at("weekly", day) for day in days] == ["2026-W53", "2027-W01"]
    assert [period_at("monthly", day) for day in days] == ["2027-01"] * 2


async def test_reconciliation_names_each_difference_and_mends_what_was_missed(town, stripe):
    stripe.page_items = 2
    names = ("right", "reversed", "gone", "changed", "stuck", "unheard")
    developers = [await town.due(name) for name in names]
    _, reversed, gone, changed = [await town.pay(each) for each in developers[:4]]
    stripe.fail("POST /v1/transfers", "500 stored", "500 after")

    def list_but_not_by_group(asked):
        if "transfer_group" in asked:
            raise Refusal("api_error", "Not now.")
        return stripe.page("transfer", asked)

    stripe.serve("GET /v1/transfers", list_but_not_by_group)
    stuck, unheard = [await town.pay(each) for each in developers[4:]]
    stripe.connect.reverse(reversed["reference"], 100)
    del stripe.objects[gone["reference"]]
    stripe.objects[changed["reference"]]["amount"] = 1_800
    asked = {"amount": 5, "currency": "usd", "destination": developers[0].stripe_account}
    foreign = stripe.connect.transfer(asked)

    found = {subject: (detail, mended) for subject, detail, mended in await town.differences()}

    expected = {
        reversed["id"]: ("Stripe reversed 1.000000", True),
        unheard["id"]: ("was not booked as paid", True),
        gone["id"]: ("Stripe has no transfer", False),
        changed["id"]: ("Stripe sent 18.000000 USD", False),
        stuck["id"]: ("still under way", False),
        foreign["id"]: ("no payout calls for that", False),
    }
    assert found.keys() == expected.keys()
    for subject, (words, mended) in expected.items():
        assert (words in found[subject][0], found[subject][1]) == (True, mended), found[subject]

    by_hand = {"amount": "0.05", "reference": foreign["id"], "advance": True}
    await town.operator.send("/v1/accounts/right/payouts", by_hand, headers=town.once())
    stripe.objects[reversed["reference"]]["amount_reversed"] = 0
    left = {subject: detail for subject, detail, _ in await town.differences()}
    assert left.keys() == {gone["id"], changed["id"], stuck["id"], reversed["id"]}
    assert "1.000000 is booked as returned" in left[reversed["id"]]

    stripe.connect.reverse(foreign["id"], 2)
    said = await says(town.operator, "reconcile", exits=1)
    assert f"{gone['id']}: 17.000000 is booked as paid, but Stripe has no transfer" in said
    assert f"Stripe reversed 0.020000 of {foreign['id']}, but 0.000000 is booked" in said
    assert said.endswith(": 5.\n")


async def test_contested_income_is_not_paid_until_the_contest_is_decided(town):
    acme = await town.developer()
    task, _ = await town.earn(acme), await town.earn(acme)
    path = f"/v1/tasks/{task['id']}"
    contest = await town.customer.send(f"{path}/contest", {"reason": "It is wrong"})
    town.clock.seconds += 14 * DAY

    assert await owed(acme, "waiting", "payable") == ("17.008500", "17.008500")
    assert (await town.run(dry_run=True))["total"] == (await town.run())["total"] == "17.000000"
    assert await owed(acme, "waiting", "payable") == ("17.008500", "0.008500")

    await town.operator.send(f"/v1/contests/{contest['id']}/reject", {"reason": "It is right"})
    assert (await town.run())["total"] == "17.010000"
