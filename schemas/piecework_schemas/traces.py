"""What happened under a task, as far as the one who asks may see it."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from piecework_schemas.money import Money
from piecework_schemas.quotes import Verdict
from piecework_schemas.tasks import Outcome


class AttemptSummary(Struct, kw_only=True):
    """One attempt, without its data."""

    id: str
    trace_id: str
    task_id: str
    step_id: str
    capability: str
    agent: str
    version: str
    outcome: Outcome
    #: The whole reason for the outcome, for the attempt's seller and the operator.
    diagnosis: str | None
    seconds: float
    tool_calls: int
    charged: Money
    started_at: datetime


class AttemptRecord(AttemptSummary, kw_only=True):
    """One attempt. Output that was not paid for is shown only to its seller and the operator."""

    #: The attempt whose agent hired this one's task, if one did.
    hired_by: str | None
    input: dict[str, Any]
    output: Any
    #: Whether its input, output and diagnosis are gone, because its task was erased.
    erased: bool = False


class Trace(Struct):
    """The attempts of a task and of the tasks that its agents hired, oldest first."""

    id: str
    attempts: list[AttemptRecord]


class Routing(Struct):
    """Who was considered for one step, and why each won or lost."""

    step: str
    considered: list[Verdict]


class FailedUndo(Struct):
    """A step whose effects should have been reversed, and were not."""

    #: The step's id.
    id: str
    task_id: str
    agent: str
    failed_at: datetime
