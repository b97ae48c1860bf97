"""An account exports its data, asks for its unused money, and closes."""

import asyncio
import json
import re
from decimal import Decimal
from io import BytesIO
from zipfile import ZipFile

import pytest

from piecework import AsyncClient
from piecework.server.db.tables import metadata
from piecework.server.offboarding.erasure import Erasure
from piecework.server.offboarding.inventory import CLEARED, KEPT
from piecework_metering.payouts import booking
from piecework_metering.tables import metadata as ledger_metadata
from piecework_schemas.money import Money
from piecework_schemas.payouts import ManualPayout
from tests.cli.terminal import says
from tests.harness import batches, ok
from tests.harness.files import on_disk, upload
from tests.harness.stripe import paying
from tests.harness.stripe.paying import available, open_topup, top_up
from tests.harness.waiting import eventually
from tests.harness.webhooks import listen

stripe, market, payer = paying.stripe, paying.market, paying.payer
PRIVATE = "zebra7private"
_NAMES_AN_ACCOUNT = re.compile(
    r"(account|owner|customer|seller|payer|payee|member)_(id|number)|\w+_owner|private_to"
)


def test_every_table_that_names_an_account_is_cleared_or_kept_for_a_reason():
    tables = {**metadata.tables, **ledger_metadata.tables}
    naming = {
        name
        for name, table in tables.items()
        for column in table.c
        if _NAMES_AN_ACCOUNT.fullmatch(column.name) or column.references(tables["accounts"].c.id)
    }
    listed = [*CLEARED, *(name for names in KEPT.values() for name in names)]
    assert naming - set(listed) == set()
    assert len(listed) == len(tables.keys() & listed)


@pytest.fixture(autouse=True)
def erased_by_hand(monkeypatch):
    monkeypatch.setattr(Erasure, "start", lambda *_: None)


async def tables_with(sql, text):
    """Reads every row of every table, with its binary columns."""
    names = await sql.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    found = set()
    for (name,) in names:
        if any(text in repr(list(row)) for row in await sql.fetch(f'SELECT * FROM "{name}"')):
            found.add(name)
    return found


async def refused(party, query=""):
    response = await party.delete(f"/v1/account{query}")
    assert response.status_code == 409, response.text
    return response.json()["detail"]


async def test_an_account_takes_its_data_and_money_and_leaves_only_the_books(
    deployment, stripe, market, payer, seller, sql, tmp_path
):
    await seller.sell(
        lambda call: ok(word_count=3) | {"remember": [call["input"]["text"]]}, memory=True
    )
    own = await payer.sell(ok(word_count=1), id="alice.count")
    await market.operator.send("/v1/accounts/alice/credits", {"amount": "2", "reason": "Welcome"})
    first, second, unpaid = [
        await top_up(stripe, payer),
        await top_up(stripe, payer, "5"),
        await open_topup(payer),
    ]
    await paying.turn_on(stripe, payer, threshold="1")
    hook, key = await listen(payer), await payer.new_key(name=PRIVATE)
    request = {"capability": "text.count_words", "input": {"text": PRIVATE}}
    budget = {"amount": "1", "period": "day"}
    await payer.request("PUT", "/v1/budgets", json={"key": "user", "value": PRIVATE} | budget)
    await payer.request("PUT", "/v1/account/billing", json={"address": PRIVATE})
    await payer.task(**request, metadata={"user": PRIVATE}, key=PRIVATE)
    await payer.send("/v1/quotes", request)
    await batches.run(payer, [{"text": PRIVATE}], max_price="1")
    await payer.send(
        "/v1/schedules", {"name": PRIVATE, "cron": "0 0 29 2 *", "task": request, "budget": budget}
    )
    await payer.send(
        "/v1/capabilities/text.count_words/cases",
        {"input": {"text": PRIVATE}, "output": {"word_count": 3}},
    )
    await upload(payer, PRIVATE.encode(), name=f"{PRIVATE}.txt")
    stranger = await market.account("bob", "1")
    await stranger.task(input={"text": "Bob wrote this"})

    assert (
        await (await payer.new_key(scopes=["read"])).get("/v1/account/export")
    ).status_code == 403
    async with AsyncClient(url=market.url, api_key=payer.key) as client:
        await client.export_account(saved := BytesIO())
    archive = ZipFile(saved)
    texts = {name: archive.read(name).decode() for name in archive.namelist()}
    rows = {
        name[:-6]: list(map(json.loads, text.splitlines()))
        for name, text in texts.items()
        if name.endswith(".jsonl")
    }
    assert [(task["request"]["input"], task["output"]) for task in rows["tasks"]] == [
        ({"text": PRIVATE}, {"word_count": 3})
    ] * 2
    assert texts[f"files/{rows['files'][0]['id']}"] == PRIVATE
    assert sorted(topup["amount"] for topup in rows["topups"]) == [
        "10.000000",
        "10.000000",
        "5.000000",
    ]
    for name in (
        "api_keys",
        "billing_details",
        "label_budgets",
        "schedules",
        "batch_rows",
        "cases",
        "notes",
        "wallet",
    ):
        assert PRIVATE in texts[f"{name}.jsonl"], name
    for secret in (
        payer.key,
        key.key,
        hook.webhook["secret"],
        own.listing["signing_secret"],
        "Bob wrote",
        "cus_",
        "pm_",
    ):
        assert secret not in "".join(texts.values())

    assert "15.00 USD of unused money" in await refused(payer, "?forfeit=14.99")
    await says(payer, "billing refund --yes")
    assert [(await paying.reread(payer, each))["refunded"] for each in (first, second)] == [
        "10.000000",
        "5.000000",
    ]
    assert (await available(payer), (await payer.post("/v1/account/refunds")).status_code) == (
        "1.800000",
        409,
    )
    other = await deployment.start()
    await key.at(other).balance()
    assert len(await tables_with(sql, PRIVATE)) > 8
    assert "1.80 USD of credit" in await refused(payer)
    await says(payer, "close-account --yes --forfeit 1.80")

    await other.inner.cache.refresh()
    assert [(await each.get("/v1/balance")).status_code for each in (payer, key.at(other))] == [
        401,
        401,
    ]
    assert (await stranger.order(capability="alice.count")).is_client_error
    await market.inner.erasure.run_due()
    assert await tables_with(sql, PRIVATE) == set()
    assert (on_disk(tmp_path), stripe.all("customer"), stripe.cards.session(unpaid)["status"]) == (
        set(),
        [],
        "expired",
    )
    assert await tables_with(sql, "Bob wrote this")
    operator = market.operator
    for path, body in {
        "": {"name": "alice"},
        "/alice/credits": {"amount": "1", "reason": "Again"},
    }.items():
        assert (await operator.post(f"/v1/accounts{path}", body)).status_code == 409
    assert (await operator.post("/v1/accounts/alice/reinstate")).status_code == 409
    assert (await operator.read(f"/v1/topups/{first['id']}/receipt"))["number"] == 1
    assert (await operator.read("/v1/accounts/alice/balance"))["available"] == "0.000000"
    stripe.clock.seconds += 601
    await market.inner.erasure.run_due()
    assert not await sql.fetchval("SELECT count(*) FROM erasures")


async def test_closing_is_refused_while_it_would_lose_anyone_money(
    stripe, market, payer, seller, sql
):
    released = asyncio.Event()

    async def slowly(_):
        await released.wait()
        return ok(word_count=3)

    await seller.sell(slowly, price="1")
    topup = await top_up(stripe, payer)
    task = await payer.task(wait=0)
    assert "running tasks" in await refused(payer, "?forfeit=100")

    async def is_serving():
        return (await seller.read("/v1/account/closing"))["obstacles"]

    await eventually(is_serving)
    assert "working on tasks" in await refused(seller)
    released.set()
    await payer.wait_for(task)
    contest = await payer.send(f"/v1/tasks/{task['id']}/contest", {"reason": "Wrong"})
    plan = await seller.send(
        "/v1/plans", {"agent": "acme/agent", "name": "Gold", "price": "2", "included_calls": 5}
    )
    await payer.send("/v1/subscriptions", {"plan": plan["id"]})
    dispute = stripe.cards.dispute(topup, 1_000)
    await stripe.deliver(market)
    for cause in ("open dispute", "has subscriptions", "owes 3.00 USD"):
        assert cause in await refused(payer, "?forfeit=100")
    assert "subscribers" in await refused(seller, "?forfeit=100")
    assert "operator's own" in await refused(market.operator)

    stripe.cards.reinstate(dispute)
    await stripe.deliver(market)
    await market.operator.send(f"/v1/contests/{contest['id']}/reject", {"reason": "It is right"})
    await seller.delete("/v1/agents/acme/agent")
    assert "of unpaid earnings" in await refused(seller)
    for faulty in ("all", "-1"):
        assert (await payer.delete(f"/v1/account?forfeit={faulty}")).status_code == 400
    for party in (seller, payer):
        forfeit = (await party.read("/v1/account/closing"))["forfeit"]
        assert (await party.delete(f"/v1/account?forfeit={forfeit}")).status_code == 204
    books = await market.audit()
    assert (books["wallets"], books["earnings"], books["platform"]) == (
        "0.000000",
        "0.000000",
        "10.000000",
    )


async def test_paying_in_and_out_over_and_over_needs_the_operator(stripe, payer):
    for status in (201, 409):
        await top_up(stripe, payer)
        assert (await payer.post("/v1/account/refunds")).status_code == status
    stripe.clock.seconds += 31 * 86_400
    assert (await payer.send("/v1/account/refunds"))["amount"] == "10.000000"


async def test_what_a_seller_was_paid_out_does_not_go_back_to_a_card_as_well(
    stripe, market, payer, seller
):
    await seller.sell(ok(word_count=3))
    await top_up(stripe, payer, "100")
    plan = {"agent": "acme/agent", "name": "Gold", "price": "90", "included_calls": 5}
    await payer.send("/v1/subscriptions", {"plan": (await seller.send("/v1/plans", plan))["id"]})
    await market.operator.request(
        "PATCH", "/v1/settings", json={"payout_wait_days": 0, "reason": "For a test"}
    )
    stripe.clock.seconds += 15 * 86_400
    payout, once = {"amount": "76.50", "reference": "Bank 1"}, {"Idempotency-Key": "first"}
    await market.operator.send("/v1/accounts/acme/payouts", payout, headers=once)
    await seller.delete("/v1/agents/acme/agent")
    owed = -Decimal((await seller.balance())["earnings"])

    assert owed > 30
    await payer.send("/v1/account/refunds")
    assert owed <= Decimal(await available(payer)) < owed + Decimal("0.01")
    assert "ask the operator" in (await payer.post("/v1/account/refunds")).json()["detail"]
    assert "unused money that it paid" in await refused(payer)


async def test_a_seller_cannot_leave_a_dispute_or_a_quarantine_behind(market, seller):
    await seller.sell(ok(word_count=3), price="1")
    customer, operator = await market.account("bob", "5"), market.operator
    task = await customer.task()
    contest = await customer.send(f"/v1/tasks/{task['id']}/contest", {"reason": "Wrong"})
    assert "disputes its work" in await refused(seller, "?forfeit=100")
    await operator.send(f"/v1/contests/{contest['id']}/reject", {"reason": "It is right"})
    await operator.send("/v1/agents/acme/agent/quarantine", {"reason": "It always answers 3"})
    assert "quarantine" in await refused(seller, "?forfeit=100")
    await operator.send("/v1/agents/acme/agent/quarantine/release", {"reason": "It counts"})
    assert (await seller.delete("/v1/account?forfeit=100")).status_code == 204


async def test_earnings_are_not_both_paid_out_and_given_up(market, seller, sql):
    await seller.sell(ok(word_count=3), price="1")
    await (await market.account("bob", "5")).task()
    id = (await seller.read("/v1/account"))["id"]
    payment = ManualPayout(Money(850_000), "Bank 1", advance=True)
    terms = booking.PayoutTerms(wait_days=0, minimum=0, minor_unit=10_000)
    waiting = (
        "SELECT 1 FROM pg_stat_activity"
        " WHERE datname = current_database() AND wait_event_type = 'Lock'"
    )

    async def has_got_as_far_as_it_can():
        return closing.done() or await sql.fetchval(waiting)

    async with market.inner.database.transaction() as connection:
        now = market.inner.clock.now()
        await booking.record_manual_payout(connection, id, payment, "first", terms, now)
        closing = asyncio.create_task(seller.delete("/v1/account?forfeit=100"))
        await eventually(has_got_as_far_as_it_can)
    assert (await closing).status_code == 204
    assert (await market.audit())["earnings"] == "0.000000"
