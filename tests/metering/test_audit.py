"""The audit against sabotage."""

import asyncio
from datetime import UTC, datetime, timedelta

import asyncpg
import pytest

from piecework.server.db.database import reachable
from piecework.server.tasks.audit import TASK_RULES
from piecework_metering import seals
from piecework_metering.audit import audit
from tests.harness import OPERATOR_KEY, eventually, failure, ok, problem
from tests.harness.clocks import SetClock
from tests.harness.servers import PIECEWORK, clean_environment

SABOTAGE = {
    "UPDATE wallets SET balance = balance + 1": "its entries add up to 0.414500",
    "UPDATE tallies SET amount = amount - 1 WHERE book = 'earnings'": "earnings of account_",
    "UPDATE wallets SET held = 1 WHERE balance > 0": "its open holds come to 0.000000",
    "UPDATE holds SET spent = 0": "its charges come to 0.100000",
    "UPDATE entries SET amount = amount + 1 WHERE kind = 'refund_cut'": "should be 0.001500",
    "DELETE FROM entries WHERE kind = 'refund_fee'": "should be 0.008500",
    "UPDATE charge_rows SET base = base + 1": "its attempts earned 0.100000",
    "UPDATE charge_rows SET take_basis_points = 0, cut = 0": "revenue of platform stands at",
    "DELETE FROM charge_rows": "earnings of account_",
    "UPDATE charge_rows SET payee_number = payer_number": "its attempts earned",
    "UPDATE names SET name = 'other' WHERE name IN (SELECT payee_id FROM charges)": "of other",
    "UPDATE tasks SET account_id = 'other'": "not part of a task of the account that paid",
    "DELETE FROM tasks": "not part of a task of the account that paid",
    "DELETE FROM credits": "should be 0.000000",
    "UPDATE tasks SET finished_at = NULL, owner = NULL": "does not agree with its task",
    "UPDATE attempt_rows SET outcome = 'rejected'": "its attempts earned 0.000000",
    "UPDATE wallets SET cut = 0": "the cut of account_",
    "UPDATE budgets SET spent = 0": "(spent) stands at 0.000000",
    "UPDATE waivers SET used = 1": "counts 1 calls, but there are 0",
    "UPDATE compensations SET amount = 1": "should be 0.000001",
    "UPDATE periods SET payee_id = payer_id": "subscription_fee",
    "UPDATE refunds SET cut = 0": "took back 0.000000 of the cut",
    "UPDATE refunds SET payee_id = payer_id": "between accounts that were charged 0.000000",
}


async def test_the_audit_catches_each_planted_error(deployment, market, seller, customer):
    await seller.sell(ok(word_count=3))
    await seller.sell(failure(), name="broken", id="text.fail")
    key = await customer.new_key(budget={"amount": "1", "period": "day"})
    refund = {"reason": "For a test", "amount": "0.01"}
    await market.operator.send(f"/v1/tasks/{(await key.task())['id']}/refunds", refund)
    await customer.task(capability="text.fail")
    plan = {"agent": "agent", "name": "Plan", "price": "0.50", "included_calls": 5}
    await customer.send("/v1/subscriptions", {"plan": (await seller.send("/v1/plans", plan))["id"]})
    async with reachable(deployment.database_url) as database:
        for statement, complaint in SABOTAGE.items():
            async with database.transaction() as connection:
                await connection.exec_driver_sql("SET LOCAL session_replication_role = replica")
                await connection.exec_driver_sql(statement)
                books = await audit(connection, TASK_RULES)
                await connection.rollback()
            assert not books.ok
            assert complaint in " ".join(books.problems), statement
    assert problem(await customer.get("/v1/audit")) == (403, "forbidden")


async def test_the_audit_command_exits_with_1_on_a_difference(deployment, market, customer):
    async def run_audit(**environment):
        process = await asyncio.create_subprocess_exec(
            PIECEWORK,
            "audit",
            env=clean_environment() | environment,
            stdout=asyncio.subprocess.PIPE,
        )
        return (await process.communicate())[0].decode(), process.returncode

    over_http = {"PIECEWORK_URL": market.url, "PIECEWORK_API_KEY": OPERATOR_KEY}
    text, code = await run_audit(**over_http)
    assert (code, "The books balance." in text) == (0, True)

    deployment.is_sabotaged = True
    connection = await asyncpg.connect(deployment.database_url)
    await connection.execute("UPDATE wallets SET balance = 2000000 WHERE balance > 0")
    for statement in (
        "UPDATE entries SET amount = 2000000",
        "DELETE FROM credits",
        "TRUNCATE charge_rows",
        "DELETE FROM names",
    ):
        with pytest.raises(asyncpg.IntegrityConstraintViolationError, match="append-only"):
            await connection.execute(statement)
    await connection.close()
    for environment in (over_http, {"PIECEWORK_DATABASE_URL": deployment.database_url}):
        text, code = await run_audit(**environment)
        assert (code, "stands at 2.000000, but its entries add up to 1.000000" in text) == (1, True)


async def test_an_audit_starts_from_a_sealed_month_and_a_full_one_checks_the_seal(deployment, sql):
    now = datetime.now(UTC)
    market = await deployment.start(clock := SetClock(now - timedelta(days=70)))
    seller, customer = await market.account("acme"), await market.account("alice", "5.00")
    await seller.sell(ok(word_count=3))
    old, _ = await customer.task(), await customer.task()
    clock.set(now)
    await customer.task()

    async def is_sealed():
        await market.inner.reports.seal_month()
        return await sql.fetch("TABLE seals")

    is_summed = "SELECT max(id) <= (SELECT through FROM summed) FROM all_entries"
    await eventually(lambda: sql.fetchval(is_summed), seconds=30)
    await sql.execute("UPDATE wallets SET balance = balance + 1")
    assert not await is_sealed()
    await sql.execute("UPDATE wallets SET balance = balance - 1")
    assert len(await is_sealed()) == len(await is_sealed()) == 1
    await market.operator.send(f"/v1/tasks/{old['id']}/refunds", {"reason": "Goodwill"})
    quick = await market.operator.read("/v1/audit", params={"from_seal": "true"})
    assert quick["sealed_until"]
    assert quick | {"sealed_until": None} == await market.audit()

    sealed = "entry_id = (SELECT through FROM seals)"
    later = "entry_id > (SELECT through FROM seals)"
    for statement, found_from_seal, complaint in [
        (
            f"UPDATE charge_rows SET payee_number = payer_number WHERE {sealed}",
            False,
            "was sealed as",
        ),
        (f"UPDATE charge_rows SET base = base + 1 WHERE {later}", True, "attempts earned"),
        ("UPDATE sealed_sums SET amount = amount + 1", True, "was sealed as"),
    ]:
        async with market.inner.database.transaction() as connection:
            await connection.exec_driver_sql("SET LOCAL session_replication_role = replica")
            await connection.exec_driver_sql(statement)
            since_seal = await audit(connection, TASK_RULES, await seals.latest(connection))
            whole = await audit(connection, TASK_RULES)
            await connection.rollback()
        assert since_seal.ok is not found_from_seal, statement
        assert complaint in " ".join(whole.problems), statement
