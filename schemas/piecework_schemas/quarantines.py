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

_DOUBTS = {
    "doubtful": "differed from its rivals, which does not count as wrong yet",
    "unresolved": "differed from a rival, and nothing showed which was right",
}
_SOURCES = {
    "agreement": "was found wrong beside its rivals' answers",
    "answer_key": "failed an answer key",
    "checker": "failed its checker",
    "judge": "was rejected by the judge",
    "dispute": "was contested, and the operator upheld that",
}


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
    wrong_since: Annotated[
        datetime | None, Meta(description="When the checks began to go against it, if they did.")
    ]
    history: list[QuarantineEvent]


class Review(Struct, frozen=True, kw_only=True):
    """A listing in the operator's queue."""

    agent: str
    disputed: Annotated[
        list[str], Meta(description="The capabilities whose checks cannot tell who is right.")
    ]
    quarantine: Quarantine | None

    @property
    def needs_decision(self) -> bool:
        """Whether it waits for the operator."""
        return bool(self.disputed) or not self.quarantine or self.quarantine.needs_decision


class ComparedAnswer(Struct, frozen=True, kw_only=True):
    """One seller's answer. Each value is the start of its text or its JSON."""

    agent: str
    version: str
    trace_id: str
    attempt_id: str
    output: dict[str, str]


class Evidence(Struct, kw_only=True):
    """A finding against a listing. Only the operator sees `input`, `expected` and the rivals."""

    capability: str
    source: Annotated[
        str, Meta(description="`agreement`, `answer_key`, `checker`, `judge` or `dispute`.")
    ]
    verdict: Annotated[str, Meta(description="`wrong`, `doubtful` or `unresolved`.")]
    found_at: datetime
    input: dict[str, str] | None = None
    expected: Annotated[
        dict[str, str] | None, Meta(description="The answer key's output, if it has one.")
    ] = None
    answers: Annotated[
        list[ComparedAnswer],
        Meta(description="The listing's own are first. None is left once the task is erased."),
    ] = []
    differing_fields: list[str] = []

    @property
    def summary(self) -> str:
        return _DOUBTS.get(self.verdict) or _SOURCES.get(self.source, "was found wrong")


class QuarantineDecision(Struct, frozen=True, forbid_unknown_fields=True):
    """The operator's reason for a decision about a quarantine. The seller is told."""

    reason: Label


class Appeal(Struct, frozen=True, forbid_unknown_fields=True):
    """Why a listing should not be in quarantine. The operator reads it."""

    message: Prose
