"""Top-ups by card through Stripe Checkout.

A top-up is settled by whichever comes first: Stripe's webhook, the payer's return or
reconciliation.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

from sqlalchemy import Row, Select, exists, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import accounts
from piecework.server.accounts.callers import Caller
from piecework.server.admission.controller import HeavyJobs
from piecework.server.billing import receipts
from piecework.server.billing.auto_topups import state as auto_topups
from piecework.server.billing.context import BillingContext
from piecework.server.billing.stripe import payment_setup
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.market import accounts as account_rows
from piecework_metering.stripe.amounts import require_payable_by_card
from piecework_metering.stripe.api import StripeApi
from piecework_metering.stripe.errors import StripeApiError, StripeRefusal
from piecework_metering.stripe.events import StripeEvent
from piecework_metering.topups import comparison, records, settlement
from piecework_metering.topups.checkout import (
    OWNER_KEY,
    Checkout,
    CheckoutSession,
    Payable,
)
from piecework_metering.topups.records import Payment, TopUpRecord
from piecework_metering.topups.saved_cards import SavedCards
from piecework_metering.topups.settlement import TopUpSettlement
from piecework_metering.topups.tables import topups
from piecework_schemas import limits
from piecework_schemas.errors import Conflict, IdempotencyConflict, InvalidRequest, NotFound, quoted
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page
from piecework_schemas.shared_settings import as_texts
from piecework_schemas.topups import (
    PaymentSetup,
    TopUp,
    TopUpReceipt,
    TopUpRequest,
    TopUpStatus,
)
from piecework_schemas.webhooks import EventType

log = logging.getLogger(__name__)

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
_INTENT_EVENTS = ("payment_intent.succeeded", "payment_intent.payment_failed")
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
    def __init__(self, context: BillingContext, heavy_jobs: HeavyJobs) -> None:
        self._context = context
        self._heavy_jobs = heavy_jobs
        context.stripe.on(*_SESSION_EVENTS, handler=self._session_changed)
        context.stripe.on(*_INTENT_EVENTS, handler=self._intent_changed)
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

    async def receipt(self, caller: Caller, topup_id: str) -> TopUpReceipt:
        topup = await self.get(caller, topup_id)
        async with self._context.database.transaction() as connection:
            return await receipts.read(connection, self._context.shared.site, topup)

    async def receipt_pdf(self, caller: Caller, topup_id: str) -> tuple[str, bytes]:
        """The file's name and content."""
        receipt = await self.receipt(caller, topup_id)
        async with self._heavy_jobs.turn(caller.account_id):
            return f"receipt-{receipt.number}.pdf", await receipts.as_pdf(receipt)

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
        await self.apply(record, await self.checkout().payment_of(record))

    async def apply(self, record: TopUpRecord, payment: Payment) -> TopUpSettlement:
        context = self._context
        async with context.database.transaction() as connection:
            settled = await settlement.settle(
                connection, record.id, payment, now := context.clock.now()
            )
            if reason := _reason_to_stop(settled, payment):
                await auto_topups.stop(
                    connection, context, record.owner_id, reason, drops_card=bool(payment.failure)
                )
            if settled.status == "paid":
                await receipts.issue(connection, context.shared.site, record, now)
            for event in _events_of(settled):
                topup = await _read(connection, record.id)
                await context.webhooks.emit(connection, record.owner_id, event, topup)
        context.webhooks.sender.wake()
        if settled.status == "mismatched":
            log.warning("Top-up %s was paid as %s.", record.id, records.describe_amount(payment))
        return settled

    async def add_lost(self, page: Sequence[Payable]) -> dict[str, TopUpRecord]:
        """Stores again what a restore has lost, and returns the page's top-ups by Stripe's ids."""
        async with self._context.database.connection() as connection:
            known = await comparison.of_page(connection, page)
            for lost in (comparison.lost_record(each) for each in page if each.id not in known):
                if lost and lost.currency == self._context.settings.currency:
                    owner = exists().where(account_rows.c.id == lost.owner_id)
                    if await connection.scalar(select(owner)):
                        await records.add_again(connection, lost)
            return await comparison.of_page(connection, page)

    async def call_off(self, record: TopUpRecord) -> None:
        """Makes an open top-up unpayable. If it was paid first, that is credited."""
        stop = self.checkout().expire if record.session_id else SavedCards(self._api()).cancel
        with suppress(StripeRefusal):
            await stop(record.stripe_id)
        await self.settle(record)

    async def _open(
        self, caller: Caller, amount: Money, idempotency_key: str | None, back: str
    ) -> TopUpRecord:
        context, livemode = self._context, self._api().livemode
        self.require_within_limits(amount)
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

    def require_within_limits(self, amount: Money) -> None:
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
        elif event.object_id:
            await auto_topups.follow_setup(self._context, event.object_id)

    async def _intent_changed(self, event: StripeEvent) -> None:
        """Only automatic top-ups need these events. The others have their session's."""
        if event.account or not event.object_id:
            return
        intent = await self.checkout().intent(event.object_id)
        if OWNER_KEY in (intent.metadata or {}):
            for record in (await self.add_lost([intent])).values():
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
        automatic=not row.session_id,
        receipt_number=row.receipt_number,
    )


def _events_of(settled: TopUpSettlement) -> list[EventType]:
    events = [_EVENTS[settled.status]] if settled.status in _EVENTS else []
    if any(entry.kind in ("dispute", "dispute_won") for entry in settled.entries):
        events.append("topup.disputed")
    return events


def _reason_to_stop(settled: TopUpSettlement, payment: Payment) -> str | None:
    """Why the saved card must not be charged again."""
    if any(entry.kind in ("dispute", "topup_refund") for entry in settled.entries):
        return auto_topups.TAKEN_BACK
    return payment.failure if settled.status == "failed" else None
