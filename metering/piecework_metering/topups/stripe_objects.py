"""The fields of Stripe's objects that top-ups read, and what they mean for the books."""

from fractions import Fraction

from msgspec import Struct

from piecework_metering.stripe_link.amounts import from_minor
from piecework_metering.topups.payments import (
    Movement,
    MovementKind,
    Payment,
    PaymentStatus,
    Refund,
)

#: The keys of `metadata` that hold the marketplace's own ids.
TOPUP_KEY = "piecework_topup"
OWNER_KEY = "piecework_account"
REFUND_KEY = "piecework_refund"


class Transaction(Struct):
    """A change in the platform's balance, in the currency that its account settles in."""

    id: str
    amount: int
    fee: int
    currency: str

    def fees(self, amount: int, currency: str) -> list[Movement]:
        """`amount` is what it stands for in the payment's currency, and so gives the rate."""
        fee: int = from_minor(abs(self.fee), self.currency)
        if self.currency != currency:
            share = Fraction(abs(self.fee), abs(self.amount)) if self.amount else 0
            fee = int(share * from_minor(amount, currency))
        kind: MovementKind = "stripe_fee" if self.fee > 0 else "stripe_fee_returned"
        return [Movement(self.id, kind, fee)] if fee else []


class Charge(Struct):
    amount: int
    currency: str
    amount_refunded: int = 0
    disputed: bool = False
    #: Stripe may make it some time after the payment.
    balance_transaction: Transaction | None = None

    def fees(self) -> list[Movement]:
        moved = self.balance_transaction
        return moved.fees(self.amount, self.currency) if moved else []


class Intent(Struct):
    id: str
    status: str
    latest_charge: Charge | None = None


class Session(Struct):
    id: str
    livemode: bool
    payment_status: str
    status: str | None = None
    amount_total: int | None = None
    currency: str | None = None
    url: str | None = None
    metadata: dict[str, str] | None = None
    payment_intent: Intent | None = None

    @property
    def charge(self) -> Charge | None:
        return self.payment_intent.latest_charge if self.payment_intent else None

    def payment(self) -> Payment:
        """Without its refunds and disputes."""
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


class StripeRefund(Struct):
    id: str
    amount: int
    currency: str
    status: str | None = None
    payment_intent: str | None = None
    metadata: dict[str, str] | None = None
    balance_transaction: Transaction | None = None
    failure_balance_transaction: Transaction | None = None

    def refund(self) -> Refund:
        amount = from_minor(self.amount, self.currency)
        own_id = (self.metadata or {}).get(REFUND_KEY)
        if self.status in ("failed", "canceled"):
            return Refund(self.id, amount, "failed", own_id)
        is_done = self.status == "succeeded"
        return Refund(self.id, amount, "succeeded" if is_done else "pending", own_id)

    def movements(self) -> list[Movement]:
        both = filter(None, (self.balance_transaction, self.failure_balance_transaction))
        return [fee for moved in both for fee in moved.fees(self.amount, self.currency)]


class Dispute(Struct):
    """Its status is not read: a warning moves nothing, and a win counts when the money is back."""

    id: str
    amount: int
    currency: str
    balance_transactions: list[Transaction]
    payment_intent: str | None = None

    def movements(self) -> list[Movement]:
        return [each for moved in self.balance_transactions for each in self._parts(moved)]

    def _parts(self, moved: Transaction) -> list[Movement]:
        minor = abs(moved.amount) if moved.currency == self.currency else self.amount
        kind: MovementKind = "dispute" if moved.amount < 0 else "dispute_won"
        funds = [Movement(moved.id, kind, from_minor(minor, self.currency))] if moved.amount else []
        return funds + moved.fees(self.amount, self.currency)
