"""The requests that top-ups make of Stripe."""

from collections.abc import AsyncIterator
from datetime import datetime
from itertools import chain
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from piecework_metering.stripe_link.amounts import to_minor
from piecework_metering.stripe_link.link import StripeLink
from piecework_metering.topups.payments import Payment
from piecework_metering.topups.stripe_objects import (
    OWNER_KEY,
    REFUND_KEY,
    TOPUP_KEY,
    Dispute,
    Session,
    StripeRefund,
)

if TYPE_CHECKING:
    from stripe.params import RefundCreateParams
    from stripe.params.checkout import SessionCreateParams

_FEE = "payment_intent.latest_charge.balance_transaction"
_REFUND_FEES = ("balance_transaction", "failure_balance_transaction")


class _Named(Struct):
    id: str


class Checkout:
    def __init__(self, link: StripeLink) -> None:
        self._link = link

    async def open(
        self,
        topup_id: str,
        amount: int,
        currency: str,
        *,
        title: str,
        return_url: str,
        owner_id: str | None = None,
    ) -> Session:
        """A session whose answer is lost does no harm: nobody learns where to pay it.

        With `owner_id`, books that have lost the top-up in a restore can still credit it.
        """
        asked: SessionCreateParams = {
            "mode": "payment",
            "client_reference_id": topup_id,
            "metadata": {TOPUP_KEY: topup_id} | ({OWNER_KEY: owner_id} if owner_id else {}),
            "payment_intent_data": {"metadata": {TOPUP_KEY: topup_id}},
            "adaptive_pricing": {"enabled": False},
            # It is on for new accounts. It demands a tax code, and makes Stripe the seller.
            "managed_payments": {"enabled": False},
            "success_url": return_url,
            "cancel_url": return_url,
            "line_items": [
                {
                    "quantity": 1,
                    "price_data": {
                        "currency": currency.lower(),
                        "unit_amount": to_minor(amount, currency),
                        "product_data": {"name": title},
                    },
                }
            ],
        }
        return await self._link.ask(
            lambda client: client.v1.checkout.sessions.create_async(
                asked, {"idempotency_key": topup_id}
            ),
            Session,
        )

    async def payment(self, session_id: str) -> Payment:
        """All that has become of a session so far."""
        session = await self._link.ask(
            lambda client: client.v1.checkout.sessions.retrieve_async(
                session_id, {"expand": [_FEE]}
            ),
            Session,
        )
        payment = session.payment()
        if payment.status != "paid" or not payment.id:
            return payment
        refunds, disputes = await self._refunds(payment.id), await self._disputes(payment.id)
        moved = [*(each.movements() for each in refunds), *(each.movements() for each in disputes)]
        return replace(
            payment,
            refunds=tuple(each.refund() for each in refunds),
            movements=(*payment.movements, *chain.from_iterable(moved)),
        )

    async def session_of(self, payment_id: str) -> str | None:
        pages = self._link.pages(
            lambda client, paging: client.v1.checkout.sessions.list_async(
                {**paging, "payment_intent": payment_id}
            ),
            _Named,
        )
        return next(iter([session.id async for page in pages for session in page]), None)

    async def refund(
        self, payment_id: str, refund_id: str, amount: int, currency: str
    ) -> StripeRefund:
        asked: RefundCreateParams = {
            "payment_intent": payment_id,
            "amount": to_minor(amount, currency),
            "metadata": {REFUND_KEY: refund_id},
            "expand": list(_REFUND_FEES),
        }
        return await self._link.ask(
            lambda client: client.v1.refunds.create_async(asked, {"idempotency_key": refund_id}),
            StripeRefund,
        )

    def sessions_since(self, since: datetime) -> AsyncIterator[list[Session]]:
        return self._link.pages(
            lambda client, paging: client.v1.checkout.sessions.list_async(
                {**paging, "created": {"gte": int(since.timestamp())}, "expand": _listed(_FEE)}
            ),
            Session,
        )

    def refunds_since(self, since: datetime) -> AsyncIterator[list[StripeRefund]]:
        expand = _listed(*_REFUND_FEES)
        return self._link.pages(
            lambda client, paging: client.v1.refunds.list_async(
                {**paging, "created": {"gte": int(since.timestamp())}, "expand": expand}
            ),
            StripeRefund,
        )

    def disputes_since(self, since: datetime) -> AsyncIterator[list[Dispute]]:
        return self._link.pages(
            lambda client, paging: client.v1.disputes.list_async(
                {**paging, "created": {"gte": int(since.timestamp())}}
            ),
            Dispute,
        )

    async def _refunds(self, payment_id: str) -> list[StripeRefund]:
        pages = self._link.pages(
            lambda client, paging: client.v1.refunds.list_async(
                {**paging, "payment_intent": payment_id, "expand": _listed(*_REFUND_FEES)}
            ),
            StripeRefund,
        )
        return [refund async for page in pages for refund in page]

    async def _disputes(self, payment_id: str) -> list[Dispute]:
        pages = self._link.pages(
            lambda client, paging: client.v1.disputes.list_async(
                {**paging, "payment_intent": payment_id}
            ),
            Dispute,
        )
        return [dispute async for page in pages for dispute in page]


def _listed(*paths: str) -> list[str]:
    return [f"data.{path}" for path in paths]
