"""Sellers' monthly plans, and customers' subscriptions to them."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from piecework_schemas import limits
from piecework_schemas.money import Money, require_payable
from piecework_schemas.names import Id, Label

#: While it is `past_due` it waives nothing, and its renewal is tried again and again.
SubscriptionStatus = Literal["active", "past_due", "ended"]


class PlanRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """A monthly plan on one's own listing."""

    agent: Annotated[Label, Meta(description="ACCOUNT/NAME, or the name alone.")]
    name: Label
    price: Money
    included_calls: Annotated[
        int,
        Meta(ge=1, le=limits.INCLUDED_CALLS),
        Meta(description="How many verified calls a month have their base fee waived."),
    ]

    def __post_init__(self) -> None:
        require_payable("price", self.price)


class Plan(Struct, frozen=True):
    """A monthly price that waives the base fee of so many calls. It never changes."""

    id: str
    agent: str
    name: str
    price: Money
    included_calls: int
    created_at: datetime
    retired_at: Annotated[
        datetime | None, Meta(description="From then on nobody can subscribe to it or renew it.")
    ]


class SubscriptionRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """The plan to subscribe to. Its first month is paid from the wallet at once."""

    plan: Id


class PlanChange(SubscriptionRequest, frozen=True):
    """Another plan of the same listing, from the next renewal."""

    now: Annotated[
        bool,
        Meta(
            description="Begin a month of it at once, and refund what is unused of the present one."
        ),
    ] = False


class Period(Struct, frozen=True):
    """One paid month."""

    id: str
    starts_at: datetime
    ends_at: datetime
    price: Money
    refunded: Money
    included_calls: int
    used_calls: int


class Subscription(Struct, frozen=True, kw_only=True):
    """An account's plan on one listing."""

    id: str
    status: SubscriptionStatus
    plan: Plan
    next_plan: Annotated[
        str | None, Meta(description="The plan that the next renewal buys, if that is another.")
    ]
    period: Annotated[Period, Meta(description="The month that was last paid for.")]
    renews_at: Annotated[
        datetime | None,
        Meta(description="Null once it has been cancelled. It then ends with its period."),
    ]
    reason: Annotated[str | None, Meta(description="Why it is past due, or has ended.")]
    created_at: datetime
