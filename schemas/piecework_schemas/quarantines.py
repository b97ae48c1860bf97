"""The quarantine of a listing that keeps being wrong, its appeal, and the evidence."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from piecework_schemas.money import Money
from piecework_schemas.names import Label, Prose

#: Only `quarantined` stops tasks. Earnings stay frozen until `released`.
QuarantineStatus = Literal["quarantined", "requalifying", "requalified", "released"]
QuarantineAction = Literal[
    "quarantined", "appealed", "upheld", "requalifying", "requalified", "released"
]
Actor = Literal["marketplace", "operator", "seller"]


class QuarantineEvent(Struct, frozen=True):
    """One entry in a quarantine's history."""

    action: QuarantineAction
    by: Actor
    text: Annotated[str, Meta(description="The reason, or the seller's message.")]
    at: datetime


class Quarantine(Struct, frozen=True, kw_only=True):
    """A listing's quarantine. Only its seller and the operator see it."""

    id: str
    agent: Annotated[str, Meta(description="ACCOUNT/NAME")]
    capabilities: Annotated[
        list[str],
        Meta(description="The account's other listings get no unpinned tasks for these either."),
    ]
    status: QuarantineStatus
    reason: str
    needs_decision: Annotated[bool, Meta(description="Whether it waits for the operator.")]
    frozen: Annotated[Money, Meta(description="The earnings that it keeps out of payouts.")]
    can_appeal: bool
    requalify_from: Annotated[
        datetime | None,
        Meta(description="When its seller may put it on probation again. Null if they may not."),
    ]
    started_at: datetime
    history: list[QuarantineEvent]


class QuarantineDecision(Struct, frozen=True, forbid_unknown_fields=True):
    """The operator's reason for a decision about a quarantine. The seller is told."""

    reason: Label


class Appeal(Struct, frozen=True, forbid_unknown_fields=True):
    """Why a listing should not be in quarantine. The operator reads it."""

    message: Prose
