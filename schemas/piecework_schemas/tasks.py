"""A task as its customer sees it: its status, output, receipt, events and rating."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from piecework_schemas import limits
from piecework_schemas.labels import Metadata
from piecework_schemas.money import Money
from piecework_schemas.names import CapabilityId, Id, Label, ListingName
from piecework_schemas.prices import FREE, Charge

TaskStatus = Literal[
    "pending",
    "planning",
    "executing",
    "verifying",
    "input_required",
    "completed",
    "partial",
    "failed",
    "cancelled",
]
StepStatus = Literal[
    "pending",
    "executing",
    "verifying",
    "input_required",
    "completed",
    "failed",
    "cancelled",
    "skipped",
    "rolled_back",
]
Outcome = Literal[
    "verified",  # the result passed, and was paid for
    "unpaid",  # the result passed the rules and was used for a cross-check, but was not delivered
    "rejected",  # the result broke a rule, lost a cross-check, or was scored too low by the judge
    "check_failed",  # it failed a checker, or a customer's check that the listing accepts
    "unjudged",  # the judge was away, and the operator has such results withheld
    "unchecked",  # no checker gave a verdict, so the result was withheld
    "error",  # the agent reported an error, or its answer could not be read
    "invalid_input",  # the agent blamed the input
    "needs_human",  # the agent handed over to its seller
    "input_required",  # the agent asked the customer a question
    "timeout",
    "capped",  # it ran out of the time that the customer's cap or deadline left it
    "lost",  # the instance went silent, or the connection broke
    "unavailable",  # the agent could not be reached or stayed busy, so it never got the step
    "interrupted",  # the marketplace itself stopped
    "cancelled",
    "undone",  # the step's effects were reversed
    "undo_failed",
]
CheckedBy = Literal["rules", "agreement", "answer_key", "checker", "judge"]

FINISHED: frozenset[TaskStatus] = frozenset({"completed", "partial", "failed", "cancelled"})


class Problem(Struct, frozen=True):
    """Why a task or a step has no result."""

    code: str
    detail: str


class Attempt(Struct, frozen=True):
    """One try by one agent."""

    id: str
    agent: str
    outcome: Outcome
    seconds: float
    detail: str | None = None


class Question(Struct, frozen=True):
    """What a step waits to hear from the customer."""

    step: str
    text: str
    fields: Annotated[
        tuple[str, ...], Meta(description="The dictionary fields that it asks for, if any.")
    ]
    expires_at: datetime
    id: Annotated[
        str | None,
        Meta(
            description="A reply that names it can never be taken for the reply to a later "
            "question."
        ),
    ] = None


class Tokens(Struct, frozen=True):
    """The tokens that an agent's model used, by the agent's report and whether billed or not."""

    input: int
    output: int
    total: Annotated[int, Meta(description="More than the two, if the agent did not split it.")]


class Step(Struct, kw_only=True):
    """One capability's part in a task."""

    id: str
    name: Annotated[
        str, Meta(description="Its id in the workflow, with `[N]` after it for one item of a list.")
    ]
    capability: str
    status: StepStatus = "pending"
    depends_on: tuple[str, ...] = ()
    agent: Annotated[str | None, Meta(description="ACCOUNT/NAME")] = None
    version: str | None = None
    seconds: Annotated[float, Meta(description="By the marketplace's clock.")] = 0.0
    tool_calls: Annotated[int, Meta(description="As the agent reported them, up to its cap.")] = 0
    meters: Annotated[
        dict[str, int], Meta(description="The units that were billed on each meter of the price.")
    ] = {}
    tokens: Tokens | None = None
    charge: Charge = field(default_factory=lambda: FREE)
    waived: Annotated[
        Money | None, Meta(description="What a subscription or a free call spared the customer.")
    ] = None
    free_call: Annotated[
        bool, Meta(description="Whether it was a free call, at the seller's expense.")
    ] = False
    compensation: Annotated[
        Money | None, Meta(description="What the customer was credited because it failed.")
    ] = None
    attempts: list[Attempt] = []
    checked_by: Annotated[
        list[CheckedBy], Meta(description="What its result had passed when it was delivered.")
    ] = []
    flags: Annotated[
        list[str],
        Meta(
            description="The customer's checks that a delivered result failed, and other things "
            "worth a look."
        ),
    ] = []
    score: Annotated[
        int | None, Meta(description="The judge's score from 1 to 10, where the step was judged.")
    ] = None
    error: Problem | None = None
    output: Annotated[
        dict[str, Any] | None,
        Meta(
            description="Set where the task has several steps; the task's `output` has the fields "
            "of them all."
        ),
    ] = None


class TaskCharge(Struct, frozen=True, omit_defaults=True):
    """What a task has cost so far."""

    total: Money = field(default_factory=Money)
    compensation: Money = field(default_factory=Money)
    refunded: Annotated[
        Money | None, Meta(description="How much of `total` has been given back since, if any has.")
    ] = None


class Task(Struct, kw_only=True):
    """A task's state, output and receipt."""

    id: str
    status: TaskStatus
    output: Annotated[
        dict[str, Any], Meta(description="The fields of every step that was verified and paid for.")
    ]
    error: Problem | None
    charge: TaskCharge
    ceiling: Annotated[
        Money, Meta(description="The most that it can cost, which is held until it finishes.")
    ]
    steps: list[Step]
    questions: Annotated[
        list[Question],
        Meta(description="What awaits a reply, while the status is `input_required`."),
    ] = []
    trace_id: Annotated[
        str, Meta(description="Shared with the tasks of any agents that its agents hire.")
    ]
    metadata: Annotated[dict[str, str], Meta(description="The labels that it was given.")] = {}
    created_at: datetime
    finished_at: datetime | None
    erased_at: Annotated[
        datetime | None,
        Meta(
            description="Since then it has no input, output or messages: only its status, its "
            "steps and its receipt."
        ),
    ] = None


def is_finished_or_asking(task: Task) -> bool:
    return task.status in FINISHED or task.status == "input_required"


class TaskSummary(Struct):
    """A task in a list."""

    id: str
    status: TaskStatus
    capabilities: list[str]
    charge: TaskCharge
    created_at: datetime
    finished_at: datetime | None
    agents: list[str] = []
    metadata: dict[str, str] = {}
    turn: Annotated[int | None, Meta(description="Its place in its conversation, from 1.")] = None


class TaskFilter(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """Which tasks to list. A task must match every part."""

    q: Annotated[str, Meta(max_length=limits.SEARCH_CHARS)] = ""
    metadata: Metadata = {}
    status: tuple[TaskStatus, ...] = ()
    capability: CapabilityId | None = None
    agent: ListingName | None = None
    key: Id | None = None
    conversation: Label | None = None
    since: Label | None = field(default=None, name="from")
    until: Label | None = field(default=None, name="to")


class Event(Struct, frozen=True, omit_defaults=True):
    """A change of a task's or a step's status, the end of an attempt, or live news of a step.

    A `reset` says that the step's text so far will not be its result, and is to be discarded.
    """

    #: Where to resume. It counts from 1 within the task, and is a text while a step is streaming.
    id: int | str
    type: Literal["task", "step", "attempt", "progress", "delta", "reset"]
    at: datetime
    #: The task's or the step's new status, or the attempt's outcome.
    status: str
    step: str | None = None
    agent: str | None = None
    #: Of a `progress` event, the seller's words.
    message: str | None = None
    #: Of a `delta` event, the output that is being written, and its next piece.
    field: str | None = None
    text: str | None = None


class RatingRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """From 1, the worst, to 5."""

    stars: Annotated[int, Meta(ge=1, le=5)]


class TaskRating(Struct, frozen=True):
    """A task's one rating."""

    task_id: str
    stars: int
    agents: Annotated[list[str], Meta(description="The listings whose records it reached.")]
    rated_at: datetime
