"""Receipts for top-ups, and the parties and subtotals of statements."""

import asyncio

import asyncpg
import pytest

from tests.cli.terminal import data, says
from tests.harness.statements import Shop, csv_rows, pdf_text, statement
from tests.harness.stripe import paying
from tests.harness.stripe.paying import open_topup, reread, top_up

stripe, market, payer = paying.stripe, paying.market, paying.payer
ISSUER = {"legal_name": "Market GmbH", "address": "Hauptstraße 1\nBerlin", "tax_id": "DE123"}
ALICE = {"legal_name": "Alice <b>&</b> Co", "address": "1 High Street\nLondon", "tax_id": "GB999"}


async def put(party, path, body):
    response = await party.request("PUT", path, json=body)
    assert response.is_success, response.text


async def test_receipts_are_numbered_without_gaps_and_never_change(
    deployment, market, stripe, payer, sql, tmp_path
):
    await put(market.operator, "/v1/site", ISSUER)
    await put(payer, "/v1/account/billing", ALICE)
    other, bob = await deployment.start(**stripe.settings), await market.account("bob")
    unpaid, *paid = [await open_topup(party) for party in [payer, bob] * 4 + [payer]]
    for topup in paid:
        stripe.cards.pay(topup)
    await asyncio.gather(
        *(stripe.post(at, event) for event in stripe.outbox for at in (market, other))
    )

    numbers = [(await reread(market.operator, topup))["receipt_number"] for topup in paid]
    assert sorted(numbers) == list(range(1, 9))
    path = f"/v1/topups/{paid[-1]['id']}/receipt/pdf"
    assert (await payer.get(f"/v1/topups/{unpaid['id']}/receipt")).status_code == 404
    assert (await bob.get(path)).status_code == 404
    await says(payer, 'billing details --legal-name "Later Ltd" --tax-id ""')
    assert await data(payer, "billing details") == ALICE | {
        "legal_name": "Later Ltd",
        "tax_id": None,
    }
    first = (await payer.get(path)).content
    shown = (
        "Market GmbH Hauptstraße 1 Berlin Tax ID: DE123",
        "Alice <b>&</b> Co 1 High Street London Tax ID: GB999",
    )
    for words in (f"Receipt number {numbers[-1]}", *shown, "Total paid 10.00 USD", "test payment"):
        assert words in pdf_text(first)

    await put(market.operator, "/v1/site", {"tax_id": "DE456"})
    await market.operator.send(f"/v1/topups/{paid[-1]['id']}/refunds", {})
    await says(payer.at(other), f"topups receipt {paid[-1]['id']} {tmp_path / 'r.pdf'}")
    assert (tmp_path / "r.pdf").read_bytes() == first
    for change in ("UPDATE topup_receipts SET parties = ''", "DELETE FROM topup_receipts"):
        with pytest.raises(asyncpg.IntegrityConstraintViolationError):
            await sql.execute(change)


async def test_an_older_top_up_gets_its_parties_when_it_is_first_read(stripe, payer, sql):
    topup = await top_up(stripe, payer)
    async with sql.transaction():
        await sql.execute("SET LOCAL session_replication_role = replica")
        await sql.execute("UPDATE topup_receipts SET parties = NULL")
    for name in ("Alice Ltd", "Later Ltd"):
        await put(payer, "/v1/account/billing", {"legal_name": name, "address": "x\n" * 200})
        receipt = await payer.read(f"/v1/topups/{topup['id']}/receipt")
        assert (receipt["number"], receipt["customer"]["name"]) == (1, "Alice Ltd")
    assert "Alice Ltd" in pdf_text(
        (await payer.get(f"/v1/topups/{topup['id']}/receipt/pdf")).content
    )


async def test_a_statement_is_summed_by_agent_and_plan_and_keeps_its_parties(deployment):
    shop = await Shop.open(deployment, "2027-03-10T09:00Z")
    alice, acme, operator = shop.customer, shop.seller, shop.operator
    await put(operator, "/v1/site", ISSUER)
    await put(alice, "/v1/account/billing", ALICE)
    tasks = [await shop.buy() for _ in range(3)]
    await operator.send(f"/v1/tasks/{tasks[0]}/refunds", {"reason": "Wrong"})
    plan = {"agent": "acme/agent", "name": "Gold", "price": "2", "included_calls": 5}
    await alice.send("/v1/subscriptions", {"plan": (await acme.send("/v1/plans", plan))["id"]})
    draft = await statement(alice, "2027-03")

    await shop.close("2027-04-01T01:00Z")
    await put(alice, "/v1/account/billing", {})
    await put(operator, "/v1/site", {"legal_name": "Later GmbH"})

    closed = await statement(alice, "2027-03")
    assert closed["subtotals"] == draft["subtotals"]
    assert [tuple(each.values()) for each in closed["subtotals"]] == [
        ("acme/agent", "Gold", 1, "2.000000", "0.000000", "2.000000"),
        ("acme/agent", None, 3, "0.300000", "0.100000", "0.200000"),
    ]
    text = pdf_text((await alice.get("/v1/statements/wallet/2027-03/pdf")).content)
    for words in (
        "Market GmbH",
        "Tax ID: GB999",
        "acme/agent Plan Gold 1",
        "Total 2.300000 0.100000 2.200000",
    ):
        assert words in text
    april = await statement(alice, "current")
    assert (april["issuer"]["name"], april["customer"]["name"]) == ("Later GmbH", "alice")
    earned = (await statement(acme, "2027-03", "earnings"))["subtotals"]
    assert [each["net"] for each in earned] == ["1.700000", "0.170000"]
    assert ("acme/agent", "Gold") in {
        (row["agent"], row["plan"]) for row in await csv_rows(alice, "2027-03")
    }

    paid = {"amount": "1.00", "reference": "Bank 1"}
    payout = await operator.send(
        "/v1/accounts/acme/payouts", paid, headers={"Idempotency-Key": "1"}
    )
    items = (await acme.read(f"/v1/payouts/{payout['id']}/items"))["items"]
    assert {(item["agent"], item["plan"]) for item in items if item["kind"].endswith("fee")} == {
        ("acme/agent", None),
        ("acme/agent", "Gold"),
    }
