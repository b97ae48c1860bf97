"""Reports from the ledger: entries, receipts, statements, usage and the operator's revenue."""

from datetime import date, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from piecework_schemas.money import Money
from piecework_schemas.tasks import CheckedBy, StepStatus, TaskStatus

#: A customer's side of an account, and a seller's.
AccountBook = Literal["wallet", "earnings"]
PlatformBook = Literal["revenue", "granted", "cards", "costs", "paid_out"]
Facet = Literal["day", "key", "capability", "agent"]
_FIXED = Meta(description="Fixed when the statement closes. The oldest statements have none.")
_ENTRY_TITLES = {
    "forfeit": "Given up on closing",
    "credit": "Credit from the operator",
    "debit": "Credit taken back",
    "fee": "Sellers' fees",
    "cut": "The marketplace's cut",
    "topup": "Top-ups",
    "topup_refund": "Top-ups refunded",
    "checker_cost": "Paid to checkers",
    "checker_fee": "Earned as a checker",
    "refund_fee": "Refunds of sellers' fees",
    "refund_cut": "Refunds of the marketplace's cut",
}


class Party(Struct, frozen=True):
    """The issuer of a receipt or a statement, or the account that it is made out to."""

    name: str
    address: str | None = None
    tax_id: str | None = None


class Entry(Struct, kw_only=True):
    """A ledger entry as one book has it. Its kind and its reference together name it."""

    kind: str
    reference: str
    amount: Annotated[Money, Meta(description="Above zero where money came into the book.")]
    posted_at: datetime


class Line(Entry, kw_only=True):
    """An entry, and what it was for."""

    late: Annotated[
        bool,
        Meta(
            description="On a statement: its time is in an earlier month, which had closed when "
            "it was committed."
        ),
    ]
    task_id: str | None
    agent: str | None
    capability: str | None
    plan: Annotated[str | None, Meta(description="For a subscription, the plan's name.")] = None
    key_id: str | None
    key: str | None = None
    note: Annotated[str | None, Meta(description="The reason for a credit, a debit or a refund.")]
    metadata: Annotated[
        dict[str, str] | None, Meta(description="In a wallet: the labels of its task, if any.")
    ] = None


class Total(Struct, frozen=True):
    """The entries of one kind, added up."""

    kind: str
    entries: int
    amount: Money


class Use(Struct, kw_only=True):
    """The steps that were charged on one day, or for one key, capability or agent."""

    day: date | None = None
    id: Annotated[
        str | None,
        Meta(
            description="Both are null for a day, and for all that is too small to have a row of "
            "its own."
        ),
    ] = None
    name: str | None = None
    steps: int
    free_steps: Annotated[
        int, Meta(description="Steps beyond `steps`, which cost nothing and so have no entry.")
    ]
    base: Money
    overage: Money
    total: Annotated[
        Money,
        Meta(
            description="What customers paid, which is also the platform's `cut` plus sellers' "
            "`earned`."
        ),
    ]
    cut: Money
    earned: Money


class Usage(Struct, kw_only=True):
    """An account's steps over some days, as a customer or as a seller."""

    account: str
    book: AccountBook
    currency: str
    time_zone: str
    first_day: date
    last_day: date
    by: Facet
    total: Use
    rows: list[Use]


class StatementSummary(Struct, kw_only=True):
    """One month of one book. Its opening balance is the closing balance of the one before."""

    book: AccountBook
    month: Annotated[str, Meta(description='Like "2027-07".')]
    number: Annotated[int, Meta(description="Counts from 1 within the book, without gaps.")]
    time_zone: str
    starts_at: datetime
    ends_at: datetime
    opening_balance: Money
    closing_balance: Money
    entries: int
    closed_at: Annotated[
        datetime | None, Meta(description="Null for a draft, which may still change.")
    ]


class Subtotal(Struct, kw_only=True):
    """What one agent's calls, or one plan, came to. Amounts are above zero in both books."""

    agent: Annotated[str | None, Meta(description="Null for all that have no row of their own.")]
    plan: str | None
    quantity: Annotated[int, Meta(description="The paid steps, or the plan's months.")]
    amount: Money
    refunded: Money
    net: Money


class Statement(StatementSummary, kw_only=True):
    """A month's entries added up by kind, and its paid steps by key, capability and agent."""

    account: str
    currency: str
    late_entries: int
    totals: list[Total]
    usage: dict[Facet, list[Use]]
    subtotals: Annotated[list[Subtotal], Meta(description="By agent and plan.")] = []
    issuer: Annotated[Party | None, _FIXED] = None
    customer: Annotated[Party | None, _FIXED] = None


class Closing(Struct, frozen=True):
    """How many statements a request closed."""

    closed: int


class ReceiptRefund(Struct, frozen=True, kw_only=True):
    """Money given back for one step."""

    id: str
    amount: Money
    reason: str
    refunded_at: datetime


class ReceiptStep(Struct, frozen=True, kw_only=True):
    """What one step used and cost. Its entries add up to minus `net`."""

    id: str
    name: str
    capability: str
    status: StepStatus
    agent: str | None
    version: str | None
    seconds: float
    tool_calls: int
    meters: dict[str, int]
    checked_by: list[CheckedBy] = []
    waived: Annotated[
        Money | None, Meta(description="What a subscription or a free call spared the customer.")
    ]
    free_call: Annotated[
        bool, Meta(description="Whether it was a free call, at the seller's expense.")
    ] = False
    base: Money
    overage: Money
    total: Money
    compensation: Money
    refunds: list[ReceiptRefund]
    net: Money
    entries: list[Entry]


class Receipt(Struct, frozen=True, kw_only=True):
    """What a task has cost, step by step."""

    task_id: str
    status: TaskStatus
    account: str
    currency: str
    created_at: datetime
    finished_at: datetime | None
    steps: list[ReceiptStep]
    total: Money
    compensation: Money
    refunded: Money
    net: Annotated[Money, Meta(description="`total`, less `compensation` and `refunded`.")]


def title_of(kind: str) -> str:
    return _ENTRY_TITLES.get(kind) or kind.replace("_", " ").capitalize()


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
    revenue: Annotated[
        Money, Meta(description="`cut`, less `refunded_cut` and `compensation`, plus forfeits.")
    ]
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
