"""The periodic job that charges saved cards. Paid calls do no work for it.

A card is charged only by confirming a payment intent whose top-up is already committed, and an
account has one unfinished automatic top-up at most. So whichever process follows it up, after a
crash or a lost answer, works on that same intent. Before a new one, Stripe is asked for payments
that a restore may have lost.
"""

import logging
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import and_, exists, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.billing.auto_topups import state
from piecework.server.billing.context import BillingContext
from piecework.server.billing.topups import TopUps
from piecework.server.db.tables.billing import auto_topups
from piecework.server.db.tables.market import accounts
from piecework.server.db.tables.operations import unconfirmed_accounts
from piecework.server.jobs import BackgroundJobs, BatchRun
from piecework_metering.statements.periods import Month
from piecework_metering.stripe.api import StripeApi
from piecework_metering.stripe.errors import OutcomeUnknown, StripeRefusal
from piecework_metering.tables import wallets
from piecework_metering.topups import records
from piecework_metering.topups.records import TopUpRecord
from piecework_metering.topups.saved_cards import SavedCards
from piecework_metering.topups.tables import topups
from piecework_schemas import limits
from piecework_schemas.names import new_id

log = logging.getLogger(__name__)

_POLL_SECONDS = 2
_ACCOUNTS_PER_RUN = 100
#: How long a process has an account to itself, and so the pause after an unknown outcome.
_CLAIM = timedelta(minutes=1)
_LOOK_BACK = timedelta(days=limits.RECOVERY_LOG_DAYS)

_stored = auto_topups.c
_UNFINISHED = and_(topups.c.session_id.is_(None), topups.c.status.in_(("open", "processing")))
_HAS_UNFINISHED = exists().where(topups.c.owner_id == _stored.account_id, _UNFINISHED)
# Held money is often released again, so it still counts towards the balance.
_WANTS_MONEY = and_(
    _stored.status == "on",
    exists().where(wallets.c.owner_id == _stored.account_id, wallets.c.balance < _stored.threshold),
    exists().where(accounts.c.id == _stored.account_id, accounts.c.suspension.is_(None)),
    ~exists().where(unconfirmed_accounts.c.account_id == _stored.account_id),
)


@dataclass(frozen=True)
class Charger:
    context: BillingContext
    topups: TopUps

    def start(self, background: BackgroundJobs) -> None:
        background.every(_POLL_SECONDS, self.run_once, name="Charger.charge")

    async def run_once(self) -> None:
        with BatchRun() as batch:
            for _ in range(_ACCOUNTS_PER_RUN):
                if not (account_id := await self._claim()):
                    return
                with batch.item(account_id):
                    await self.attend_to(account_id)

    async def attend_to(self, account_id: str) -> None:
        """It is safe in any number of processes at once. The claim only saves requests."""
        try:
            if record := await self._unfinished(account_id) or await self._begin(account_id):
                await self._follow(record)
                await self._release(account_id)
        except OutcomeUnknown as error:
            log.warning(
                "An automatic top-up of %s will be tried again. %s", account_id, error.detail
            )
        except StripeRefusal as refusal:
            log.warning("The automatic top-up of %s stops. %s", account_id, refusal.detail)
            async with self.context.database.transaction() as connection:
                reason = "Your card could not be charged."
                await state.stop(connection, self.context, account_id, reason, drops_card=True)

    async def _claim(self) -> str | None:
        now = self.context.clock.now()
        due = select(_stored.account_id).where(
            _stored.due_at <= now, _WANTS_MONEY | _HAS_UNFINISHED
        )
        first = due.order_by(_stored.due_at).limit(1).with_for_update(skip_locked=True)
        claim = update(auto_topups).where(
            _stored.account_id == first.correlate(None).scalar_subquery()
        )
        async with self.context.database.connection() as connection:
            claimed: str | None = await connection.scalar(
                claim.values(due_at=now + _CLAIM).returning(_stored.account_id)
            )
        return claimed

    async def _release(self, account_id: str) -> None:
        idle = (
            update(auto_topups)
            .filter_by(account_id=account_id, reason=None)
            .where(~_HAS_UNFINISHED)
        )
        async with self.context.database.connection() as connection:
            await connection.execute(idle.values(due_at=self.context.clock.now()))

    async def _unfinished(self, account_id: str) -> TopUpRecord | None:
        async with self.context.database.connection() as connection:
            found = await records.where(connection, topups.c.owner_id == account_id, _UNFINISHED)
        return found[0] if found else None

    async def _begin(self, account_id: str) -> TopUpRecord | None:
        async with self.context.database.connection() as connection:
            stored = await state.find(connection, account_id)
        if not stored or stored.status != "on":
            return None
        await self._credit_lost(stored)
        async with self.context.database.transaction() as connection:
            if not await self._may_begin(connection, stored):
                return None
        record = await self._prepare(stored)
        async with self.context.database.transaction() as connection:
            if not await self._may_begin(connection, stored):
                return None
            await records.add(connection, record)
            await state.change(connection, account_id, reason=None)
        return record

    async def _credit_lost(self, stored: state.Stored) -> None:
        since = self.context.clock.now() - _LOOK_BACK
        async for page in self.topups.checkout().automatic_since(since, stored.stripe_customer):
            for record in (await self.topups.add_lost(page)).values():
                if record.status == "processing":
                    await self.topups.settle(record)

    async def _may_begin(self, connection: AsyncConnection, seen: state.Stored) -> bool:
        """It takes the lock under which an account's top-ups begin one at a time."""
        stored = await state.find(connection, seen.account_id, lock=True)
        now = self.context.clock.now()
        # One statement, so that a top-up that has just been paid is either unfinished or credited.
        is_due = (
            select(_WANTS_MONEY & ~_HAS_UNFINISHED)
            .select_from(auto_topups)
            .filter_by(account_id=seen.account_id)
        )
        if not (
            stored and stored.consented_at == seen.consented_at and await connection.scalar(is_due)
        ):
            return False
        if (
            await state.charged_this_month(connection, stored, now) + stored.amount
            <= stored.monthly_limit
        ):
            return True
        await self._wait_for_next_month(connection, stored)
        return False

    async def _wait_for_next_month(self, connection: AsyncConnection, stored: state.Stored) -> None:
        now, account_id = self.context.clock.now(), stored.account_id
        due_at = Month.at(now, stored.time_zone).end(stored.time_zone)
        await state.change(connection, account_id, due_at=due_at, reason=state.AT_LIMIT)
        if not stored.reason:
            shown = await state.view(connection, account_id, now)
            await self.context.webhooks.emit(
                connection, account_id, "auto_topup.limit_reached", shown
            )

    async def _prepare(self, stored: state.Stored) -> TopUpRecord:
        now, currency = self.context.clock.now(), self.context.settings.currency
        payment_id = await SavedCards(self._api()).prepare(
            id := new_id("topup", now),
            stored.amount,
            currency,
            owner_id=stored.account_id,
            customer_id=stored.stripe_customer,
            card_id=stored.payment_method,
        )
        return TopUpRecord(
            id=id,
            owner_id=stored.account_id,
            amount=stored.amount,
            currency=currency,
            livemode=self._api().livemode,
            session_id=None,
            payment_id=payment_id,
            created_at=now,
        )

    async def _follow(self, record: TopUpRecord) -> None:
        if not await self._is_still_open(record):
            return
        if not await self._is_still_wanted(record):
            await self.topups.call_off(record)
            return
        try:
            await SavedCards(self._api()).confirm(record.stripe_id)
        except StripeRefusal:
            # A decline, or another process's confirmation, shows in the intent itself.
            if await self._is_still_open(record):
                await self.topups.call_off(record)
                raise
        else:
            await self.topups.settle(record)

    async def _is_still_open(self, record: TopUpRecord) -> bool:
        payment = await self.topups.checkout().payment_of(record)
        await self.topups.apply(record, payment)
        return payment.status == "open"

    async def _is_still_wanted(self, record: TopUpRecord) -> bool:
        """Its terms may have changed, or the wallet been filled, while Stripe was out of reach."""
        same_terms = (
            _stored.account_id == record.owner_id,
            _stored.consented_at <= record.created_at,
        )
        async with self.context.database.connection() as connection:
            return bool(
                await connection.scalar(select(_stored.account_id).where(*same_terms, _WANTS_MONEY))
            )

    def _api(self) -> StripeApi:
        return self.context.stripe.require_api("It cannot charge a card.")
