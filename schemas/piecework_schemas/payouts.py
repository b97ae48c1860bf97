"""What sellers have earned, where it goes, and each payout of it."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from piecework_schemas import limits
from piecework_schemas.money import Money, require_positive
from piecework_schemas.names import Label, Slug, Url

PayoutMethod = Literal["stripe", "manual"]
#: `reversed` is a paid one that has come back in full.
PayoutStatus = Literal["pending", "paid", "failed", "reversed"]
#: `none` before onboarding, and `opening` until Stripe has named the account. The rest are
#: Stripe's words. Only an `active` account is paid.
RecipientStatus = Literal[
    "none", "opening", "restricted", "pending", "active", "rejected", "unsupported", "closed"
]
#: Why a run passes a seller over.
Obstacle = Literal[
    "restore_unconfirmed",
    "suspended",
    "below_minimum",
    "under_way",
    "not_onboarded",
    "status_unknown",
    "unbooked_transfer",
    "balance_short",
    "already_paid",
]


class Earnings(Struct, frozen=True, kw_only=True):
    """What a seller is owed. `total` is `waiting` plus `frozen` plus `payable`."""

    currency: str
    total: Money
    waiting: Annotated[
        Money,
        Meta(description="Still in the waiting period, or earned by a task whose contest is open."),
    ]
    frozen: Annotated[
        Money, Meta(description="Earned by a quarantined listing, and kept out of payouts.")
    ] = field(default_factory=Money)
    payable: Annotated[
        Money,
        Meta(description="The rest. Negative where refunds have taken back more than is left."),
    ]
    next_payable_at: Annotated[
        datetime | None, Meta(description="When the oldest of what is waiting becomes payable.")
    ]
    under_way: Annotated[
        Money,
        Meta(description="In payouts that Stripe has not confirmed yet. It is no part of `total`."),
    ]
    wait_days: int
    minimum: Money
    method: PayoutMethod
    schedule: str


class OnboardingRequest(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Asks for a link to Stripe's form. Only the first request needs `email` and `country`."""

    email: Label | None = None
    country: Annotated[Label | None, Meta(description="Two letters, as in ISO 3166.")] = None
    return_url: Annotated[
        Url | None,
        Meta(
            description="Where Stripe sends the seller afterwards, if not to the marketplace's "
            "front page."
        ),
    ] = None

    def __post_init__(self) -> None:
        if (email := self.email) and not ("@" in email[1:-1] and len(email) <= limits.EMAIL_CHARS):
            raise ValueError('email must be an address, like "dev@example.com"')
        if (code := self.country) and not (len(code) == 2 and code.isascii() and code.isalpha()):
            raise ValueError('country must be two letters, like "US"')


class PayoutAccount(Struct, frozen=True):
    """A seller's account at Stripe."""

    status: RecipientStatus
    stripe_account: str | None = None
    checked_at: Annotated[
        datetime | None, Meta(description="When Stripe last gave this status.")
    ] = None


class OnboardingLink(Struct, frozen=True):
    """A link to Stripe's form. It works once."""

    url: str
    expires_at: datetime
    stripe_account: str


class Payout(Struct, frozen=True, kw_only=True):
    """Money sent to a seller. `amount` is `carried_in` plus `earned`, less `carried_over`."""

    id: str
    account: str
    method: PayoutMethod
    status: PayoutStatus
    currency: str
    amount: Money
    carried_in: Money
    earned: Money
    carried_over: Money
    returned: Annotated[Money, Meta(description="What came back after it was paid.")]
    reference: Annotated[
        str | None, Meta(description="Stripe's transfer, or the operator's reference.")
    ]
    error: Annotated[str | None, Meta(description="Why it failed, or why it is still pending.")]
    created_at: datetime


class PayoutItem(Struct, frozen=True, kw_only=True):
    """A line of a payout. The lines add up to its amount."""

    kind: Annotated[
        str,
        Meta(
            description="`carried_in`, `carried_over`, or the kind of the ledger entry, which "
            "`reference` names."
        ),
    ]
    reference: str
    amount: Money
    posted_at: datetime
    task_id: Annotated[str | None, Meta(description="The task of a fee or of its refund.")]
    capability: str | None
    agent: str | None = None
    plan: Annotated[str | None, Meta(description="For a subscription, the plan's name.")] = None


class ManualPayout(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Money that the operator has paid a seller outside the marketplace."""

    amount: Money
    reference: Annotated[
        Label,
        Meta(
            description="Such as the bank's number for the payment. No two of a seller's payouts "
            "share one."
        ),
    ]
    advance: Annotated[
        bool, Meta(description="Allows more than is payable. Later earnings repay the difference.")
    ] = False

    def __post_init__(self) -> None:
        require_positive("amount", self.amount)


class PayoutReturn(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Money of a manual payout that came back. Without `amount`, all that had not yet."""

    reason: Label
    amount: Money | None = None

    def __post_init__(self) -> None:
        if self.amount is not None:
            require_positive("amount", self.amount)


class RunRequest(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Pays these sellers, or all. A dry run says what it would do, and moves nothing."""

    accounts: (
        Annotated[tuple[Slug, ...], Meta(min_length=1, max_length=limits.ACCOUNTS_PER_RUN)] | None
    ) = None
    dry_run: bool = False
    at_most: Annotated[
        dict[Slug, Money] | None,
        Meta(
            description="The most to pay each seller, such as what a dry run showed. "
            "Other sellers are left out."
        ),
    ] = None


class RunLine(Struct, frozen=True, kw_only=True):
    """What a run does for one seller."""

    account: str
    amount: Annotated[
        Money, Meta(description="What is payable, rounded down to the currency's smallest coin.")
    ]
    frozen: Annotated[Money, Meta(description="What a quarantine keeps out of it.")] = field(
        default_factory=Money
    )
    skipped: Annotated[
        Obstacle | None,
        Meta(
            description="Why the seller is not paid. `under_way`: an earlier payout is pending. "
            "`already_paid`: the schedule has paid them in this period. `not_onboarded`: their "
            "account at Stripe is not active. `status_unknown`: Stripe did not answer. "
            "`unbooked_transfer`: Stripe has sent them a payout that the books lack. "
            "`balance_short`: the operator's balance at Stripe is too low."
        ),
    ] = None
    payout: Payout | None = None


class Run(Struct, frozen=True, kw_only=True):
    """A run of payouts."""

    dry_run: bool
    currency: str
    total: Annotated[
        Money, Meta(description="What Stripe has confirmed as sent. In a dry run, what is due.")
    ]
    pending: Annotated[
        Money,
        Meta(
            description="In payouts that Stripe has not confirmed. They are followed up in the "
            "background."
        ),
    ] = field(default_factory=Money)
    failed: Annotated[
        Money,
        Meta(description="In payouts that Stripe refused. It is back in the sellers' earnings."),
    ] = field(default_factory=Money)
    stripe_balance: Annotated[
        Money | None,
        Meta(description="What was available at Stripe beforehand, less the payouts under way."),
    ]
    warnings: list[str]
    lines: list[RunLine]
