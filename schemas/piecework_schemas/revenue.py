"""The operator's report on the books."""

from datetime import date
from typing import Annotated

from msgspec import Meta, Struct

from piecework_schemas.money import Money
from piecework_schemas.statements import Total


class Takings(Struct, frozen=True, kw_only=True):
    """What moved in a day, or in all the days of a report."""

    day: date | None = None
    sales: Annotated[
        Money,
        Meta(
            description="What customers paid for steps and subscriptions, and how much of it was "
            "given back."
        ),
    ]
    refunds: Money
    cut: Annotated[Money, Meta(description="The platform's part of each.")]
    refunded_cut: Money
    compensation: Money
    revenue: Annotated[Money, Meta(description="`cut`, less `refunded_cut` and `compensation`.")]
    stripe_fees: Money
    granted: Money
    topped_up: Annotated[
        Money, Meta(description="What came in by card, less its refunds and disputes.")
    ]
    paid_out: Money


class Liabilities(Struct, frozen=True, kw_only=True):
    """What the platform owes at one moment, and what it is owed."""

    wallets: Money
    earnings: Money
    debts: Annotated[
        Money,
        Meta(
            description="The wallets, and the earnings, that are below zero. The two above leave "
            "them out."
        ),
    ]
    earnings_debts: Money


class RevenueReport(Struct, frozen=True, kw_only=True):
    """The whole marketplace's books over some days."""

    currency: str
    time_zone: str
    first_day: date
    last_day: date
    total: Takings
    days: list[Takings]
    opening: Liabilities
    closing: Liabilities
    books: Annotated[
        dict[str, list[Total]],
        Meta(
            description="The entries behind the figures, by book. All wallets count as one, and "
            "so do all earnings."
        ),
    ]
