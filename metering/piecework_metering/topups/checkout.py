"""Stripe Checkout: the requests that top-ups make, and the objects that Stripe answers with."""

from collections.abc import AsyncIterator
from datetime import datetime
from fractions import Fraction
from itertools import chain
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from piecework_metering.stripe.amounts import from_minor, to_minor
from piecework_metering.stripe.api import StripeApi
from piecework_metering.topups.records import (
    Movement,
    MovementKind,
    Payment,
    PaymentRefund,
    PaymentStatus,
    TopUpRecord,
)

if TYPE_CHECKING:
    from stripe.params import PaymentIntentListParams, RefundCreateParams
    from stripe.params.checkout import SessionCreateParams

#: The keys of `metadata` that hold the marketplace's own ids.
TOPUP_KEY = "piecework_topup"
OWNER_KEY = "piecework_account"
REFUND_KEY = "piecework_refund"
_INTENT_FEE = "latest_charge.balance_transaction"
_FEE = f"payment_intent.{_INTENT_FEE}"
_INTENT_STATUSES: dict[str, PaymentStatus] = {
    "requires_confirmation": "open",
    "requires_payment_method": "failed",
    "requires_action": "failed",
    "canceled": "expired",
    "succeeded": "paid",
}
_REFUND_FEES = ("balance_transaction", "failure_balance_transaction")


class BalanceTransaction(Struct):
    """A change in the platform's balance, in the currency that its account settles in."""

    id: str
    amount: int
    fee: int
    currency: str

    def fees(self, amount: int, currency: str) -> list[Movement]:
        """`amount` is its value in the payment's currency, which gives the exchange rate."""
        fee: int = from_minor(abs(self.fee), self.currency)
        if self.currency != currency:
            share = Fraction(abs(self.fee), abs(self.amount)) if self.amount else 0
            fee = int(share * from_minor(amount, currency))
        kind: MovementKind = "stripe_fee" if self.fee > 0 else "stripe_fee_returned"
        return [Movement(self.id, kind, fee)] if fee else []


class StripeCharge(Struct):
    amount: int
    currency: str
    amount_refunded: int = 0
    disputed: bool = False
    #: Stripe may make it some time after the payment.
    balance_transaction: BalanceTransaction | None = None

    def fees(self) -> list[Movement]:
        moved = self.balance_transaction
        return moved.fees(self.amount, self.currency) if moved else []


class _PaymentError(Struct):
    code: str | None = None


class PaymentIntent(Struct):
    id: str
    status: str
    amount: int = 0
    currency: str = ""
    livemode: bool = False
    created: int = 0
    metadata: dict[str, str] | None = None
    latest_charge: StripeCharge | None = None
    last_payment_error: _PaymentError | None = None

    @property
    def charge(self) -> StripeCharge | None:
        return self.latest_charge

    def payment(self) -> Payment:
        """An automatic top-up's payment, without its refunds and disputes."""
        status, currency = _INTENT_STATUSES.get(self.status, "processing"), self.currency.upper()
        return Payment(
            status=status,
            amount=from_minor(self.amount, currency),
            currency=currency,
            livemode=self.livemode,
            id=self.id,
            movements=tuple(self.charge.fees() if self.charge else ()),
            failure=self._failure() if status == "failed" else None,
        )

    def _failure(self) -> str:
        code = self.last_payment_error and self.last_payment_error.code
        if self.status == "requires_action" or code == "authentication_required":
            return "Your bank wants you to authenticate the payment."
        return "Your card has expired." if code == "expired_card" else "Your card was declined."


class CheckoutSession(Struct):
    id: str
    livemode: bool
    payment_status: str
    created: int = 0
    status: str | None = None
    amount_total: int | None = None
    currency: str | None = None
    url: str | None = None
    metadata: dict[str, str] | None = None
    payment_intent: PaymentIntent | None = None

    @property
    def charge(self) -> StripeCharge | None:
        return self.payment_intent.latest_charge if self.payment_intent else None

    def payment(self) -> Payment:
        """The session's payment, without its refunds and disputes."""
        currency = (self.currency or "").upper()
        return Payment(
            status=self._status(),
            amount=from_minor(self.amount_total or 0, currency),
            currency=currency,
            livemode=self.livemode,
            id=self.payment_intent.id if self.payment_intent else None,
            movements=tuple(self.charge.fees() if self.charge else ()),
        )

    def _status(self) -> PaymentStatus:
        if self.payment_status == "paid":
            return "paid"
        if self.status != "complete":
            return "expired" if self.status == "expired" else "open"
        # A session whose delayed payment has failed stays complete and unpaid.
        intent = self.payment_intent
        has_failed = intent and intent.status in ("requires_payment_method", "canceled")
        return "failed" if has_failed else "processing"


#: What stands for a top-up at Stripe.
Payable = CheckoutSession | PaymentIntent


class StripeRefund(Struct):
    id: str
    amount: int
    currency: str
    status: str | None = None
    payment_intent: str | None = None
    metadata: dict[str, str] | None = None
    balance_transaction: BalanceTransaction | None = None
    failure_balance_transaction: BalanceTransaction | None = None

    def refund(self) -> PaymentRefund:
        amount = from_minor(self.amount, self.currency)
        own_id = (self.metadata or {}).get(REFUND_KEY)
        if self.status in ("failed", "canceled"):
            return PaymentRefund(self.id, amount, "failed", own_id)
        is_done = self.status == "succeeded"
        return PaymentRefund(self.id, amount, "succeeded" if is_done else "pending", own_id)

    def movements(self) -> list[Movement]:
        both = filter(None, (self.balance_transaction, self.failure_balance_transaction))
        return [fee for moved in both for fee in moved.fees(self.amount, self.currency)]


class Dispute(Struct):
    """Only balance transactions count, not the status: an inquiry moves no money."""

    id: str
    amount: int
    currency: str
    balance_transactions: list[BalanceTransaction]
    payment_intent: str | None = None

    def movements(self) -> list[Movement]:
        return [each for moved in self.balance_transactions for each in self._parts(moved)]

    def _parts(self, moved: BalanceTransaction) -> list[Movement]:
        minor = abs(moved.amount) if moved.currency == self.currency else self.amount
        kind: MovementKind = "dispute" if moved.amount < 0 else "dispute_won"
        funds = [Movement(moved.id, kind, from_minor(minor, self.currency))] if moved.amount else []
        return funds + moved.fees(self.amount, self.currency)


class _Named(Struct):
    id: str


class Checkout:
    def __init__(self, api: StripeApi) -> None:
        self._api = api

    async def open(
        self,
        topup_id: str,
        amount: int,
        currency: str,
        *,
        title: str,
        return_url: str,
        owner_id: str | None = None,
    ) -> CheckoutSession:
        """Creates a session. A lost response does no harm, as nobody learns where to pay it.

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
        return await self._api.ask(
            lambda client: client.v1.checkout.sessions.create_async(
                asked, {"idempotency_key": topup_id}
            ),
            CheckoutSession,
        )

    async def payment_of(self, record: TopUpRecord) -> Payment:
        if record.session_id:
            return await self.payment(record.session_id)
        return await self._complete((await self.intent(record.stripe_id)).payment())

    async def payment(self, session_id: str) -> Payment:
        """The session's payment, with all its refunds, disputes and fees so far."""
        session = await self._api.ask(
            lambda client: client.v1.checkout.sessions.retrieve_async(
                session_id, {"expand": [_FEE]}
            ),
            CheckoutSession,
        )
        return await self._complete(session.payment())

    async def _complete(self, payment: Payment) -> Payment:
        if payment.status != "paid" or not payment.id:
            return payment
        refunds, disputes = await self._refunds(payment.id), await self._disputes(payment.id)
        moved = [*(each.movements() for each in refunds), *(each.movements() for each in disputes)]
        return replace(
            payment,
            refunds=tuple(each.refund() for each in refunds),
            movements=(*payment.movements, *chain.from_iterable(moved)),
        )

    async def expire(self, session_id: str) -> None:
        await self._api.ask(
            lambda client: client.v1.checkout.sessions.expire_async(session_id), _Named
        )

    async def intent(self, payment_id: str) -> PaymentIntent:
        return await self._api.ask(
            lambda client: client.v1.payment_intents.retrieve_async(
                payment_id, {"expand": [_INTENT_FEE]}
            ),
            PaymentIntent,
        )

    async def session_of(self, payment_id: str) -> str | None:
        pages = self._api.pages(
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
        return await self._api.ask(
            lambda client: client.v1.refunds.create_async(asked, {"idempotency_key": refund_id}),
            StripeRefund,
        )

    def sessions_since(self, since: datetime) -> AsyncIterator[list[CheckoutSession]]:
        return self._api.pages(
            lambda client, paging: client.v1.checkout.sessions.list_async(
                {**paging, "created": {"gte": int(since.timestamp())}, "expand": _listed(_FEE)}
            ),
            CheckoutSession,
        )

    async def automatic_since(
        self, since: datetime, customer_id: str | None = None
    ) -> AsyncIterator[list[PaymentIntent]]:
        """The payments of automatic top-ups. Only theirs name an owner."""
        asked: PaymentIntentListParams = {
            "created": {"gte": int(since.timestamp())},
            "expand": _listed(_INTENT_FEE),
        }
        if customer_id:
            asked["customer"] = customer_id
        async for page in self._api.pages(
            lambda client, paging: client.v1.payment_intents.list_async({**asked, **paging}),
            PaymentIntent,
        ):
            yield [each for each in page if OWNER_KEY in (each.metadata or {})]

    def refunds_since(self, since: datetime) -> AsyncIterator[list[StripeRefund]]:
        expand = _listed(*_REFUND_FEES)
        return self._api.pages(
            lambda client, paging: client.v1.refunds.list_async(
                {**paging, "created": {"gte": int(since.timestamp())}, "expand": expand}
            ),
            StripeRefund,
        )

    def disputes_since(self, since: datetime) -> AsyncIterator[list[Dispute]]:
        return self._api.pages(
            lambda client, paging: client.v1.disputes.list_async(
                {**paging, "created": {"gte": int(since.timestamp())}}
            ),
            Dispute,
        )

    async def _refunds(self, payment_id: str) -> list[StripeRefund]:
        pages = self._api.pages(
            lambda client, paging: client.v1.refunds.list_async(
                {**paging, "payment_intent": payment_id, "expand": _listed(*_REFUND_FEES)}
            ),
            StripeRefund,
        )
        return [refund async for page in pages for refund in page]

    async def _disputes(self, payment_id: str) -> list[Dispute]:
        pages = self._api.pages(
            lambda client, paging: client.v1.disputes.list_async(
                {**paging, "payment_intent": payment_id}
            ),
            Dispute,
        )
        return [dispute async for page in pages for dispute in page]


def _listed(*paths: str) -> list[str]:
    return [f"data.{path}" for path in paths]
