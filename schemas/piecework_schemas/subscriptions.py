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

    #: ACCOUNT/NAME, or the name alone.
    agent: Label
    name: Label
    price: Money
    #: How many verified calls a month have their base fee waived.
    included_calls: Annotated[int, Meta(ge=1, le=limits.INCLUDED_CALLS)]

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
    #: From then on nobody can subscribe to it or renew it.
    retired_at: datetime | None


class SubscriptionRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """The plan to subscribe to. Its first month is paid from the wallet at once."""

    plan: Id


class PlanChange(SubscriptionRequest, frozen=True):
    """Another plan of the same listing, from the next renewal."""

    #: Begin a month of it at once, and refund what is unused of the present one.
    now: bool = False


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
    #: The plan that the next renewal buys, if that is another.
    next_plan: str | None
    #: The month that was last paid for.
    period: Period
    #: Null once it has been cancelled. It then ends with its period.
    renews_at: datetime | None
    #: Why it is past due, or has ended.
    reason: str | None
    created_at: datetime
