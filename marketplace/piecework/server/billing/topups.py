"""Top-ups: opened at Stripe's Checkout, and settled by whatever first hears of their payment."""

import logging
from datetime import timedelta
from typing import TYPE_CHECKING

from piecework.server.background import Background
from piecework.server.billing import topup_views
from piecework.server.billing.card_refunds import CardRefunds
from piecework.server.billing.reconciliation import Reconciler
from piecework.server.billing.stripe_inbox import StripeInbox
from piecework.server.market.callers import Caller
from piecework_metering.stripe_link.amounts import require_movable
from piecework_metering.stripe_link.events import StripeEvent
from piecework_metering.stripe_link.faults import Refused, StripeFault
from piecework_metering.stripe_link.link import StripeLink
from piecework_metering.topups import records, settling
from piecework_metering.topups.checkout import Checkout
from piecework_metering.topups.payments import Payment
from piecework_metering.topups.records import Record
from piecework_metering.topups.settling import Settlement
from piecework_metering.topups.stripe_objects import Session
from piecework_schemas import limits
from piecework_schemas.errors import Conflict, IdempotencyConflict, InvalidRequest
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.shared_settings import as_texts
from piecework_schemas.topups import TopUp, TopUpRequest, TopUpStatus
from piecework_schemas.webhooks import EventType

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace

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
_NOTICES: dict[str | None, EventType] = {
    "paid": "topup.paid",
    "failed": "topup.failed",
    "mismatched": "topup.failed",
}


class TopUps:
    def __init__(self, market: "Marketplace") -> None:
        self._market = market
        self.inbox = StripeInbox(market)
        self.refunds = CardRefunds(market, self)
        self.reconciler = Reconciler(market, self)
        market.stripe.on(*_SESSION_EVENTS, handler=self._session_changed)
        market.stripe.on(*_PAYMENT_EVENTS, handler=self._payment_changed)

    def start(self, background: Background) -> None:
        if self._market.stripe.link:
            self.inbox.start(background)
            self.refunds.start(background)
            self.reconciler.start(background)

    def checkout(self) -> Checkout:
        return Checkout(self._link())

    async def open(
        self,
        caller: Caller,
        asked: TopUpRequest,
        idempotency_key: str | None,
        origin: str,
        return_path: str = "/v1/topups/{id}/return",
    ) -> TopUp:
        """`origin` is where the payer reaches the marketplace, unless a setting says."""
        caller.require("buy", "manage")
        back = self._market.settings.origin(origin) + return_path
        record = await self._replay(caller, idempotency_key)
        record = record or await self._open(caller, asked.amount, idempotency_key, back)
        if record.amount != asked.amount:
            raise IdempotencyConflict("This Idempotency-Key was used for another amount.")
        async with self._market.database.connection() as connection:
            return await topup_views.read(connection, record.id)

    async def welcome_back(self, topup_id: str) -> TopUpStatus:
        """Settle a top-up whose payer has left Stripe's page, in case the webhook is late."""
        record, now = await self.record(topup_id), self._market.clock.now()
        if record.status not in ("open", "processing"):
            return record.status
        async with self._market.database.connection() as connection:
            is_due = await records.note_compared(connection, [topup_id], now, now - _RETURN_PAUSE)
        try:
            if is_due:
                await self.settle(record)
        except StripeFault as fault:
            log.warning("Top-up %s waits for its webhook. %s", topup_id, fault.detail)
        return (await self.record(topup_id)).status

    async def record(self, topup_id: str) -> Record:
        if not (record := await self._find(id=topup_id)):
            raise topup_views.no_such_topup(topup_id)
        return record

    async def settle(self, record: Record) -> None:
        await self.apply(record, await self.checkout().payment(record.session_id))

    async def apply(self, record: Record, payment: Payment) -> Settlement:
        market = self._market
        async with market.database.transaction() as connection:
            settled = await settling.settle(connection, record.id, payment, market.clock.now())
            for event in _notices(settled):
                topup = await topup_views.read(connection, record.id)
                await market.notices.tell(connection, record.owner_id, event, topup)
        market.notices.sender.wake()
        if settled.status == "mismatched":
            log.warning("Top-up %s was paid as %s.", record.id, records.terms(payment))
        return settled

    async def _open(
        self, caller: Caller, amount: Money, idempotency_key: str | None, back: str
    ) -> Record:
        market, livemode = self._market, self._link().livemode
        self._require_within_limits(amount)
        await self._require_room(caller)
        topup_id = new_id("topup", now := market.clock.now())
        session = await self._new_session(caller, topup_id, amount, back.replace("{id}", topup_id))
        record = Record(
            id=topup_id,
            owner_id=caller.account_id,
            idempotency_key=idempotency_key,
            amount=int(amount),
            currency=market.settings.currency,
            livemode=livemode,
            session_id=session.id,
            url=session.url,
            created_at=now,
        )
        async with market.database.connection() as connection:
            await records.add(connection, record)
        # Of two requests with one key, only the first to be stored shows its page to anyone.
        return await self._replay(caller, idempotency_key) or record

    async def _new_session(
        self, caller: Caller, topup_id: str, amount: Money, return_url: str
    ) -> Session:
        try:
            return await self.checkout().open(
                topup_id,
                amount,
                self._market.settings.currency,
                title=f"Top-up for {caller.account_name}",
                return_url=return_url,
                owner_id=caller.account_id,
            )
        except Refused as refusal:
            raise InvalidRequest(f"{refusal.detail} Nothing was charged.") from None

    def _require_within_limits(self, amount: Money) -> None:
        settings, shared = self._market.settings, self._market.shared.current
        if not shared.topup_minimum <= amount <= shared.topup_maximum:
            shown = as_texts(shared)
            raise InvalidRequest(
                f"amount is {amount}, but a top-up is from {shown['topup_minimum']} "
                f"to {shown['topup_maximum']} {settings.currency}."
            )
        require_movable(amount, settings.currency)

    async def _require_room(self, caller: Caller) -> None:
        since = self._market.clock.now() - _SESSION_LIFE
        async with self._market.database.connection() as connection:
            if await records.count_open(connection, caller.account_id, since) >= limits.OPEN_TOPUPS:
                raise Conflict(
                    f"This account has {limits.OPEN_TOPUPS} open top-ups. Pay one, or wait: each "
                    "expires after a day. To see them, run: piecework topups list"
                )

    async def _replay(self, caller: Caller, idempotency_key: str | None) -> Record | None:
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
        # A refund or a dispute can be told of before the payment that it belongs to.
        if not record and (session_id := await self.checkout().session_of(event.payment_id)):
            record = await self._find(session_id=session_id)
        if record:
            await self.settle(record)

    async def _find(self, **equal: str) -> Record | None:
        async with self._market.database.connection() as connection:
            return await records.find(connection, **equal)

    def _link(self) -> StripeLink:
        return self._market.stripe.require_link("Ask the operator for a credit.")


def _notices(settled: Settlement) -> list[EventType]:
    notices = [_NOTICES[settled.status]] if settled.status in _NOTICES else []
    if any(entry.kind in ("dispute", "dispute_won") for entry in settled.entries):
        notices.append("topup.disputed")
    return notices
