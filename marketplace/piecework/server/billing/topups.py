"""Top-ups by card through Stripe Checkout, and the operator's refunds of them.

A top-up is settled by whichever comes first: Stripe's webhook, the payer's return or
reconciliation.
"""

import logging
from datetime import timedelta
from typing import Any

from sqlalchemy import Row, Select, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import accounts
from piecework.server.accounts.callers import Caller
from piecework.server.billing.context import BillingContext
from piecework.server.billing.stripe import payment_setup
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.market import accounts as account_rows
from piecework.server.jobs import BackgroundJobs
from piecework_metering.stripe.amounts import require_payable_by_card
from piecework_metering.stripe.api import StripeApi
from piecework_metering.stripe.errors import OutcomeUnknown, StripeApiError, StripeRefusal
from piecework_metering.stripe.events import StripeEvent
from piecework_metering.topups import records, settlement
from piecework_metering.topups.checkout import Checkout, CheckoutSession, StripeRefund
from piecework_metering.topups.records import Payment, TopUpRecord
from piecework_metering.topups.settlement import TopUpSettlement
from piecework_metering.topups.tables import card_refunds, topups
from piecework_schemas import limits
from piecework_schemas.errors import Conflict, IdempotencyConflict, InvalidRequest, NotFound, quoted
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page
from piecework_schemas.shared_settings import as_texts
from piecework_schemas.topups import (
    CardRefund,
    CardRefundRequest,
    PaymentSetup,
    TopUp,
    TopUpRequest,
    TopUpStatus,
)
from piecework_schemas.webhooks import EventType

log = logging.getLogger(__name__)

_RESEND_SECONDS = 60
_REFUNDS_PER_RUN = 100
_RESEND_PAUSE = timedelta(minutes=5)
#: Stripe's own default.
_SESSION_LIFE = timedelta(hours=24)
#: The return address takes no key, so it must not be a way to use up Stripe's rate limit.
_RETURN_PAUSE = timedelta(seconds=2)

_SESSION_EVENTS = (
    "checkout.session.completed",
    "checkout.session.async_payment_succeeded",
    "checkout.session.async_payment_failed",
    "checkout.session.expired",
)
_PAYMENT_EVENTS = (
    "charge.updated",
    "charge.refunded",
    "refund.created",
    "refund.updated",
    "refund.failed",
    "charge.dispute.created",
    "charge.dispute.updated",
    "charge.dispute.closed",
    "charge.dispute.funds_withdrawn",
    "charge.dispute.funds_reinstated",
)
_EVENTS: dict[str | None, EventType] = {
    "paid": "topup.paid",
    "failed": "topup.failed",
    "mismatched": "topup.failed",
}


class TopUps:
    def __init__(self, context: BillingContext) -> None:
        self._context = context
        self.refunds = CardRefunds(context, self)
        context.stripe.on(*_SESSION_EVENTS, handler=self._session_changed)
        context.stripe.on(*_PAYMENT_EVENTS, handler=self._payment_changed)

    def checkout(self) -> Checkout:
        return Checkout(self._api())

    async def open(
        self,
        caller: Caller,
        asked: TopUpRequest,
        idempotency_key: str | None,
        origin: str,
        return_path: str = "/v1/topups/{id}/return",
    ) -> TopUp:
        """`origin` is the address by which the payer reached us. The public URL overrides it."""
        caller.require_billing("buy", "manage")
        back = self._context.settings.origin(origin) + return_path
        record = await self._replay(caller, idempotency_key)
        record = record or await self._open(caller, asked.amount, idempotency_key, back)
        if record.amount != asked.amount:
            raise IdempotencyConflict("This Idempotency-Key was used for another amount.")
        async with self._context.database.connection() as connection:
            return await _read(connection, record.id)

    def setup(self) -> PaymentSetup:
        return payment_setup(self._context.settings, self._context.shared.current)

    async def get(self, caller: Caller, topup_id: str) -> TopUp:
        """One of the caller's top-ups. The operator may read any."""
        caller.require("read")
        wanted = _with_accounts().where(topups.c.id == topup_id)
        async with self._context.database.connection() as connection:
            row = (await connection.execute(wanted)).first()
        if not row or not (caller.operator or row.owner_id == caller.account_id):
            raise _no_such_topup(topup_id)
        return _view(row)

    async def page(self, caller: Caller, account: str | None, window: PageRequest) -> Page[TopUp]:
        async with self._context.database.connection() as connection:
            owner = await accounts.readable(connection, caller, account)
            owned = _with_accounts().where(topups.c.owner_id == owner.id)
            return await newest_first(connection, owned, topups.c.id, window, _view)

    async def handle_return(self, topup_id: str) -> TopUpStatus:
        """Settle a top-up whose payer has left Stripe's page, in case the webhook is late."""
        record, now = await self.record(topup_id), self._context.clock.now()
        if record.status not in ("open", "processing"):
            return record.status
        async with self._context.database.connection() as connection:
            is_due = await records.mark_compared(connection, [topup_id], now, now - _RETURN_PAUSE)
        try:
            if is_due:
                await self.settle(record)
        except StripeApiError as error:
            log.warning("Top-up %s waits for its webhook. %s", topup_id, error.detail)
        return (await self.record(topup_id)).status

    async def record(self, topup_id: str) -> TopUpRecord:
        if not (record := await self._find(id=topup_id)):
            raise _no_such_topup(topup_id)
        return record

    async def settle(self, record: TopUpRecord) -> None:
        await self.apply(record, await self.checkout().payment(record.session_id))

    async def apply(self, record: TopUpRecord, payment: Payment) -> TopUpSettlement:
        context = self._context
        async with context.database.transaction() as connection:
            settled = await settlement.settle(connection, record.id, payment, context.clock.now())
            for event in _events_of(settled):
                topup = await _read(connection, record.id)
                await context.webhooks.emit(connection, record.owner_id, event, topup)
        context.webhooks.sender.wake()
        if settled.status == "mismatched":
            log.warning("Top-up %s was paid as %s.", record.id, records.describe_amount(payment))
        return settled

    async def _open(
        self, caller: Caller, amount: Money, idempotency_key: str | None, back: str
    ) -> TopUpRecord:
        context, livemode = self._context, self._api().livemode
        self._require_within_limits(amount)
        await self._require_few_open(caller)
        topup_id = new_id("topup", now := context.clock.now())
        session = await self._new_session(caller, topup_id, amount, back.replace("{id}", topup_id))
        record = TopUpRecord(
            id=topup_id,
            owner_id=caller.account_id,
            idempotency_key=idempotency_key,
            amount=int(amount),
            currency=context.settings.currency,
            livemode=livemode,
            session_id=session.id,
            url=session.url,
            created_at=now,
        )
        async with context.database.connection() as connection:
            await records.add(connection, record)
        # Of two concurrent requests with one key, both return the top-up that was stored first.
        return await self._replay(caller, idempotency_key) or record

    async def _new_session(
        self, caller: Caller, topup_id: str, amount: Money, return_url: str
    ) -> CheckoutSession:
        try:
            return await self.checkout().open(
                topup_id,
                amount,
                self._context.settings.currency,
                title=f"Top-up for {caller.account_name}",
                return_url=return_url,
                owner_id=caller.account_id,
            )
        except StripeRefusal as refusal:
            raise InvalidRequest(f"{refusal.detail} Nothing was charged.") from None

    def _require_within_limits(self, amount: Money) -> None:
        settings, shared = self._context.settings, self._context.shared.current
        if not shared.topup_minimum <= amount <= shared.topup_maximum:
            shown = as_texts(shared)
            raise InvalidRequest(
                f"amount is {amount}, but a top-up is from {shown['topup_minimum']} "
                f"to {shown['topup_maximum']} {settings.currency}."
            )
        require_payable_by_card(amount, settings.currency)

    async def _require_few_open(self, caller: Caller) -> None:
        since = self._context.clock.now() - _SESSION_LIFE
        async with self._context.database.connection() as connection:
            if await records.count_open(connection, caller.account_id, since) >= limits.OPEN_TOPUPS:
                raise Conflict(
                    f"This account has {limits.OPEN_TOPUPS} open top-ups. Pay one, or wait: each "
                    "expires after a day. To see them, run: piecework topups list"
                )

    async def _replay(self, caller: Caller, idempotency_key: str | None) -> TopUpRecord | None:
        if not idempotency_key:
            return None
        return await self._find(owner_id=caller.account_id, idempotency_key=idempotency_key)

    async def _session_changed(self, event: StripeEvent) -> None:
        if event.object_id and (record := await self._find(session_id=event.object_id)):
            await self.settle(record)

    async def _payment_changed(self, event: StripeEvent) -> None:
        if event.account or not event.payment_id:
            return
        record = await self._find(payment_id=event.payment_id)
        # The event for a refund or a dispute can arrive before the one for its payment.
        if not record and (session_id := await self.checkout().session_of(event.payment_id)):
            record = await self._find(session_id=session_id)
        if record:
            await self.settle(record)

    async def _find(self, **equal: str) -> TopUpRecord | None:
        async with self._context.database.connection() as connection:
            return await records.find(connection, **equal)

    def _api(self) -> StripeApi:
        return self._context.stripe.require_api("Ask the operator for a credit.")


class CardRefunds:
    def __init__(self, context: BillingContext, topups: TopUps) -> None:
        self._context = context
        self._topups = topups

    def start(self, background: BackgroundJobs) -> None:
        background.every(_RESEND_SECONDS, self.send_again, name="CardRefunds.send_again")

    async def refund(
        self, caller: Caller, topup_id: str, asked: CardRefundRequest, idempotency_key: str | None
    ) -> CardRefund:
        caller.require_operator("manage")
        context, record = self._context, await self._topups.record(topup_id)
        # A dispute or a refund whose webhook is late must count against what is left.
        await self._topups.settle(record)
        async with context.database.transaction() as connection:
            refund = await settlement.reserve_refund(
                connection, topup_id, asked.amount, context.clock.now(), idempotency_key
            )
        if refund.status == "sending" and (refusal := await self._send(refund)):
            raise Conflict(f"{refusal.detail} The money is back in the wallet.")
        return await self._current(refund)

    async def page(self, caller: Caller, topup_id: str, window: PageRequest) -> Page[CardRefund]:
        topup = await self._topups.get(caller, topup_id)
        found = select(card_refunds).where(card_refunds.c.topup_id == topup.id)
        async with self._context.database.connection() as connection:
            return await newest_first(
                connection, found, card_refunds.c.id, window, settlement.refund_view
            )

    async def send_again(self) -> None:
        for _ in range(_REFUNDS_PER_RUN):
            now = self._context.clock.now()
            async with self._context.database.connection() as connection:
                refund = await settlement.claim_unsent_refund(connection, now - _RESEND_PAUSE, now)
            if not refund:
                return
            try:
                await self._find_or_send(refund)
            except StripeApiError as error:
                log.warning("Refund %s will be tried again. %s", refund.id, error.detail)

    async def _find_or_send(self, refund: CardRefund) -> None:
        """Looks for the refund first, because Stripe may have forgotten its idempotency key."""
        await self._topups.settle(await self._topups.record(refund.topup))
        if (await self._current(refund)).status == "sending":
            await self._send(refund)

    async def _send(self, refund: CardRefund) -> StripeRefusal | None:
        record = await self._topups.record(refund.topup)
        try:
            made = await self._topups.checkout().refund(
                record.payment_id or "", refund.id, refund.amount, record.currency
            )
        except OutcomeUnknown as error:
            log.warning("Refund %s will be tried again. %s", refund.id, error.detail)
        except StripeRefusal as refusal:
            log.warning("Refund %s has failed. %s", refund.id, refusal.detail)
            async with self._context.database.transaction() as connection:
                await settlement.fail_refund(connection, refund, self._context.clock.now())
            return refusal
        else:
            await self._topups.apply(record, _paid(record, made))
        return None

    async def _current(self, refund: CardRefund) -> CardRefund:
        async with self._context.database.connection() as connection:
            return await settlement.read_refund(connection, refund.id)


async def _read(connection: AsyncConnection, topup_id: str) -> TopUp:
    return _view((await connection.execute(_with_accounts().where(topups.c.id == topup_id))).one())


def _no_such_topup(topup_id: str) -> NotFound:
    return NotFound(f"There is no top-up {quoted(topup_id)}.")


def _with_accounts() -> Select[*tuple[Any, ...]]:
    named = records.with_totals().add_columns(account_rows.c.name)
    return named.join_from(topups, account_rows, account_rows.c.id == topups.c.owner_id)


def _view(row: Row[*tuple[Any, ...]]) -> TopUp:
    return TopUp(
        id=row.id,
        account=row.name,
        status=row.status,
        amount=Money(row.amount),
        currency=row.currency,
        url=row.url,
        refunded=Money(row.refunded),
        disputed=Money(row.disputed),
        created_at=row.created_at,
        paid_at=row.paid_at,
    )


def _events_of(settled: TopUpSettlement) -> list[EventType]:
    events = [_EVENTS[settled.status]] if settled.status in _EVENTS else []
    if any(entry.kind in ("dispute", "dispute_won") for entry in settled.entries):
        events.append("topup.disputed")
    return events


def _paid(record: TopUpRecord, refund: StripeRefund) -> Payment:
    return Payment(
        status="paid",
        amount=record.amount,
        currency=record.currency,
        livemode=record.livemode,
        id=record.payment_id,
        refunds=(refund.refund(),),
        movements=tuple(refund.movements()),
    )
