"""Money that comes in by card, and how the books compare with Stripe's."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from piecework_schemas.money import Money, require_payable, require_positive
from piecework_schemas.statements import Party

#: `processing` is a delayed method under way. A payment is `mismatched`, and is not credited,
#: where its amount, currency or mode is not the top-up's.
TopUpStatus = Literal["open", "processing", "paid", "failed", "expired", "mismatched"]


class TopUpRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """An amount to add to the wallet."""

    amount: Money

    def __post_init__(self) -> None:
        require_payable("amount", self.amount)


class TopUp(Struct, frozen=True, kw_only=True):
    """A payment into a wallet."""

    id: str
    account: str
    status: TopUpStatus
    amount: Money
    currency: str
    url: Annotated[
        str | None, Meta(description="Stripe's page to pay on, while the top-up is open.")
    ]
    refunded: Annotated[
        Money, Meta(description="What has gone back to the card, or is on its way there.")
    ]
    disputed: Annotated[
        Money, Meta(description="What disputes have taken from the wallet and not returned.")
    ]
    created_at: datetime
    paid_at: datetime | None
    automatic: bool = False
    receipt_number: Annotated[int | None, Meta(description="It has one once it is paid.")] = None


class TopUpReceipt(Struct, frozen=True, kw_only=True):
    """The proof of one payment. It never changes."""

    number: Annotated[int, Meta(description="Counts from 1 across the marketplace, without gaps.")]
    topup: str
    account: str
    issuer: Party
    customer: Party
    amount: Money
    currency: str
    paid_at: datetime
    payment: Annotated[str, Meta(description="Stripe's id of the payment.")]
    sandbox: Annotated[bool, Meta(description="Whether it was paid with test money.")]


class AutoTopUpRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Charge a saved card `amount` whenever the wallet falls below `threshold`."""

    threshold: Money
    amount: Money
    monthly_limit: Money
    consent: Annotated[
        bool, Meta(description="Must be true: the cardholder agrees to these charges.")
    ] = False
    new_card: Annotated[bool, Meta(description="Save another card in place of the old.")] = False

    def __post_init__(self) -> None:
        for name in ("threshold", "amount", "monthly_limit"):
            require_positive(name, getattr(self, name))
        if self.threshold > self.amount:
            raise ValueError("threshold must not exceed amount, or one top-up might not be enough")
        if self.monthly_limit < self.amount:
            raise ValueError("monthly_limit must be at least amount")
        if not self.consent:
            raise ValueError("consent must be given before a card is charged in your absence")


class AutoTopUp(Struct, frozen=True, kw_only=True):
    """An account's automatic top-up. Only one that is `on` charges the card."""

    status: Literal["off", "needs_card", "on", "stopped"]
    reason: Annotated[str | None, Meta(description="Why it is not charging, if it should.")] = None
    threshold: Money | None = None
    amount: Money | None = None
    monthly_limit: Money | None = None
    charged_this_month: Money
    card: Annotated[str | None, Meta(description="Its brand and last digits.")] = None
    url: Annotated[str | None, Meta(description="Stripe's page on which to save a card.")] = None
    consented_at: datetime | None = None


class CardRefundRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Without `amount`, all of the top-up that can be refunded."""

    amount: Money | None = None

    def __post_init__(self) -> None:
        if self.amount is not None:
            require_payable("amount", self.amount)


class CardRefund(Struct, frozen=True, kw_only=True):
    """Money on its way from a wallet back to the card."""

    id: str
    topup: str
    amount: Money
    status: Annotated[
        Literal["sending", "pending", "succeeded", "failed"],
        Meta(
            description="It is `sending` until Stripe is known to have it. A `failed` one is back "
            "in the wallet."
        ),
    ]
    created_at: datetime


class WalletRefund(Struct, frozen=True):
    """The refunds that sent a wallet's unused money back. `amount` leaves out any that failed."""

    amount: Money
    refunds: list[CardRefund]


class PaymentSetup(Struct, frozen=True, kw_only=True):
    """How money enters and leaves this marketplace."""

    mode: Literal["manual", "sandbox", "live"]
    summary: str
    currency: str
    topup_minimum: Money | None = None
    topup_maximum: Money | None = None
    topup_step: Annotated[Money | None, Meta(description="A top-up is a multiple of this.")] = None


class Difference(Struct, frozen=True):
    """One thing on which the books and Stripe disagreed."""

    subject: Annotated[
        str,
        Meta(
            description="The id of the top-up, payout or event, or Stripe's id where the books "
            "have none."
        ),
    ]
    detail: str
    mended: Annotated[
        bool, Meta(description="Whether the books have now been brought into line.")
    ] = False


class Reconciliation(Struct, frozen=True, kw_only=True):
    """What came of comparing the books with Stripe."""

    ok: bool
    since: datetime
    found: Annotated[
        int,
        Meta(description="How many differences there were. `differences` has the first thousand."),
    ]
    differences: list[Difference]
