"""Closing an account. It is refused for as long as it would lose anyone money."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import ColumnElement, exists, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import mail, members
from piecework.server.accounts.authentication import OPERATOR
from piecework.server.accounts.callers import Caller
from piecework.server.accounts.mail_outbox import MailOutbox
from piecework.server.admission.controller import HeavyJobs
from piecework.server.billing.auto_topups.operations import AutoTopUps
from piecework.server.billing.context import BillingContext
from piecework.server.billing.payouts import withholding
from piecework.server.billing.topups import TopUps
from piecework.server.cache import ReplicatedCache
from piecework.server.db import recovery_log
from piecework.server.db.tables.batches import batches
from piecework.server.db.tables.billing import contests
from piecework.server.db.tables.market import listings, versions
from piecework.server.db.tables.quarantines import quarantines
from piecework.server.db.tables.tasks import tasks
from piecework.server.offboarding.erasure import Erasure, mark_closed
from piecework.server.pacing import pace
from piecework.server.tasks import packing
from piecework.server.tasks.state import OPEN
from piecework_metering import ledger, wallet_credit
from piecework_metering.payouts import records as payout_records
from piecework_metering.payouts.tables import payouts
from piecework_metering.stripe.amounts import round_down
from piecework_metering.subscriptions.tables import subscriptions
from piecework_metering.tables import checker_fees
from piecework_metering.topups import records, settlement
from piecework_metering.topups.tables import card_refunds, topups
from piecework_metering.wallet_credit import GivenUp
from piecework_schemas.accounts import ClosingCheck
from piecework_schemas.errors import Conflict
from piecework_schemas.money import Money, in_words

_CLOSED_MAIL = """The account "{name}" was closed on {now:%-d %B %Y at %H:%M} UTC.

This was asked for by "{member}". Its keys and listings have stopped, and its data is being
erased. {loss}

If you did not expect this, tell the operator at once.
"""
_OPERATOR_MAIL = """The account "{name}" was closed. {loss}

If any of that was paid to you, such as by a bank transfer, you may want to repay it. The account's
page has the amounts: {origin}/operate/accounts/{name}
"""


@dataclass(frozen=True, kw_only=True)
class Closings:
    context: BillingContext
    cache: ReplicatedCache
    heavy_jobs: HeavyJobs
    topups: TopUps
    auto_topups: AutoTopUps
    erasure: Erasure
    outbox: MailOutbox

    async def check(self, caller: Caller) -> ClosingCheck:
        caller.require("read")
        turn = self.heavy_jobs.turn(caller.account_id)
        async with turn, self.context.database.snapshot() as connection:
            return await self._check(connection, caller)

    async def close(self, caller: Caller, forfeit: Money) -> None:
        """`forfeit` is the most that the caller agrees to give up."""
        async with self.context.database.connection() as connection:
            await members.require_may_close(connection, caller)
        self._require_settled(await self.check(caller), forfeit)
        await self._stop_payments(account_id := caller.account_id)
        async with self.cache.change() as change:
            connection, now = change.connection, self.context.clock.now()
            await payout_records.lock(connection, account_id)
            await ledger.lock_wallet(connection, account_id)
            self._require_settled(check := await self._check(connection, caller), forfeit)
            if await records.where(connection, *_open_topups(account_id)):
                raise Conflict("A top-up has just been opened. Try again.")
            await mark_closed(change, account_id, now)
            await recovery_log.note(connection, "account_closed", [account_id])
            await self._notify(connection, caller, check)
            await self.erasure.clear(change, account_id)
            await wallet_credit.empty_books(connection, account_id, now)

    async def given_up(self, operator: Caller, account_id: str) -> GivenUp:
        operator.require_operator("read")
        async with self.context.database.connection() as connection:
            return await wallet_credit.given_up(connection, account_id)

    async def _notify(
        self, connection: AsyncConnection, caller: Caller, check: ClosingCheck
    ) -> None:
        """Both mails are stored as the operator's, since the account's own are being erased."""
        name, settings = caller.account_name, self.context.settings
        loss = f"It gave up {in_words(check.forfeit, settings.currency)}." if check.forfeit else ""
        now, member = self.context.clock.now(), caller.member_name
        text = _CLOSED_MAIL.format(name=name, now=now, member=member, loss=loss)
        owners = await mail.confirmed_address(connection, caller.account_id, "billing")
        await self.outbox.add_for(
            connection, OPERATOR.account_id, owners, "Your account is closed", text
        )
        if check.forfeit:
            text = _OPERATOR_MAIL.format(name=name, loss=loss, origin=settings.origin())
            await self.outbox.add(
                connection, OPERATOR.account_id, f"{name} closed, and left money", text, "billing"
            )

    async def _stop_payments(self, account_id: str) -> None:
        """Nothing may be paid into the wallet once it is closed."""
        await self.auto_topups.forget_card(account_id)
        async with self.context.database.connection() as connection:
            payable = await records.where(connection, *_open_topups(account_id))
        for record in payable:
            await self.topups.call_off(record)

    async def _check(self, connection: AsyncConnection, caller: Caller) -> ClosingCheck:
        currency, now = self.context.settings.currency, self.context.clock.now()
        balance = await ledger.balance(connection, caller.account_id, currency)
        refundable = sum((await settlement.refundable(connection, caller.account_id)).values())
        obstacles = [each async for each in _obstacles(connection, caller, now)]
        if debt := (balance.debt or 0) - min(0, balance.earnings):
            obstacles.append(f"It owes {in_words(debt, currency)}. Pay that, or ask the operator.")
        earnings, rest = max(0, balance.earnings), max(0, balance.available - refundable)
        # Less than a cent cannot be repaid in any way, so nobody is asked about it.
        credit = rest if round_down(rest, currency) else 0
        return ClosingCheck(
            obstacles=obstacles,
            refundable=Money(refundable),
            earnings=Money(earnings),
            forfeit=Money(refundable + credit + earnings),
            credit=Money(credit),
        )

    def _require_settled(self, check: ClosingCheck, forfeit: Money) -> None:
        causes, currency = list(check.obstacles), self.context.settings.currency
        if check.forfeit > forfeit:
            if check.refundable:
                paid = in_words(check.refundable, currency)
                causes.append(f"It has {paid} of unused money that it paid. Ask for a refund.")
            if check.credit:
                credit = in_words(check.credit, currency)
                causes.append(
                    f"It has {credit} of credit. Spend it, or if you paid for it, ask the operator "
                    "to repay it."
                )
            if check.earnings:
                earned = in_words(check.earnings, currency)
                causes.append(f"It has {earned} of unpaid earnings. Wait for their payout.")
            causes.append(
                f"To give that money up instead, close it with a forfeit of {check.forfeit}."
            )
        if causes:
            raise Conflict(f"This account cannot be closed yet. {' '.join(causes)}")


def _open_topups(account_id: str) -> tuple[ColumnElement[bool], ...]:
    return topups.c.owner_id == account_id, topups.c.status == "open"


async def _obstacles(
    connection: AsyncConnection, caller: Caller, now: datetime
) -> AsyncIterator[str]:
    if caller.operator:
        yield "It is the operator's own account."
    for cause, conditions in _unsettled(caller.account_id).items():
        if await connection.scalar(select(exists().where(*conditions))):
            yield cause
    # Customers may yet be refunded out of these earnings, so they are not the seller's to give up.
    if await withholding.contested(connection, caller.account_id, now):
        yield "A customer disputes its work. Wait for the decision."
    if (await withholding.frozen(connection, caller.account_id, now)).total:
        yield "A quarantine has frozen its earnings. Ask the operator to refund or release them."
    if await _is_serving(connection, caller):
        yield "Its agents are working on tasks. Pause its listings, and wait for those."


def _unsettled(id: str) -> dict[str, tuple[ColumnElement[bool], ...]]:
    own_listings = select(listings.c.id).filter_by(account_id=id)
    subscription, fee = subscriptions.c, checker_fees.c
    is_live, own_topup = subscription.status != "ended", topups.c.owner_id == id
    return {
        "It has running tasks. Wait for them, or cancel them.": (
            tasks.c.account_id == id,
            tasks.c.finished_at.is_(None),
        ),
        "It has a running batch. Wait for it, or cancel it.": (
            batches.c.account_id == id,
            batches.c.due_at.is_not(None),
        ),
        "It has subscriptions. Cancel them, which gives up the rest of their month.": (
            subscription.owner_id == id,
            is_live,
            ~subscription.is_cancelled,
        ),
        "Its listings have subscribers. Delete those listings, which refunds them.": (
            subscription.listing_id.in_(own_listings),
            is_live,
        ),
        "It has an open dispute. Wait for the decision.": (
            contests.c.account_id == id,
            contests.c.status == "open",
        ),
        "A quarantine of its own waits for the operator. Wait for the decision.": (
            quarantines.c.account_id == id,
            quarantines.c.needs_decision,
        ),
        "A payment of its own is still clearing. Wait for it.": (
            own_topup,
            topups.c.status == "processing",
        ),
        "A refund to its card is under way. Wait for it.": (
            own_topup,
            card_refunds.c.topup_id == topups.c.id,
            card_refunds.c.status.in_(("sending", "pending")),
        ),
        "A payout is under way. Wait for it.": (
            payouts.c.owner_id == id,
            payouts.c.status == "pending",
        ),
        "A checker's fee is about to be paid. Try again in a minute.": (
            (fee.payer_id == id) | (fee.payee_id == id),
            fee.is_covered,
            fee.paid_at.is_(None),
        ),
    }


async def _is_serving(connection: AsyncConnection, caller: Caller) -> bool:
    """Only a task's state says whose turn each step is, so every running task is read."""
    published = select(versions.c.id).join_from(versions, listings)
    if not (
        own := set(await connection.scalars(published.filter_by(account_id=caller.account_id)))
    ):
        return False
    for packed in await connection.scalars(
        select(tasks.c.state).where(tasks.c.finished_at.is_(None))
    ):
        await pace()
        for step in packing.unpack(packed).steps:
            if step.shown.status in OPEN and own.intersection(
                step.plan.candidates[step.turn :][:1]
            ):
                return True
    return False
