"""Giving back what a task cost, and a customer's case for that."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from piecework_schemas.money import Money, require_positive
from piecework_schemas.names import Label, Prose

ContestStatus = Literal["open", "upheld", "rejected"]


class RefundRequest(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A refund of a finished task. Without `amount`, of all that is left."""

    reason: Label
    amount: Money | None = None
    step: Annotated[
        Label | None,
        Meta(
            description="The name or the id of the one step to refund. Otherwise all share it, by "
            "what they cost."
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.amount is not None:
            require_positive("amount", self.amount)


class RefundedStep(Struct, frozen=True):
    """One step's part of a refund, and who bore it."""

    step_id: str
    amount: Money
    platform: Money
    seller: Money


class Refund(Struct, frozen=True):
    """Money that went back to a task's customer."""

    id: str
    task_id: str
    amount: Money
    reason: str
    steps: list[RefundedStep]
    refunded_at: datetime


class BulkRefundRequest(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Refunds all that a listing has charged since a time. A dry run only adds it up."""

    since: Annotated[datetime, Meta(tz=True)]
    reason: Annotated[Label, Meta(description="Each customer is told this.")]
    until: Annotated[
        Annotated[datetime, Meta(tz=True)] | None,
        Meta(description="Now, by default. Give a dry run's, to refund no more than it showed."),
    ] = None
    dry_run: bool = False


class RefundTotals(Struct, frozen=True, kw_only=True):
    """What a bulk refund found that was not refunded yet."""

    amount: Money
    charges: int
    subscription_months: int
    customers: int


class BulkRefund(Struct, frozen=True, kw_only=True):
    """A refund of all of a listing's customers."""

    id: Annotated[str | None, Meta(description="Null in a dry run.")]
    agent: str
    status: Literal["dry_run", "running", "done"]
    since: datetime
    until: datetime
    reason: str
    planned: RefundTotals
    refunded: Annotated[Money, Meta(description="What it has given back so far.")]


class ContestRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """Why a task should not have been charged. The operator reads it."""

    reason: Prose


class Contest(Struct, frozen=True, kw_only=True):
    """A customer's case for a refund, and what the operator made of it."""

    id: str
    task_id: str
    account: str
    reason: str
    charged: Annotated[
        Money, Meta(description="What the task had cost, less refunds, when it was contested.")
    ]
    status: ContestStatus
    opened_at: datetime
    decision: Annotated[str | None, Meta(description="The operator's reason.")]
    refunded: Money | None
    decided_at: datetime | None


class Rejection(Struct, frozen=True, forbid_unknown_fields=True):
    """Why a contest is rejected. The customer is told."""

    reason: Label
