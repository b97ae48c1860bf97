"""The task state machine: a task as it is stored, and the legal changes of its status.

`Order` is what was requested, and never changes. `TaskState` is the progress so far. Only the
functions in this module set the status of a task or of a step.
"""

from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec import Struct, field

from piecework.server.telemetry.context import TraceContext
from piecework_adapters.gateways.backend import ResponseRecord
from piecework_metering.rating import NO_USAGE, Usage
from piecework_routing.derivation.experience import DerivationTrace
from piecework_routing.ranking.results import RankingSummary
from piecework_schemas.checks import Check
from piecework_schemas.messages import Exchanged
from piecework_schemas.money import Money
from piecework_schemas.prices import Price
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import (
    FINISHED,
    Attempt,
    Event,
    Problem,
    Question,
    Step,
    StepStatus,
    TaskCharge,
    TaskStatus,
)
from piecework_schemas.workflows import INPUT, Condition

Fields = dict[str, Any]
UNDATED = datetime.min.replace(tzinfo=UTC)
_UNDER_WAY: frozenset[TaskStatus] = frozenset(
    {"planning", "executing", "verifying", "input_required"}
)
_NEXT_FOR_TASK: dict[TaskStatus, frozenset[TaskStatus]] = {
    "pending": _UNDER_WAY | FINISHED,
    **dict.fromkeys(_UNDER_WAY, _UNDER_WAY | FINISHED),
}
_NEXT_FOR_STEP: dict[StepStatus, set[StepStatus]] = {
    "pending": {"executing", "skipped", "cancelled", "failed"},
    "executing": {"verifying", "input_required", "completed", "failed", "cancelled"},
    "verifying": {"executing", "completed", "failed"},
    "input_required": {"executing", "failed", "cancelled"},
    "completed": {"rolled_back"},
}

ACTIVE: frozenset[StepStatus] = frozenset({"executing", "verifying", "input_required"})
OPEN: frozenset[StepStatus] = ACTIVE | {"pending"}
PAID: frozenset[StepStatus] = frozenset({"completed", "rolled_back"})


class Source(NamedTuple):
    """Where a value comes from: a step's output, the task's input, or the current item."""

    step: str
    #: None for the whole item.
    field: str | None

    @classmethod
    def parse(cls, reference: str) -> "Source":
        step, _, field = reference.partition(".")
        return cls(step, field or None)

    def __str__(self) -> str:
        return f"{self.step}.{self.field}" if self.field else self.step


class Claim(Struct, frozen=True):
    """The waived calls that a step's first runs may use, and the price of those runs."""

    waiver_id: str
    calls: int
    price: Price


class PlannedStep(Struct, kw_only=True, omit_defaults=True):
    name: str
    capability: str
    sources: dict[str, Source]
    depends_on: tuple[str, ...] = ()
    #: The steps in `depends_on` that it requires. If one of them is skipped, so is this step.
    needs: tuple[str, ...] = ()
    #: For each fact that it requires, the steps that can cause the fact. One of them must have run.
    causes: tuple[tuple[str, ...], ...] = ()
    for_each: Source | None = None
    #: With `for_each`, the output fields that become empty lists if there are no items.
    gives: tuple[str, ...] = ()
    #: How many runs the hold covers.
    runs: int = 1
    when: Condition | None = None
    checks: dict[str, Check] = {}
    #: The ids of the versions to try, in order. Versions never change, so this fixes their terms.
    candidates: tuple[str, ...] = ()
    #: For one run: the lowest minimum charge and the highest ceiling among the candidates.
    floor: int = 0
    ceiling: int = 0
    ranking: RankingSummary | None = None
    #: By version id, the subscription calls reserved for that candidate.
    claims: dict[str, Claim] = {}
    #: By version id, the price that this task pays a candidate whose price is about to rise.
    held_prices: dict[str, Price] = {}
    #: By version id, the most that a version is paid when it stands in for the accepted one.
    held_ceilings: dict[str, int] = {}
    #: Whether the customer named the version, so that no other may stand in.
    is_version_pinned: bool = False
    #: Its index in the derivation that the task began with.
    place: int | None = None
    #: Why other listings with this capability are not among the candidates.
    left_out: tuple[str, ...] = ()
    #: Listings of further accounts that `ranking` has no room for. They may cross-check the step.
    more_rivals: tuple[str, ...] = ()
    #: Whether two results are paid for. `floor` and `ceiling` then cover any two candidates.
    must_agree: bool = False

    @property
    def least_cost(self) -> int:
        """The least that the step costs if it succeeds."""
        if self.when:
            return 0
        is_counted = self.for_each is None or self.for_each.step == INPUT
        return self.floor * (self.runs if is_counted else 1)


class Parent(Struct, frozen=True):
    """The attempt whose agent hired this task."""

    trace_id: str
    attempt_id: str
    depth: int
    #: The account that ordered the first task of the trace.
    end_customer_id: str = ""


class Order(Struct, frozen=True, kw_only=True, omit_defaults=True):
    #: These four and `created_at` are columns of the task, and are left out of the stored order.
    id: str = ""
    account_id: str = ""
    key_id: str = ""
    trace_id: str = ""
    #: Its `input` is checked, and also holds the values written into the workflow.
    request: TaskRequest
    #: The fields that complete the task, by any route. Empty if the customer chose the steps.
    wanted: tuple[str, ...] = ()
    derivation: DerivationTrace | None = None
    is_quoted: bool = False
    #: Whether its key is a connected app's.
    is_from_app: bool = False
    #: Whether it runs one of the customer's own cases, and so is paid even if it gets that wrong.
    is_case_run: bool = False
    #: Whether it retries a batch's failed row. A second failure on one input is not held against
    #: the agent, or retrying many would trip its circuit breaker.
    is_repeat: bool = False
    #: The listings whose free calls it may use. Its results earn them no reputation.
    free_listing_ids: tuple[str, ...] = ()
    #: Set for a probe, which is unpaid: the account whose files its input may name.
    probe_for: str | None = None
    #: Whether `max_price` is the account's or a hirer's. It agrees to no price.
    has_implied_cap: bool = False
    parent: Parent | None = None
    #: How many marketplaces the request had passed through before this one.
    hops: int = 0
    #: Set for a stored response of OpenAI's Responses API.
    response: ResponseRecord | None = None
    #: Its OpenTelemetry trace context, if tracing is on.
    trace_context: TraceContext | None = field(default=None, name="lineage")
    created_at: datetime = UNDATED

    @property
    def app_id(self) -> str:
        return self.key_id if self.is_from_app else ""

    @property
    def metadata(self) -> dict[str, str]:
        return self.request.metadata


class Streamed(Struct, frozen=True):
    """How a step's verified result stands to the text that its attempt streamed."""

    attempt_id: str
    field: str
    #: The offset in the stream at which the result's text begins. None if the agent replaced it.
    start: int | None
    length: int

    def continues(self, end_of_attempt_id: str) -> bool:
        return self.start is not None and self.attempt_id.endswith(end_of_attempt_id)


class Sending(Struct, omit_defaults=True):
    """The attempt that is with its agent. It is all that the task's next owner knows of it."""

    #: Its id comes last, after those of the attempts that restarts interrupted.
    attempt_ids: tuple[str, ...]
    #: When the run began, and when the step was first sent if restarts came in between.
    at: datetime
    first_at: datetime
    instance_id: str | None = None
    #: How long the step is known to have run.
    worked_ms: int = 0
    #: Whether that was measured up to the answer, or to the end of the process that sent it.
    is_timed: bool = False
    hires: int = 0
    #: Set once the agent has answered 202: the deadline for posting its result.
    result_due: datetime | None = None
    #: Whether an attempt before it may have caused the effects.
    is_repeat: bool = False


class StepState(Struct, kw_only=True, omit_defaults=True):
    plan: PlannedStep
    #: The step as the customer sees it, without the output, which is stored with its attempt.
    shown: Step
    #: For one run of a `for_each`, the index of its item.
    item: int | None = None
    #: The index of the current candidate in `plan.candidates`.
    turn: int = 0
    #: The part of the hold that its current attempt may spend.
    share: int = 0
    #: Where two results must agree, the part that is kept for the second.
    second_share: int = 0
    #: Whether it is such a second result, which is not part of the task's output.
    is_second: bool = False
    #: Whether the current candidate may have caused the capability's effects.
    exposed: bool = False
    #: The instance that may still be causing the effects. Only that instance may get a retry.
    instance_id: str | None = None
    sending: Sending | None = None
    undo_failed: bool = False
    #: Whether the current candidate has failed, and only its undo is left to run.
    is_undoing: bool = False
    #: What the current candidate used before it asked its questions.
    used: Usage = NO_USAGE
    #: The basis of compensation: the base fee of the first candidate that was at fault. It is zero
    #: if the customer may have caused the failure.
    fault_base: int | None = None
    #: By version id, each attempt that a checker refused, until a later result passes.
    refused: dict[str, str] = {}
    question: Question | None = None
    #: The opaque token that came with the question. Only the agent that asked gets it back.
    continuation: str | None = None
    #: The questions that the customer has answered, with the replies.
    replies: tuple[Exchanged, ...] = ()
    streamed: Streamed | None = None

    @property
    def awaits_post(self) -> bool:
        """Whether its agent has answered 202, and is to post the result."""
        return self.sending is not None and self.sending.result_due is not None

    @property
    def is_group(self) -> bool:
        """Whether it is the parent of the runs of a `for_each`.

        A group is never sent to an agent.
        """
        return self.plan.for_each is not None and self.item is None


class TaskState(Struct, kw_only=True, omit_defaults=True):
    status: TaskStatus
    #: The amount of the hold.
    ceiling: Money
    steps: list[StepState]
    events: list[Event]
    error: Problem | None = None
    replans: int = 0
    is_rolling_back: bool = False
    #: Set by refunds, which come only once the task has finished.
    refunded: int = 0
    finished_at: datetime | None = None
    erased_at: datetime | None = None

    @property
    def spent(self) -> int:
        return sum([step.shown.charge.total for step in self.steps])

    def charge(self) -> TaskCharge:
        compensation = sum([step.shown.compensation or 0 for step in self.steps])
        refunded = Money(self.refunded) if self.refunded else None
        return TaskCharge(Money(self.spent), Money(compensation), refunded)


class IllegalTransition(RuntimeError):
    pass


def move_task(state: TaskState, status: TaskStatus, now: datetime) -> None:
    if status == state.status:
        return
    if status not in _NEXT_FOR_TASK.get(state.status, ()):
        raise IllegalTransition(f"a task cannot go from {state.status} to {status}")
    state.status = status
    if status in FINISHED:
        state.finished_at = now
    state.events.append(Event(len(state.events) + 1, "task", now, status))


def move_step(state: TaskState, step: StepState, status: StepStatus, now: datetime) -> None:
    shown = step.shown
    if status == shown.status:
        return
    if status not in _NEXT_FOR_STEP.get(shown.status, ()):
        raise IllegalTransition(f"a step cannot go from {shown.status} to {status}")
    shown.status = status
    if implied := _implied_by_steps(state):
        move_task(state, implied, now)
    state.events.append(Event(len(state.events) + 1, "step", now, status, shown.name, shown.agent))


def add_attempt(state: TaskState, step: StepState, attempt: Attempt, now: datetime) -> None:
    step.shown.attempts.append(attempt)
    number = len(state.events) + 1
    state.events.append(
        Event(number, "attempt", now, attempt.outcome, step.shown.name, attempt.agent)
    )


def _implied_by_steps(state: TaskState) -> TaskStatus | None:
    statuses = {step.shown.status for step in state.steps if not step.is_group}
    if "input_required" in statuses:
        return "input_required"
    if "executing" in statuses:
        return "executing"
    if "verifying" in statuses:
        return "verifying"
    return "executing" if state.status == "input_required" else None
