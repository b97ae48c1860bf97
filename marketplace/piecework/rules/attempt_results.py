"""The result of an attempt: its outcome, whether it can be retried, and who is blamed."""

from typing import Any, Literal

from msgspec import Struct

from piecework.rules.verifier import Rejected
from piecework_schemas import limits
from piecework_schemas.messages import (
    BUSY,
    INVALID_INPUT,
    NEEDS_HUMAN,
    Failure,
    Inquiry,
    Success,
    Usage,
)
from piecework_schemas.tasks import CheckedBy, Outcome

#: Whether an attempt counts against its agent. A refusal counts only if another agent then
#: succeeds.
Blame = Literal["no", "yes", "if_a_rival_succeeds"]
JUDGE_UNAVAILABLE = "judge_unavailable"
STORAGE_FAILED = "storage_failed"
#: The same for a cross-check as for a stored case, so that a seller cannot tell which it was.
FOUND_WRONG = "A check of its accuracy found its answer wrong."
_CODES: dict[Outcome, str] = {
    "rejected": "verification_failed",
    "unpaid": "no_agreement",
    "check_failed": "check_failed",
    "invalid_input": "invalid_input",
    "needs_human": "needs_human",
    "timeout": "timeout",
    "capped": "timeout",
    "unjudged": JUDGE_UNAVAILABLE,
    "unchecked": "checker_unavailable",
    "unavailable": "no_agent_available",
}


class AttemptResult(Struct, kw_only=True):
    outcome: Outcome
    #: For the customer.
    detail: str | None = None
    #: For the seller. It may say more than the customer is allowed to see.
    diagnosis: str | None = None
    blame: Blame = "no"
    retryable: bool = False
    #: Whether it is certain that the attempt caused none of the capability's effects.
    nothing_done: bool = False
    output: dict[str, Any] | None = None
    #: The verified answer, with what the agent asks to have remembered.
    success: Success | None = None
    #: Output that passed the rules but was then refused.
    withheld: dict[str, Any] | None = None
    inquiry: Inquiry | None = None
    #: What the agent says that it used.
    reported: Usage | None = None
    flags: list[str] = []
    #: What the output has passed, besides the rules.
    checked_by: list[CheckedBy] = []
    score: int | None = None
    #: Storage has failed, so no other candidate is tried.
    is_unstorable: bool = False


def code_of(outcome: Outcome) -> str:
    """The error code of a step whose last attempt had this outcome."""
    return _CODES.get(outcome, "agent_failed")


def of_failure(failure: Failure) -> AttemptResult:
    detail = printable(f"{failure.code[: limits.NAME_CHARS]}: {failure.message}".rstrip(": "))
    if failure.code == INVALID_INPUT:
        return AttemptResult(
            outcome="invalid_input", detail=detail, blame="if_a_rival_succeeds", nothing_done=True
        )
    if failure.code == NEEDS_HUMAN:
        return AttemptResult(
            outcome="needs_human",
            detail=detail,
            blame="if_a_rival_succeeds",
            nothing_done=failure.nothing_done,
        )
    busy = failure.code == BUSY
    return AttemptResult(
        outcome="error",
        detail=detail,
        blame="yes",
        retryable=failure.retryable or busy,
        nothing_done=failure.nothing_done or busy,
    )


def of_rejection(fault: Rejected) -> AttemptResult:
    return AttemptResult(
        outcome="rejected", detail=fault.reason, diagnosis=fault.diagnosis, blame="yes"
    )


def printable(text: str, most: int = limits.MESSAGE_CHARS) -> str:
    """An agent's text, truncated and without unprintable characters."""
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text[:most])
