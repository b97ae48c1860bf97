"""Every entry is on exactly one statement, and a closed statement never changes."""

import asyncio
from collections import Counter
from datetime import date, timedelta
from decimal import Decimal
from itertools import pairwise
from random import Random

import asyncpg
import pytest

from piecework.server.tasks.audit import audit_books
from piecework_metering import ledger
from piecework_metering.audit import audit
from piecework_metering.statements import sums
from piecework_metering.statements.periods import start_of
from tests.harness import eventually, problem
from tests.harness.refusals import refusal
from tests.harness.statements import Shop, csv_rows, every, move, statement, tasks_on
from tests.harness.webhooks import listen


async def test_case_11_a_month_ends_in_its_accounts_time_zone_and_closes_once(deployment):
    shop = await Shop.open(deployment, "2027-07-10T00:00Z", "Asia/Tokyo")
    other = await deployment.start(shop.clock)
    listener = await listen(shop.customer, events=["statement.closed"])

    async def chores_at(moment):
        shop.clock.set(moment)
        await asyncio.gather(*(m.inner.statements.close_hourly() for m in (shop.market, other)))
        return await every(shop.customer, "/v1/statements")

    in_july = await shop.buy("2027-07-31T14:59:59Z")
    assert await chores_at("2027-07-31T14:59:59Z") == []
    in_august = await shop.buy("2027-07-31T15:00:00Z")
    [closed] = await chores_at("2027-07-31T15:00:00Z")
    for hour in range(16, 20):
        assert await chores_at(f"2027-07-31T{hour}:00:30Z") == [closed]

    assert closed == {
        "book": "wallet",
        "month": "2027-07",
        "number": 1,
        "time_zone": "Asia/Tokyo",
        "starts_at": "2027-06-30T15:00:00Z",
        "ends_at": "2027-07-31T15:00:00Z",
        "opening_balance": "0.000000",
        "closing_balance": "9.900000",
        "entries": 3,
        "closed_at": "2027-07-31T15:00:00Z",
    }
    [notice] = await eventually(lambda: listener.endpoint.calls)
    assert notice["data"] == closed
    assert len(await listener.deliveries()) == 1
    assert tasks_on(await statement(shop.customer, "2027-07")) == [in_july]
    draft = await statement(shop.customer, "current")
    assert (draft["month"], draft["number"], draft["closed_at"]) == ("2027-08", 2, None)
    assert (tasks_on(draft), draft["opening_balance"]) == ([in_august], "9.900000")
    in_utc = await statement(shop.seller, "current", "earnings")
    assert (in_utc["month"], sorted(tasks_on(in_utc))) == ("2027-07", [in_july, in_august])
    assert {(line["key"], line["key_id"]) for line in in_utc["lines"]} == {(None, None)}


async def test_missed_months_close_as_their_drafts_stood_and_cannot_be_changed(deployment, sql):
    shop = await Shop.open(deployment, "2027-10-05T00:00Z", "America/New_York")
    months = ["2027-10", "2027-11", "2027-12", "2028-01"]
    await shop.buy("2027-11-01T03:59:59Z")
    await shop.buy("2027-12-01T04:59:59Z")
    await shop.buy("2028-01-01T05:00:00Z")
    shop.clock.set("2028-02-10T00:00Z")
    drafts = [await statement(shop.customer, month) for month in months]

    assert sum(await asyncio.gather(shop.close(), shop.close(), shop.close())) == 4 + 3

    closed = [await statement(shop.customer, month) for month in months]
    assert closed == [draft | {"closed_at": "2028-02-10T00:00:00Z"} for draft in drafts]
    assert [(s["number"], s["entries"]) for s in closed] == [(1, 3), (2, 2), (3, 0), (4, 2)]
    listed = await every(shop.customer, "/v1/statements", limit=3)
    assert [each["month"] for each in listed] == months[::-1]

    copy = """
        INSERT INTO statements SELECT owner_id, book, '2028-02', time_zone, {}, 0, 0, {},
            ends_at + interval '{}', ends_at + interval '2 days', closed_at, contents
        FROM statements WHERE number = 4
    """
    for change in (
        "UPDATE statements SET entries = 0",
        "DELETE FROM statements WHERE number = 4",
        "TRUNCATE statements",
        "TRUNCATE late_entries",
        copy.format("6, closing_balance", 4, "0"),
        copy.format("6, closing_balance", 5, "0"),
        copy.format("5, closing_balance + 1", 4, "0"),
        copy.format("5, closing_balance", 4, "1 hour"),
    ):
        with pytest.raises(asyncpg.IntegrityConstraintViolationError):
            await sql.execute(change)
    await sql.execute(f"BEGIN; {copy.format('5, closing_balance', 4, '0')}; ROLLBACK")


async def test_a_charge_that_is_committed_after_its_month_closed_is_on_the_next(deployment):
    shop = await Shop.open(deployment, "2027-07-10T00:00Z")
    await shop.buy()
    await shop.close("2027-08-01T02:00Z")
    july = await statement(shop.customer, "2027-07")

    late = await shop.buy("2027-07-31T23:00Z")
    on_time = await shop.buy("2027-08-01T03:00Z")

    for step in (shop.sum_up, lambda: shop.close("2027-09-01T00:00Z"), shop.sum_up):
        assert await statement(shop.customer, "2027-07") == july
        august = await statement(shop.customer, "2027-08")
        assert (tasks_on(august), august["late_entries"]) == ([late, on_time], 2)
        earned = await statement(shop.seller, "2027-08", "earnings")
        assert [line["late"] for line in earned["lines"]] == [True, False]
        await step()


async def test_nothing_is_summed_or_closed_past_a_commit_that_is_under_way(deployment):
    shop = await Shop.open(deployment, "2027-07-10T00:00Z")
    slow_id = (await (slow := await shop.market.account("slow")).read("/v1/account"))["id"]
    async with shop.market.inner.database.transaction() as connection:
        grant = {"owner_id": slow_id, "amount": 7, "reason": "Slow", "now": shop.clock.now()}
        await ledger.grant_credit(connection, "credit_slow", **grant)
        await shop.buy()
        shop.clock.set("2027-08-01T00:00Z")
        assert problem(await shop.operator.post("/v1/statements/close")) == (503, "unavailable")

    assert await shop.close() == 3
    july = await statement(slow, "2027-07")
    assert (july["closing_balance"], july["late_entries"]) == ("0.000007", 0)


async def test_a_month_that_has_begun_ends_in_the_zone_that_it_began_in(deployment):
    shop = await Shop.open(deployment, "2027-07-10T00:00Z")
    task = await shop.buy("2027-07-31T20:00Z")

    for zone in ("Pacific/Kiritimati", "Asia/Tokyo"):
        await move(shop.customer, zone)

    july = await statement(shop.customer, "current")
    assert (july["month"], july["time_zone"], tasks_on(july)) == ("2027-07", "UTC", [task])
    assert await shop.close() == 0
    await shop.close("2027-09-01T00:00Z")
    closed = [await statement(shop.customer, month) for month in ("2027-07", "2027-08")]
    assert [(each["time_zone"], each["starts_at"], each["ends_at"]) for each in closed] == [
        ("UTC", "2027-07-01T00:00:00Z", "2027-08-01T00:00:00Z"),
        ("Asia/Tokyo", "2027-08-01T00:00:00Z", "2027-08-31T15:00:00Z"),
    ]


async def test_no_entry_is_lost_or_doubled_by_any_mix_of_zones_delays_and_closings(
    deployment, sql, monkeypatch
):
    # An odd batch parts a charge's fee from its cut.
    monkeypatch.setattr(sums, "_ENTRIES_AT_ONCE", 3)
    zones = ["Pacific/Kiritimati", "Pacific/Pago_Pago", "Asia/Kathmandu", "Australia/Lord_Howe"]
    shop, random = await Shop.open(deployment, "2027-01-15T00:00Z"), Random(11)
    for month in range(2, 6):
        midnight = start_of(date(2027, month, 1), "UTC")
        for hours in range(-16, 16, 4):
            now = midnight + timedelta(hours=hours)
            await shop.buy(now - timedelta(minutes=random.choice([0, 1, 600, 1800])))
            await move(random.choice([shop.customer, shop.seller]), random.choice(zones))
            shop.clock.set(now)
            await random.choice([shop.close, shop.close, shop.sum_up, shop.market.audit])()

    for party, book in ((shop.customer, "wallet"), (shop.seller, "earnings")):
        chain = [await statement(party, f"2027-0{month}", book) for month in range(1, 6)]
        for before, after in pairwise(chain):
            assert before["ends_at"] == after["starts_at"]
            assert before["closing_balance"] == after["opening_balance"]
        posted = await sql.fetch(
            "SELECT kind, reference, amount FROM all_entries WHERE $1 IN (from_book, to_book)", book
        )
        lines = [line for each in chain for line in each["lines"]]
        assert any(line["late"] for line in lines)
        assert Counter(map(tuple, posted)) == Counter(
            (e["kind"], e["reference"], abs(Decimal(e["amount"])) * 10**6) for e in lines
        )
        rows = await csv_rows(party, "2027-03", book)
        assert [row["reference"] for row in rows] == [e["reference"] for e in chain[2]["lines"]]
        assert rows[-1]["balance"] == chain[2]["closing_balance"]


@pytest.mark.parametrize(
    ("zone", "day", "start"),
    [
        ("America/Asuncion", date(2023, 10, 1), "2023-10-01T04:00:00+00:00"),
        ("America/Havana", date(2026, 11, 1), "2026-11-01T04:00:00+00:00"),
    ],
)
def test_a_month_has_one_start_where_midnight_is_skipped_or_comes_twice(zone, day, start):
    assert start_of(day, zone).isoformat() == start


async def test_the_audit_catches_wrong_sums_and_statements(deployment):
    shop = await Shop.open(deployment, "2027-07-10T00:00Z")
    await shop.buy()
    await shop.close("2027-08-01T00:00Z")
    await shop.buy("2027-07-31T00:00Z")
    await shop.sum_up()
    database = shop.market.inner.database
    assert (await audit_books(database)).problems == []
    for change, complaint in {
        "DELETE FROM entry_sums WHERE book = 'revenue'": "cut in revenue of platform",
        "UPDATE summed SET through = 0": "is summed as 20.000000",
        "UPDATE usage_sums SET base = 1 WHERE facet = 'key'": "usage by key in wallet",
        "UPDATE statements SET closing_balance = 0": "statement 2027-07 of wallet",
        "DELETE FROM late_entries": "statement 2027-07 of earnings",
    }.items():
        async with database.transaction() as connection:
            await connection.exec_driver_sql("SET LOCAL session_replication_role = replica")
            await connection.exec_driver_sql(change)
            assert complaint in " ".join((await audit(connection)).problems), change
            await connection.rollback()


async def test_books_are_their_owners_and_bad_requests_are_explained(deployment):
    shop = await Shop.open(deployment, "2027-07-10T00:00Z")
    task, customer = await shop.buy(), shop.customer
    selling = await customer.new_key(scopes=["sell"])
    july = "/v1/statements/wallet/2027-07"
    for path in (
        "/v1/statements",
        "/v1/usage",
        "/v1/entries",
        july,
        f"{july}/lines",
        f"{july}/csv",
    ):
        own = await customer.get(path)
        assert (await shop.operator.get(f"{path}?account=alice")).content == own.content
        assert problem(await shop.seller.get(f"{path}?account=alice")) == (404, "not_found")
        assert problem(await selling.get(path)) == (403, "forbidden")
    assert problem(await shop.seller.get(f"/v1/tasks/{task}/receipt")) == (404, "not_found")
    assert problem(await customer.post("/v1/statements/close")) == (403, "forbidden")

    for path, status, words in [
        ("revenue", 403, "operator"),
        ("entries?book=revenue", 403, "operator"),
        ("statements/revenue/2027-07", 400, "wallet, earnings"),
        ("statements/wallet/2027-13", 400, "not a month"),
        ("statements/wallet/2027-06", 404, "first entry"),
        ("statements/wallet/2027-08", 404, "first entry"),
        ("statements/wallet/2027-07/lines?cursor=1.2", 400, "cursor"),
        ("usage?by=key&book=earnings", 400, "day, capability, agent"),
        ("usage?daily=2", 400, "true, false"),
        ("usage?month=2027-07&to=2027-07-01", 400, "either"),
        ("usage?from=2027-02-30", 400, "not a day"),
        ("usage?to=9999-12-31", 400, "not a day"),
        ("usage?from=2027-07-11", 400, "after the last day"),
        ("entries?from=2026-07-09", 400, "366 days"),
    ]:
        assert words in refusal(await customer.get(f"/v1/{path}"), status), path
    assert (await statement(shop.seller, "current"))["entries"] == 0
