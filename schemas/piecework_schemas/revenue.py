"""The operator's report on the books."""

from datetime import date

from msgspec import Struct

from piecework_schemas.money import Money
from piecework_schemas.statements import Total


class Takings(Struct, frozen=True, kw_only=True):
    """What moved in a day, or in all the days of a report."""

    day: date | None = None
    #: What customers paid for steps and subscriptions, and how much of it was given back.
    sales: Money
    refunds: Money
    #: The platform's part of each.
    cut: Money
    refunded_cut: Money
    compensation: Money
    #: `cut`, less `refunded_cut` and `compensation`.
    revenue: Money
    stripe_fees: Money
    granted: Money
    #: What came in by card, less its refunds and disputes.
    topped_up: Money
    paid_out: Money


class Liabilities(Struct, frozen=True, kw_only=True):
    """What the platform owes at one moment, and what it is owed."""

    wallets: Money
    earnings: Money
    #: The wallets, and the earnings, that are below zero. The two above leave them out.
    debts: Money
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
    #: The entries behind the figures, by book. All wallets count as one, and so do all earnings.
    books: dict[str, list[Total]]
