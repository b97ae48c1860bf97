"""The ledger against a model simple enough to be plainly right, and the audit against sabotage."""

import asyncio
from collections import Counter
from datetime import UTC, datetime
from random import Random

import asyncpg
import pytest

from piecework.server.store.database import reachable
from piecework.server.tasks.books import TASK_RULES
from piecework_metering import ledger
from piecework_metering.audit import audit
from piecework_schemas import wire
from piecework_schemas.money import Money
from piecework_schemas.prices import Charge
from tests.harness import OPERATOR_KEY, ok, problem
from tests.harness.servers import PIECEWORK, clean_environment

NOW = datetime(2027, 1, 1, tzinfo=UTC)
OWNERS = ["a", "b", "c"]
PLACE = "SELECT place_holds(ARRAY(SELECT json_populate_recordset(NULL::holds, $1)))"
SETTLE = "SELECT settle(ARRAY(SELECT json_populate_recordset(NULL::charges, $1)), $2)"


class Model:
    def __init__(self):
        self.available, self.earnings, self.platform = Counter(), Counter(), 0
        self.owners, self.left, self.charged = {}, {}, set()

    def held(self, owner):
        return sum(left for id, left in self.left.items() if self.owners[id] == owner)

    def place(self, id, owner, amount):
        if amount > self.available[owner]:
            return False
        self.available[owner] -= amount
        self.owners[id], self.left[id] = owner, amount
        return True

    def raise_hold(self, id, extra):
        if id in self.left and (extra := min(extra, self.available[self.owners[id]])) > 0:
            self.available[self.owners[id]] -= extra
            self.left[id] += extra

    def can_settle(self, postings):
        ids, drawn = [each.id for each in postings], Counter()
        for each in postings:
            drawn[each.hold_id] += each.base + each.overage
        return (
            len(set(ids) - self.charged) == len(ids)
            and all(amount <= self.left.get(id, -1) for id, amount in drawn.items())
            and all(each.payer_id == self.owners[each.hold_id] for each in postings)
        )

    def settle(self, postings, releases):
        for each in postings:
            total = each.base + each.overage
            self.charged.add(each.id)
            self.left[each.hold_id] -= total
            self.platform += total * 15 // 100
            self.earnings[each.payee_id] += total - total * 15 // 100
        for id in releases:
            self.available[self.owners[id]] += self.left.pop(id, 0)


class Workload:
    """Makes each move in the ledger and in the model, and insists that they agree."""

    def __init__(self, database, driver, random):
        self.database, self.driver, self.random = database, driver, random
        self.model, self.seen, self.granted = Model(), Counter(), {}

    def amount(self, most):
        return self.random.choice(
            [0, 1, most, most + 1, *(self.random.randint(0, most) for _ in range(6))]
        )

    async def credit(self):
        id = f"credit-{self.random.randrange(200)}"
        is_new = id not in self.granted
        owner, amount = self.granted.setdefault(
            id, (self.random.choice(OWNERS), self.amount(5000) + 1)
        )
        async with self.database.transaction() as connection:
            await ledger.grant_credit(
                connection, id, owner_id=owner, amount=amount, reason="r", now=NOW
            )
        self.model.available[owner] += amount * is_new
        self.seen["credit", is_new] += 1

    async def place(self):
        owners = self.random.choices(OWNERS, k=self.random.randint(0, 6))
        rows = [
            {
                "id": f"hold-{self.random.getrandbits(60)}",
                "owner_id": owner,
                "amount": self.amount(self.model.available[owner]),
            }
            for owner in owners
        ]
        placed = await self.driver.fetchval(PLACE, wire.encode(rows).decode())
        assert placed == [row["id"] for row in rows if self.model.place(*row.values())]
        self.seen["place", len(placed) == len(rows)] += 1

    async def raise_hold(self):
        id, extra = self.hold(), self.amount(3000) - 500
        amount = await self.driver.fetchval("SELECT amount FROM holds WHERE id = $1", id)
        await self.driver.execute("SELECT raise_hold($1, $2)", id, amount + extra)
        self.model.raise_hold(id, extra)

    async def settle(self):
        postings = [self.posting() for _ in range(self.random.randint(0, 3))]
        releases = [self.hold() for _ in range(self.random.randint(0, 3))]
        settling = self.driver.execute(SETTLE, wire.encode(postings).decode(), releases)
        if is_valid := self.model.can_settle(postings):
            await settling
            self.model.settle(postings, releases)
        else:
            with pytest.raises(asyncpg.IntegrityConstraintViolationError):
                await settling
        self.seen["settle", is_valid] += bool(postings)

    def hold(self):
        open_ones = self.model.left and self.random.random() < 0.9
        return self.random.choice(list(self.model.left if open_ones else self.model.owners))

    def posting(self):
        hold = self.hold()
        total = self.amount(self.model.left.get(hold, 10))
        base = self.random.randint(0, total)
        is_honest = self.random.random() < 0.9
        return ledger.posting(
            f"step-{self.random.randrange(400)}",
            hold,
            Charge(Money(base), Money(total - base), Money(total)),
            payer_id=self.model.owners[hold] if is_honest else self.random.choice(OWNERS),
            payee_id=self.random.choice(OWNERS),
            take_basis_points=1500,
            now=NOW,
        )

    async def compare(self):
        async with self.database.snapshot() as connection:
            for owner in OWNERS:
                balance, model = await ledger.balance(connection, owner, "USD"), self.model
                assert (balance.available, balance.held, balance.earnings) == (
                    model.available[owner],
                    model.held(owner),
                    model.earnings[owner],
                )
            books = await audit(connection)
        assert (books.problems, books.platform) == ([], self.model.platform)
        assert books.credited == books.wallets + books.earnings + books.platform


@pytest.mark.parametrize("seed", [1, 2, 3])
async def test_the_ledger_agrees_with_its_model(new_database, seed):
    async with new_database() as url, reachable(url) as database:
        async with database.transaction() as connection:
            for owner in OWNERS:
                await ledger.open_wallet(connection, owner)
        workload = Workload(database, driver := await database.connect(), random := Random(seed))
        while not workload.model.owners:
            await workload.credit()
            await workload.place()
        moves = [workload.credit, workload.place, workload.raise_hold, *[workload.settle] * 3]
        for number in range(1, 401):
            await random.choice(moves)()
            if number % 20 == 0:
                await workload.compare()
        await driver.close()
    kinds = [
        (move, accepted) for move in ("credit", "place", "settle") for accepted in (True, False)
    ]
    assert all(workload.seen[kind] >= 3 for kind in kinds), workload.seen


SABOTAGE = {
    "UPDATE wallets SET balance = balance + 1": "its entries add up to 0.900000",
    "UPDATE tallies SET amount = amount - 1 WHERE book = 'earnings'": "earnings of account_",
    "UPDATE wallets SET held = 1 WHERE balance > 0": "its open holds come to 0.000000",
    "UPDATE holds SET spent = 0": "its charges come to 0.100000",
    "UPDATE entries SET amount = amount + 1 WHERE kind = 'cut'": "should be 0.015000",
    "DELETE FROM entries WHERE kind = 'fee'": "should be 0.085000",
    "UPDATE charges SET payee_id = payer_id": "its attempts earned",
    "DELETE FROM credits": "should be 0.000000",
    "UPDATE tasks SET finished_at = NULL, owner = NULL": "does not agree with its task",
    "UPDATE attempts SET outcome = 'rejected'": "its attempts earned 0.000000",
}


async def test_the_audit_catches_each_planted_error(deployment, market, seller, customer):
    await seller.sell(ok(word_count=3))
    await customer.task()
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
        "TRUNCATE charges",
    ):
        with pytest.raises(asyncpg.IntegrityConstraintViolationError, match="append-only"):
            await connection.execute(statement)
    await connection.close()
    for environment in (over_http, {"PIECEWORK_DATABASE_URL": deployment.database_url}):
        text, code = await run_audit(**environment)
        assert (code, "stands at 2.000000, but its entries add up to 1.000000" in text) == (1, True)
