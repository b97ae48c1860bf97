"""Receipts, usage and the operator's report, against the entries that they stand for."""

from decimal import Decimal

from piecework_metering import ledger
from piecework_metering.ledger import CARDS, COSTS, PAID_OUT, LedgerEntry
from piecework_schemas import limits
from tests.harness import failure, ok
from tests.harness.statements import Shop, added, every, move, statement


async def rows(party, *columns, **query):
    found = await party.read("/v1/usage", params=query)
    assert added(found["rows"], "total") == Decimal(found["total"]["total"])
    used = [row for row in found["rows"] if row["steps"] or row["free_steps"]]
    return [tuple(row[name] for name in columns) for row in used]


async def test_usage_is_the_same_before_and_after_it_is_summed(deployment, monkeypatch):
    shop = await Shop.open(deployment, "2027-03-01T12:00Z", "America/New_York")
    customer, rival = shop.customer, await shop.market.account("rival")
    await rival.sell(ok(word_count=3), id="text.dear", price="0.30")
    await rival.sell(ok(word_count=3), name="free", id="text.free", price="0")
    batch = await customer.new_key(name="batch")
    await shop.buy("2027-03-14T04:59:59Z")
    await shop.buy("2027-03-14T05:00:00Z", batch, capability="text.dear")
    await shop.buy("2027-03-15T03:59:59Z", capability="text.free")
    await shop.buy("2027-03-15T04:00:00Z", batch)

    for _ in range(2):
        assert await rows(customer, "day", "steps", "free_steps", "total") == [
            ("2027-03-13", 1, 0, "0.100000"),
            ("2027-03-14", 1, 1, "0.300000"),
            ("2027-03-15", 1, 0, "0.100000"),
        ]
        assert await rows(customer, "name", "total", by="key") == [
            ("batch", "0.400000"),
            ("first key", "0.100000"),
        ]
        one_day = {"from": "2027-03-14", "to": "2027-03-14"}
        assert await rows(customer, "name", by="capability", **one_day) == [
            ("text.dear",),
            ("text.free",),
        ]
        earned = {"book": "earnings", "by": "agent", "daily": "true"}
        assert await rows(shop.seller, "day", "name", "cut", "earned", **earned) == [
            ("2027-03-14", "acme/agent", "0.015000", "0.085000"),
            ("2027-03-15", "acme/agent", "0.015000", "0.085000"),
        ]
        await shop.sum_up()

    assert len((await customer.read("/v1/usage"))["rows"]) == 31
    await move(customer, "Pacific/Marquesas")
    assert await rows(customer, "day", "steps") == [("2027-03-13", 2), ("2027-03-14", 1)]
    monkeypatch.setattr(limits, "USAGE_SUBJECTS", 1)
    assert await rows(customer, "name", "steps", "free_steps", by="agent") == [
        ("rival/agent", 1, 0),
        (None, 2, 1),
    ]


async def test_a_receipt_ties_each_step_to_its_entries(deployment, sql):
    shop = await Shop.open(deployment, "2027-07-10T00:00Z")
    price = {"base": "1", "meters": {"pages": {"price": "0.01", "cap": 50}}}
    answer = {"status": "ok", "data": {"word_count": 3}, "usage": {"meters": {"pages": 20}}}
    await shop.seller.sell(answer, name="metered", id="text.metered", price=price)
    await shop.seller.sell(failure("broken"), name="broken", id="text.broken")
    steps = [
        {"id": "first", "capability": "text.metered"},
        {"id": "second", "capability": "text.broken", "depends_on": ["first"]},
    ]
    task = (await shop.customer.task(workflow=steps))["id"]
    shop.clock.set("2027-07-11T00:00Z")
    await shop.operator.send(f"/v1/tasks/{task}/refunds", {"amount": "0.20", "reason": "Sorry"})

    receipt = await shop.customer.read(f"/v1/tasks/{task}/receipt")

    totals = [receipt[name] for name in ("total", "compensation", "refunded", "net")]
    assert totals == ["1.200000", "0.010000", "0.200000", "0.990000"]
    first, second = receipt["steps"]
    assert (first["base"], first["overage"]) == ("1.000000", "0.200000")
    assert (first["meters"], first["waived"]) == ({"pages": 20}, None)
    assert [(r["amount"], r["reason"]) for r in first["refunds"]] == [("0.200000", "Sorry")]
    assert (second["status"], second["net"]) == ("failed", "-0.010000")
    posted = await sql.fetch(
        "SELECT kind, reference, amount FROM all_entries WHERE kind <> 'credit'"
    )
    assert sorted(map(tuple, posted)) == sorted(
        (entry["kind"], entry["reference"], abs(Decimal(entry["amount"])) * 10**6)
        for entry in first["entries"] + second["entries"]
    )
    listed = await every(shop.customer, "/v1/entries", limit=1)
    assert listed[::-1] == (await statement(shop.customer, "current"))["lines"]
    assert added(line for line in listed if line["task_id"] == task) == -Decimal(receipt["net"])
    refund, fee = await every(shop.seller, "/v1/entries", book="earnings")
    assert (refund["task_id"], refund["note"], refund["amount"]) == (task, "Sorry", "-0.170000")
    assert (fee["agent"], fee["amount"]) == ("acme/metered", "1.020000")

    total = (await shop.operator.read("/v1/revenue"))["total"]
    figures = [total[name] for name in ("sales", "refunds", "cut", "refunded_cut", "compensation")]
    assert figures == ["1.200000", "0.200000", "0.180000", "0.030000", "0.010000"]
    assert total["revenue"] == (await shop.market.audit())["platform"] == "0.140000"
    assert added(await every(shop.operator, "/v1/entries", 1, book="revenue")) == Decimal("0.14")


async def test_the_report_has_liabilities_as_they_were_and_adds_up_with_any_kind(deployment):
    # These entries have none of the records that the audit asks for.
    deployment.is_sabotaged = True
    shop = await Shop.open(deployment, "2027-06-10T00:00Z")
    wallet = ledger.wallet((await shop.customer.read("/v1/account"))["id"])
    earnings = ledger.earnings((await shop.seller.read("/v1/account"))["id"])

    async def post(moment, kind, source, target, micros):
        shop.clock.set(moment)
        async with shop.market.inner.database.transaction() as connection:
            entry = LedgerEntry(kind, moment, source, target, micros)
            await ledger.post(connection, [entry], shop.clock.now(), may_overdraw=True)

    await shop.buy("2027-07-01T00:00Z")
    await post("2027-07-02T00:00Z", "topup", CARDS, wallet, 5_000_000)
    await post("2027-07-02T00:00Z", "stripe_fee", COSTS, CARDS, 450_000)
    await post("2027-07-03T00:00Z", "payout", earnings, PAID_OUT, 80_000)
    await post("2027-07-04T00:00Z", "novelty", earnings, wallet, 25_000)
    await post("2027-07-31T23:59Z", "dispute", wallet, CARDS, 16_000_000)
    await post("2027-08-01T00:00Z", "dispute_won", CARDS, wallet, 16_000_000)

    for _ in range(2):
        report = await shop.operator.read("/v1/revenue?month=2027-07")
        assert {name: Decimal(amount) for name, amount in report["total"].items() if amount} == {
            **dict.fromkeys(("refunds", "refunded_cut", "compensation", "granted"), 0),
            "sales": Decimal("0.10"),
            "cut": Decimal("0.015"),
            "revenue": Decimal("0.015"),
            "stripe_fees": Decimal("0.45"),
            "topped_up": -11,
            "paid_out": Decimal("0.08"),
        }
        assert list(report["opening"].values()) == ["10.000000", *["0.000000"] * 3]
        assert report["closing"] == {
            "wallets": "0.000000",
            "earnings": "0.000000",
            "debts": "1.075000",
            "earnings_debts": "0.020000",
        }
        assert (len(report["days"]), report["days"][1]["topped_up"]) == (31, "5.000000")
        assert sum(map(added, report["books"].values())) == 0
        assert {"kind": "novelty", "entries": 1, "amount": "0.025000"} in report["books"]["wallet"]
        august = await shop.operator.read("/v1/revenue")
        assert (august["opening"], august["closing"]["debts"]) == (report["closing"], "0.000000")
        assert (await statement(shop.customer, "2027-07"))["closing_balance"] == "-1.075000"
        await shop.sum_up()


async def test_steps_with_one_entry_or_none_are_all_counted(deployment):
    shop = await Shop.open(deployment, "2027-07-10T00:00Z")
    for percent in ("0", "100", None):
        rate = {"take_percent": percent}
        response = await shop.operator.request("PUT", "/v1/accounts/acme/take-rate", json=rate)
        assert response.is_success, response.text
        if percent:
            await shop.buy()
    plan = {"agent": "acme/agent", "name": "basic", "price": "2", "included_calls": 5}
    plan_id = (await shop.seller.send("/v1/plans", plan))["id"]
    await shop.customer.send("/v1/subscriptions", {"plan": plan_id})

    [step] = (await shop.customer.read(f"/v1/tasks/{await shop.buy()}/receipt"))["steps"]

    assert (step["waived"], step["net"], step["entries"]) == ("0.100000", "0.000000", [])
    for _ in range(2):
        for party, book in ((shop.customer, "wallet"), (shop.seller, "earnings")):
            used = await rows(party, "steps", "free_steps", "cut", "earned", book=book)
            assert used == [(2, 1, "0.100000", "0.100000")]
        earned = await statement(shop.seller, "current", "earnings")
        assert sorted(line["kind"] for line in earned["lines"]) == ["fee", "subscription_fee"]
        assert (await shop.operator.read("/v1/revenue"))["total"]["sales"] == "2.200000"
        await shop.sum_up()
