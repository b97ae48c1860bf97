"""Every kind of movement, in a seeded mix, against the model."""

from collections import Counter
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from random import Random

import asyncpg
import pytest
from sqlalchemy import insert, select

from piecework.server.db.database import reachable
from piecework_metering import ledger
from piecework_metering.audit import audit
from piecework_metering.payouts import booking, sending, transfers
from piecework_metering.refunds import ChargeRefund, refund
from piecework_metering.subscriptions import lifecycle
from piecework_metering.subscriptions.periods import PeriodTerms
from piecework_metering.subscriptions.tables import plans, subscriptions
from piecework_metering.topups import records, settlement
from piecework_metering.topups.records import Movement, Payment, PaymentRefund
from piecework_metering.wallet_credit import compensate
from piecework_schemas import wire
from piecework_schemas.errors import Conflict, InsufficientFunds
from tests.metering.ledger_model import Hold, Model, Sale

OWNERS = ["a", "b", "c"]
CENT = 10_000
PAYOUTS = booking.PayoutTerms(wait_days=0, minimum=CENT, minor_unit=CENT)
ROWS = "ARRAY(SELECT json_populate_recordset(NULL::{}, ${}))"
PLACE = "SELECT place_holds({}, {}, {})".format(
    *map(ROWS.format, ("holds", "budgets", "reservations"), "123")
)
SETTLE = f"SELECT settle({ROWS.format('charges', 1)}, $2)"
EVERY_KIND = {
    *("credit", "fee", "cut", "compensation", "refund_fee", "refund_cut"),
    *("topup", "topup_refund", "topup_refund_failed", "dispute", "dispute_won"),
    *("stripe_fee", "stripe_fee_returned", "payout", "payout_returned"),
    *("subscription_fee", "subscription_cut", "subscription_refund_fee", "subscription_refund_cut"),
}


def refused(error, is_expected):
    return pytest.raises(error) if is_expected else nullcontext()


def json(rows):
    return wire.encode(rows).decode()


class Workload:
    """Makes each move in the ledger and in the model, and insists that they agree."""

    def __init__(self, database, driver, random):
        self.database, self.driver, self.random = database, driver, random
        self.now = datetime(2027, 1, 1, tzinfo=UTC)
        self.model, self.seen = Model(), Counter()
        self.granted, self.budgets, self.subscribed = {}, {}, {}

    def amount(self, most):
        most = max(0, most)
        return self.random.choice(
            [0, 1, most, most + 1, *(self.random.randint(0, most) for _ in range(6))]
        )

    def new_id(self):
        return f"id-{self.random.getrandbits(60)}"

    async def credit(self):
        id = f"credit-{self.random.randrange(40)}"
        is_new = id not in self.granted
        fresh = self.random.choice(OWNERS), self.amount(90 * CENT) + 1
        owner, amount = self.granted.setdefault(id, fresh)
        async with self.database.transaction() as connection:
            await ledger.grant_credit(
                connection, id, owner_id=owner, amount=amount, reason="r", now=self.now
            )
        self.model.funded[owner] += amount * is_new
        self.seen["credit", is_new] += 1

    async def top_up(self):
        """Its whole story is told in growing parts, each of them twice, in any order."""
        id, owner = self.new_id(), self.random.choice(OWNERS)
        amount, disputed = (self.random.randint(2, 90) * CENT for _ in range(2))
        status = self.random.choice(["succeeded", "failed"])
        kinds = ["stripe_fee", "dispute", "stripe_fee_returned", "dispute_won"]
        moves = [Movement(f"{id}{kind}", kind, disputed) for kind in kinds]
        del moves[self.random.randint(0, 4) :]
        views = [
            {"refunds": (PaymentRefund(id, CENT, "pending"),), "movements": tuple(moves[:1])},
            {"refunds": (PaymentRefund(id, CENT, status),), "movements": tuple(moves)},
        ]
        facts = {"amount": amount, "currency": "USD", "livemode": False, "id": id}
        record = records.TopUpRecord(owner_id=owner, session_id=id, created_at=self.now, **facts)
        async with self.database.transaction() as connection:
            await records.add(connection, record)
            for view in self.random.sample(views * 2, 4):
                await settlement.settle(
                    connection, id, Payment(status="paid", **facts, **view), self.now
                )
        is_lost = len(moves) in (2, 3)
        self.model.funded[owner] += amount - CENT * (status == "succeeded") - disputed * is_lost
        self.seen["debt", self.model.available(owner) < 0] += 1

    async def place(self):
        holds = {self.new_id(): self.new_hold() for _ in range(self.random.randint(0, 5))}
        rows = [
            {"id": id, "owner_id": hold.owner, "amount": hold.left}
            | {"budget_ids": hold.budget and [hold.budget]}
            for id, hold in holds.items()
        ]
        caps = [self.budgets[hold.budget] for hold in holds.values() if hold.budget]
        claims = [
            {"hold_id": id, "waiver_id": waiver, "calls": calls}
            for id, hold in holds.items()
            for waiver, calls in hold.calls.items()
        ]
        placed = await self.driver.fetchval(PLACE, json(rows), json(caps), json(claims))
        assert placed == [id for id, hold in holds.items() if self.model.place(id, hold)]
        self.seen["place", len(placed) == len(rows)] += 1

    def new_hold(self):
        owner, budget, calls = self.random.choice(OWNERS), None, Counter()
        if self.random.random() < 0.3:
            budget, amount = f"{owner}/{self.now:%F}", self.amount(60 * CENT)
            cap = {"id": budget, "owner_id": owner, "key_id": owner, "amount": amount}
            self.budgets.setdefault(budget, cap)
            self.model.budgets.setdefault(budget, amount)
        if owner in self.subscribed and self.random.random() < 0.4:
            calls[self.subscribed[owner].period_id] = self.random.randint(1, 3)
        return Hold(owner, self.amount(self.model.available(owner) // 2), budget, calls)

    async def raise_hold(self):
        id, extra = self.some_hold(), self.amount(30 * CENT) - CENT
        amount = await self.driver.fetchval("SELECT amount FROM holds WHERE id = $1", id) or 0
        await self.driver.execute("SELECT raise_hold($1, $2)", id, amount + extra)
        self.model.raise_hold(id, extra)

    async def settle(self):
        postings = [self.posting() for _ in range(self.random.randint(0, 3))]
        releases = [self.some_hold() for _ in range(self.random.randint(0, 2))]
        is_valid = self.model.can_settle(postings)
        with refused(asyncpg.IntegrityConstraintViolationError, not is_valid):
            await self.driver.execute(SETTLE, json(postings), releases)
            self.model.settle(postings, releases)
        self.seen["settle", is_valid] += bool(postings)
        self.seen["waived", is_valid] += any(each.waiver_id for each in postings)

    def some_hold(self):
        still_open = [id for id, hold in self.model.holds.items() if hold.is_open]
        is_sensible = still_open and self.random.random() < 0.9
        return self.random.choice(still_open if is_sensible else list(self.model.holds))

    def posting(self):
        hold = self.model.holds[id := self.some_hold()]
        total, waiver = self.amount(hold.left), next(iter(hold.calls), None)
        base = 0 if waiver else self.random.randint(0, total)
        return ledger.Posting(
            id=f"step-{self.random.randrange(600)}",
            hold_id=id,
            payer_id=hold.owner if self.random.random() < 0.9 else self.random.choice(OWNERS),
            payee_id=self.random.choice(OWNERS),
            base=base,
            overage=total - base,
            take_basis_points=1500,
            cut=total * 15 // 100,
            charged_at=self.now,
            key_id="key",
            listing_id="listing",
            capability_id="capability",
            waiver_id=waiver,
        )

    async def compensate(self):
        owner, wanted = self.random.choice(OWNERS), self.amount(3 * CENT)
        id, month = f"{owner}-{self.random.randrange(9)}", self.subscribed.get(owner)
        is_running = month and month.paid_until > self.now
        unsure = self.model.sales[month.period_id].cut if is_running else 0
        async with self.database.transaction() as connection:
            paid = await compensate(
                connection, id, hold_id=id, owner_id=owner, amount=wanted, now=self.now
            )
        assert paid == self.model.compensate(id, owner, wanted, unsure)
        self.seen["compensate", paid == wanted] += 1

    async def refund(self):
        if not (ids := [id for id in self.model.sales if id.startswith("step")]):
            return
        sale = self.model.sales[id := self.random.choice(ids)]
        amount = max(1, self.amount(left := sale.total - sale.refunded))
        asked = ChargeRefund(
            id=self.new_id(),
            digest="",
            payer_id=sale.payer,
            charge_ids=[id],
            amount=amount,
            reason="r",
        )
        with refused(Conflict, amount > left):
            async with self.database.transaction() as connection:
                await refund(connection, asked, self.now)
            sale.refunded += amount
        self.seen["refund", amount <= left] += 1

    async def subscribe(self):
        """The first month; a renewal once one is due; and until then, a day off."""
        owner = self.random.choice(OWNERS)
        before, price = self.subscribed.get(owner), 31 * CENT + 7
        can_pay, terms = self.model.available(owner) >= price, PeriodTerms(1500, {})
        with refused(InsufficientFunds, not before and not can_pay):
            async with self.database.transaction() as connection:
                if not before:
                    await self.begin(connection, owner, price, terms)
                elif before.paid_until > self.now:
                    await self.take_a_day_off(connection, before)
                else:
                    await lifecycle.renew(connection, before, terms, self.now)
                mine = select(subscriptions).where(subscriptions.c.owner_id == owner)
                after = self.subscribed[owner] = (await connection.execute(mine)).one()
            is_due = not before or (before.paid_until <= self.now and before.status != "ended")
            assert (after.period_id not in self.model.sales) == (is_due and can_pay)
            if is_due and can_pay:
                self.model.sales[after.period_id] = Sale(owner, "a", price)
                self.model.calls[after.period_id] = 6

    async def begin(self, connection, owner, price, terms):
        plan = {"id": owner, "seller_id": "a", "listing_id": "listing", "name": "Plan"}
        plan |= {"price": price, "included_calls": 6, "created_at": self.now}
        row = (await connection.execute(insert(plans).values(plan).returning(plans))).one()
        await lifecycle.begin(connection, owner, row, terms, time_zone="UTC", now=self.now)

    async def take_a_day_off(self, connection, subscription):
        """The month's last day, which is refunded once however often it is counted."""
        ends = subscription.paid_until
        starts = await self.driver.fetchval(
            "SELECT starts_at FROM periods WHERE id = $1", subscription.period_id
        )
        await lifecycle.amend(connection, subscription, away_at=ends - timedelta(minutes=65))
        for minutes in range(60, -1, -5):
            away = await lifecycle.locked(connection, subscription.owner_id, subscription.id)
            seen_at = ends - timedelta(minutes=minutes)
            await lifecycle.record_availability(connection, away, seen_at, is_down=True)
        sale, days = self.model.sales[subscription.period_id], (ends - starts).days
        sale.refunded = sale.total - sale.total * (days - 1) // days

    async def pay_out(self):
        owner, id = self.random.choice(OWNERS), self.new_id()
        cents = max(0, self.model.earnings(owner)) // CENT
        back = min(cents, self.amount(cents))
        async with self.database.transaction() as connection:
            payout = await booking.open_payout(connection, owner, "acct", PAYOUTS, self.now)
            if not cents:
                assert payout == "below_minimum"
            elif back == cents:
                await sending.fail(connection, payout.id, "Refused.", self.now)
            else:
                for reversed_cents in (0, back, back, 0):
                    transfer = transfers.Transfer(
                        id, cents, reversed_cents, "usd", "acct", payout.id
                    )
                    await transfers.settle(connection, transfer, "USD", PAYOUTS, self.now)
        self.model.paid_out[owner] += (cents - back) * CENT
        self.seen["pay out", bool(cents)] += 1

    async def compare(self):
        async with self.database.snapshot() as connection:
            for owner in OWNERS:
                found, model = await ledger.balance(connection, owner, "USD"), self.model
                assert (found.available - (found.debt or 0), found.held, found.earnings) == (
                    model.available(owner),
                    model.held(owner),
                    model.earnings(owner),
                )
            books = await audit(connection)
        assert (books.problems, books.platform) == ([], self.model.platform())
        owed = books.wallets + books.earnings + books.platform
        assert books.credited + books.topped_up == owed + books.paid_out


@pytest.mark.parametrize("seed", [1, 2])
async def test_the_ledger_agrees_with_its_model(new_database, seed):
    async with new_database() as url, reachable(url) as database:
        async with database.transaction() as connection:
            for owner in OWNERS:
                await ledger.open_wallet(connection, owner)
        load = Workload(database, driver := await database.connect(), random := Random(seed))
        while not load.model.holds:
            await load.credit()
            await load.place()
        moves = [load.credit, load.top_up, load.raise_hold, load.compensate, load.refund]
        moves += [load.subscribe, load.pay_out, *[load.place] * 2, *[load.settle] * 4]
        for number in range(1, 501):
            load.now += timedelta(hours=5)
            await random.choice(moves)()
            if number % 50 == 0:
                await load.compare()
        kinds = await driver.fetchval("SELECT array_agg(DISTINCT kind) FROM all_entries")
        await driver.close()
    assert set(kinds) == EVERY_KIND
    assert len(load.seen) == 16, load.seen
    assert min(load.seen.values()) >= 2, load.seen
