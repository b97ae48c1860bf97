"""Refunds to cards: of one top-up by the operator, and of a whole wallet by its owner."""

import logging
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import exists, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.admission.controller import HeavyJobs
from piecework.server.billing.auto_topups import state as auto_topups
from piecework.server.billing.context import BillingContext
from piecework.server.billing.topups import TopUps
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.jobs import BackgroundJobs
from piecework_metering import wallet_credit
from piecework_metering.stripe.errors import OutcomeUnknown, StripeApiError, StripeRefusal
from piecework_metering.topups import settlement
from piecework_metering.topups.checkout import StripeRefund
from piecework_metering.topups.records import Payment, TopUpRecord
from piecework_metering.topups.tables import card_refunds, topups
from piecework_schemas import limits
from piecework_schemas.errors import (
    Conflict,
    InsufficientFunds,
)
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page
from piecework_schemas.topups import (
    CardRefund,
    CardRefundRequest,
    TopUp,
    WalletRefund,
)

log = logging.getLogger(__name__)

_RESEND_SECONDS = 60
_REFUNDS_PER_RUN = 100
_RESEND_PAUSE = timedelta(minutes=5)
#: It begins the idempotency key of a refund that the wallet's owner asked for.
_BY_OWNER = "owner:"


class CardRefunds:
    def __init__(self, context: BillingContext, topups: TopUps, heavy_jobs: HeavyJobs) -> None:
        self._heavy_jobs = heavy_jobs
        self._context = context
        self._topups = topups

    def start(self, background: BackgroundJobs) -> None:
        background.every(_RESEND_SECONDS, self.send_again, name="CardRefunds.send_again")

    async def refund(
        self, caller: Caller, topup_id: str, asked: CardRefundRequest, idempotency_key: str | None
    ) -> CardRefund:
        caller.require_operator("manage")
        refund, refusal = await self._refund(topup_id, asked.amount, idempotency_key)
        if refusal:
            raise Conflict(f"{refusal.detail} The money is back in the wallet.")
        return refund

    async def refund_wallet(self, caller: Caller) -> WalletRefund:
        """Sends back all that was paid by card and is not spent, newest top-up first."""
        caller.require_billing()
        context, made = self._context, []
        turn = self._heavy_jobs.turn(caller.account_id)
        async with turn, context.database.snapshot() as connection:
            await self._require_no_cycle(connection, caller.account_id)
            parts = await settlement.refundable(connection, caller.account_id)
            uncovered = await wallet_credit.uncovered(connection, caller.account_id)
        key = _BY_OWNER + new_id("request", context.clock.now())
        for topup_id in parts:
            # Tasks, or another such request, may have taken the money meanwhile.
            with suppress(InsufficientFunds):
                made.append((await self._refund(topup_id, None, key, is_by_owner=True))[0])
        if parts and uncovered and not made:
            raise Conflict(
                "What is left came back from a subscription whose seller has not repaid it yet. "
                "Wait, or ask the operator for this refund."
            )
        if not made:
            raise Conflict(
                "This wallet has no unused money that was paid by card. Credit, compensation and "
                "what running tasks hold cannot be refunded."
            )
        return WalletRefund(
            Money(sum(each.amount for each in made if each.status != "failed")), made
        )

    async def limits(self, caller: Caller, topups: list[TopUp]) -> dict[str, Money]:
        """By the id of each of one account's top-ups that is paid."""
        caller.require_operator("read")
        paid = [await self._topups.record(each.id) for each in topups if each.status == "paid"]
        async with self._context.database.snapshot() as connection:
            return await settlement.refund_limits(connection, paid)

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

    async def _refund(
        self, topup_id: str, amount: Money | None, key: str | None, *, is_by_owner: bool = False
    ) -> tuple[CardRefund, StripeRefusal | None]:
        context, record = self._context, await self._topups.record(topup_id)
        # A dispute or a refund whose webhook is late must count against what is left.
        await self._topups.settle(record)
        async with context.database.transaction() as connection:
            refund = await settlement.reserve_refund(
                connection, topup_id, amount, context.clock.now(), key, is_by_owner=is_by_owner
            )
            if refund.status == "sending":
                await auto_topups.stop(connection, context, record.owner_id, auto_topups.TAKEN_BACK)
        refusal = await self._send(refund) if refund.status == "sending" else None
        return await self._current(refund), refusal

    async def _require_no_cycle(self, connection: AsyncConnection, owner_id: str) -> None:
        """Stripe keeps its fee, so paying in and out over and over would cost the operator."""
        refund, own = card_refunds.c, topups.c.owner_id == owner_id
        since = self._context.clock.now() - timedelta(days=limits.WALLET_REFUND_DAYS)
        asked = select(func.min(refund.created_at)).join_from(card_refunds, topups)
        asked = asked.where(
            own,
            refund.idempotency_key.startswith(_BY_OWNER),
            refund.created_at > since,
            refund.status != "failed",
        )
        first = await connection.scalar(asked)
        if first and await connection.scalar(select(exists().where(own, topups.c.paid_at > first))):
            raise Conflict(
                f"This account had a refund in the last {limits.WALLET_REFUND_DAYS} days, and has "
                "topped up since. Wait, or ask the operator for this one."
            )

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
