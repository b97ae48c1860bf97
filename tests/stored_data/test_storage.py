"""Payloads by month, and what the compact tables must still promise."""

import asyncio
from datetime import timedelta

import asyncpg
import pytest
from sqlalchemy import text

from piecework.server.db import schema
from piecework.server.db.database import PLAN_BY_INDEX, reachable
from piecework.server.tasks import payload_months
from piecework_metering.statements import sums
from piecework_schemas.errors import Conflict
from tests.db.revisions import set_up_at
from tests.harness import eventually, ok, problem
from tests.harness.files import LaterClock

MONTHS = "SELECT array_agg(DISTINCT month) FROM payloads"
ROW = "SELECT xmin::text, xmax::text, payload_month FROM task_rows WHERE id = $1"
CHARGES_READ = text("""
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE 'charge%'
""")


async def test_a_month_expires_unwritten_and_is_dropped_without_what_is_needed(deployment, sql):
    market = await deployment.start(clock := LaterClock())
    seller, customer = await market.account("acme"), await market.account("alice", "5.00")
    is_free = asyncio.Event()

    async def slowly(_call):
        await is_free.wait()
        return ok(summary="At last")

    await seller.sell(ok(word_count=3))
    await seller.sell(
        slowly, name="slow", id="text.ponder", outputs=["summary"], timeout_seconds=99
    )
    plain, asked, contested = [await customer.task(key=key) for key in ("a\\b", "b", "c")]
    running = await customer.task(capability="text.ponder", wait=0)
    await customer.send(f"/v1/tasks/{contested['id']}/contest", {"reason": "Wrong"})
    row, receipt = await sql.fetchrow(ROW, plain["id"]), f"/v1/tasks/{plain['id']}/receipt"
    before = await customer.read(receipt)

    clock.ahead = timedelta(days=63)
    async with payload_months.holding_all(market.inner.database):
        await market.inner.retention.erase_old()
    expired = await customer.read(f"/v1/tasks/{plain['id']}")
    assert row["payload_month"] in await sql.fetchval(MONTHS)
    assert (expired["output"], bool(expired["erased_at"])) == ({}, True)
    assert problem(await customer.get(f"/v1/tasks/{plain['id']}/request")) == (404, "not_found")
    assert (await seller.read(f"/v1/traces/{plain['id']}"))["attempts"][0]["erased"]
    assert (await customer.read("/v1/tasks", params={"q": plain["id"]}))["items"]
    assert len((await customer.read("/v1/tasks", params={"q": "two three"}))["items"]) == 2

    await customer.send(f"/v1/tasks/{asked['id']}/erase")
    assert not await sql.fetch("SELECT FROM payloads WHERE task_id = $1", asked["id"])
    async with sql.transaction():
        await sql.execute("LOCK payloads IN ACCESS SHARE MODE")
        await market.inner.retention.erase_old()
    assert row["payload_month"] in await sql.fetchval(MONTHS)
    await market.inner.retention.erase_old()

    assert await sql.fetchval(MONTHS) == [0]
    assert await sql.fetchrow(ROW, plain["id"]) == row
    assert await customer.task(key="a\\b") == expired
    assert await customer.read(receipt) == before
    assert await customer.read(f"/v1/tasks/{contested['id']}") == contested
    is_free.set()
    assert (await customer.wait_for(running))["output"] == {"summary": "At last"}


async def test_no_date_refuses_a_call_or_escapes_retention(deployment, sql):
    market = await deployment.start(clock := LaterClock())
    seller, customer = await market.account("acme"), await market.account("alice", "5.00")
    await seller.sell(ok(word_count=3))
    await customer.task()
    clock.ahead = timedelta(days=400)
    await asyncio.gather(*(market.inner.retention.erase_old() for _ in range(3)))

    for days in (400, 3_000, 0, -400):
        clock.ahead = timedelta(days=days)
        task = await customer.task()
        assert (await customer.read(f"/v1/tasks/{task['id']}"))["output"] == {"word_count": 3}
    clock.ahead = timedelta(days=3_100)
    await market.inner.retention.erase_old()
    assert await sql.fetchval(MONTHS) is None


async def test_what_has_expired_leaves_the_disk_though_retention_is_switched_off(deployment, sql):
    market = await deployment.start(clock := LaterClock())
    seller, customer = await market.account("acme"), await market.account("alice", "5.00")
    await seller.sell(ok(word_count=3))
    expired = await customer.task()
    clock.ahead = timedelta(days=30, minutes=1)
    async with payload_months.holding_all(market.inner.database):
        await market.inner.retention.erase_old()
        switch_off = {"retention_days": 0, "reason": "For a test"}
        assert (await market.operator.request("PATCH", "/v1/settings", json=switch_off)).is_success
    kept = await customer.task()

    clock.ahead += timedelta(days=32)

    async def is_only_the_later_stored():
        await market.inner.retention.erase_old()
        return await sql.fetchval("SELECT array_agg(DISTINCT task_id) FROM payloads") == [
            kept["id"]
        ]

    await eventually(is_only_the_later_stored)
    assert (await customer.read(f"/v1/tasks/{expired['id']}"))["erased_at"]
    assert await customer.read(f"/v1/tasks/{kept['id']}") == kept


async def test_the_newest_charge_is_found_without_reading_the_others(market, seller, customer):
    await seller.sell(ok(word_count=3))
    await asyncio.gather(*(customer.task() for _ in range(10)))

    async with market.inner.database.transaction() as connection:
        await connection.execute(PLAN_BY_INDEX)
        before = await connection.scalar(CHARGES_READ)
        await sums.read_watermark(connection)
        assert await connection.scalar(CHARGES_READ) - before < 10


async def test_a_migration_hides_no_difference_and_leaves_nothing_half_done(new_database):
    async with new_database("template0") as url, reachable(url) as database:
        await set_up_at(url, "0041")
        sql = await asyncpg.connect(url)
        await sql.execute("""
            INSERT INTO entries (kind, reference, from_owner, from_book, to_owner, to_book, amount,
                                 posted_at)
            VALUES ('fee', 'step_1', 'alice', 'wallet', 'acme', 'earnings', 1, now())
        """)
        with pytest.raises(Conflict, match="step_1 do not match"):
            async with database.transaction() as connection:
                await schema.upgrade(connection)
        assert await sql.fetchval("TABLE alembic_version") == "0041"
        await sql.close()
