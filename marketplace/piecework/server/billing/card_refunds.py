"""The operator's refunds of top-ups, sent to Stripe until their outcome is known."""

import logging
from datetime import timedelta
from typing import TYPE_CHECKING

from piecework.server.background import Background
from piecework.server.market.callers import Caller
from piecework_metering.stripe_link.faults import OutcomeUnknown, Refused, StripeFault
from piecework_metering.topups import refunding
from piecework_metering.topups.payments import Payment
from piecework_metering.topups.records import Record
from piecework_metering.topups.stripe_objects import StripeRefund
from piecework_schemas.errors import Conflict
from piecework_schemas.topups import CardRefund, CardRefundRequest

if TYPE_CHECKING:
    from piecework.server.billing.topups import TopUps
    from piecework.server.marketplace import Marketplace

log = logging.getLogger(__name__)

_ROUND_SECONDS = 60
_REFUNDS_PER_ROUND = 100
_PAUSE = timedelta(minutes=5)


class CardRefunds:
    def __init__(self, market: "Marketplace", topups: "TopUps") -> None:
        self._market = market
        self._topups = topups

    def start(self, background: Background) -> None:
        background.every(_ROUND_SECONDS, self.send_again, name="CardRefunds.send_again")

    async def refund(
        self, caller: Caller, topup_id: str, asked: CardRefundRequest, idempotency_key: str | None
    ) -> CardRefund:
        caller.require_operator("manage")
        market, record = self._market, await self._topups.record(topup_id)
        # A dispute or a refund whose webhook is late must count against what is left.
        await self._topups.settle(record)
        async with market.database.transaction() as connection:
            refund = await refunding.reserve(
                connection, topup_id, asked.amount, market.clock.now(), idempotency_key
            )
        if refund.status == "sending" and (refusal := await self._send(refund)):
            raise Conflict(f"{refusal.detail} The money is back in the wallet.")
        return await self._current(refund)

    async def send_again(self) -> None:
        for _ in range(_REFUNDS_PER_ROUND):
            now = self._market.clock.now()
            async with self._market.database.connection() as connection:
                refund = await refunding.claim_unsent(connection, now - _PAUSE, now)
            if not refund:
                return
            try:
                await self._find_or_send(refund)
            except StripeFault as fault:
                log.warning("Refund %s will be tried again. %s", refund.id, fault.detail)

    async def _find_or_send(self, refund: CardRefund) -> None:
        """It is looked for first, because Stripe may have forgotten its idempotency key."""
        await self._topups.settle(await self._topups.record(refund.topup))
        if (await self._current(refund)).status == "sending":
            await self._send(refund)

    async def _send(self, refund: CardRefund) -> Refused | None:
        record = await self._topups.record(refund.topup)
        try:
            made = await self._topups.checkout().refund(
                record.payment_id or "", refund.id, refund.amount, record.currency
            )
        except OutcomeUnknown as fault:
            log.warning("Refund %s will be tried again. %s", refund.id, fault.detail)
        except Refused as refusal:
            log.warning("Refund %s has failed. %s", refund.id, refusal.detail)
            async with self._market.database.transaction() as connection:
                await refunding.give_up(connection, refund, self._market.clock.now())
            return refusal
        else:
            await self._topups.apply(record, _paid(record, made))
        return None

    async def _current(self, refund: CardRefund) -> CardRefund:
        async with self._market.database.connection() as connection:
            return await refunding.read(connection, refund.id)


def _paid(record: Record, refund: StripeRefund) -> Payment:
    return Payment(
        status="paid",
        amount=record.amount,
        currency=record.currency,
        livemode=record.livemode,
        id=record.payment_id,
        refunds=(refund.refund(),),
        movements=tuple(refund.movements()),
    )
