"""Money that comes in by card, and how the books compare with Stripe's."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from piecework_schemas.money import Money, require_payable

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
