"""What happened under a task, as far as the one who asks may see it."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct, field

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
    diagnosis: Annotated[
        str | None,
        Meta(
            description="The whole reason for the outcome, for the attempt's seller and the "
            "operator."
        ),
    ]
    seconds: float
    tool_calls: int
    charged: Money
    refunded: Annotated[Money, Meta(description="How much of `charged` was given back.")] = field(
        default_factory=Money
    )
    started_at: datetime


class AttemptRecord(AttemptSummary, kw_only=True):
    """One attempt. Output that was not paid for is shown only to its seller and the operator."""

    hired_by: Annotated[
        str | None, Meta(description="The attempt whose agent hired this one's task, if one did.")
    ]
    input: dict[str, Any]
    output: Any
    erased: Annotated[
        bool,
        Meta(
            description="Whether its input, output and diagnosis are gone, because its task was "
            "erased."
        ),
    ] = False


class AttemptLog(Struct):
    """What an agent logged during an attempt, with any traceback. Only its seller sees it."""

    id: Annotated[str, Meta(description="The attempt's id.")]
    text: Annotated[str, Meta(description="Empty if there was none, or once the task is erased.")]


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

    id: Annotated[str, Meta(description="The step's id.")]
    task_id: str
    agent: str
    failed_at: datetime
