"""A task as it is stored: what was ordered, which never changes, and how far it has come.

MERGED:
The legal changes of a task's and a step's status. Nothing else sets either.
"""

from datetime import datetime
from typing import Any, NamedTuple

from msgspec import Struct

from piecework.server.telemetry.context import TraceContext
from piecework_metering.rating import Usage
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
    """A subscription's calls that a step's first runs may use, and what those then cost."""

    waiver_id: str
    calls: int
    price: Price


class PlannedStep(Struct, kw_only=True, omit_defaults=True):
    name: str
    capability: str
    sources: dict[str, Source]
    depends_on: tuple[str, ...] = ()
    #: Those of `depends_on` that it cannot do without, should their conditions not hold.
    needs: tuple[str, ...] = ()
    #: For each fact that it requires, the steps of which one must have caused it.
    causes: tuple[tuple[str, ...], ...] = ()
    for_each: Source | None = None
    #: With `for_each`, the fields that are empty lists if there are no items.
    gives: tuple[str, ...] = ()
    #: How many runs the hold covers.
    runs: int = 1
    when: Condition | None = None
    checks: dict[str, Check] = {}
    #: The ids of the versions to try, in order. Versions never change, so this fixes their terms.
    candidates: tuple[str, ...] = ()
    #: The lowest least charge and the highest ceiling among the candidates, for one run.
    floor: int = 0
    ceiling: int = 0
    ranking: RankingSummary | None = None
    #: By the id of a candidate that the customer subscribes to.
    claims: dict[str, Claim] = {}
    #: By the id of a candidate whose price is about to rise, the price that this task pays.
    held_prices: dict[str, Price] = {}
    #: Its index in the derivation that the task began with.
    place: int | None = None
    #: Why rivals that could have stood in are not among the candidates.
    left_out: tuple[str, ...] = ()

    @property
    def least_cost(self) -> int:
        """What it costs at the least, if all goes well."""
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
    id: str
    account_id: str
    key_id: str = ""
    trace_id: str
    #: Its `input` is checked, and also holds the values written into the workflow.
    request: TaskRequest
    #: The fields that would complete it by any route. Empty where the customer chose the steps.
    wanted: tuple[str, ...] = ()
    derivation: DerivationTrace | None = None
    is_quoted: bool = False
    parent: Parent | None = None
    #: How many marketplaces the request had passed through before this one.
    hops: int = 0
    #: Its place in an OpenTelemetry trace, if those are switched on.
    lineage: TraceContext | None = None
    created_at: datetime


class StepState(Struct, kw_only=True, omit_defaults=True):
    plan: PlannedStep
    #: What the customer sees, less the output, which is stored with its attempt.
    shown: Step
    #: Which item of its group's list this is for.
    item: int | None = None
    #: Which candidate has its turn.
    turn: int = 0
    #: The part of the hold that its current attempt may spend.
    share: int = 0
    #: Whether the current candidate may have caused the capability's effects.
    exposed: bool = False
    #: The instance that may be causing them still, and so the only one that may be asked again.
    instance_id: str | None = None
    undo_failed: bool = False
    #: Whether that candidate's turn is over, and all that is left of it is its undo.
    is_undoing: bool = False
    #: What the current candidate used before it asked its questions.
    used: Usage = Usage()
    #: The base fee of the first candidate that was at fault, while nothing else is to blame.
    fault_base: int | None = None
    question: Question | None = None
    #: What came with that question, for its agent alone.
    continuation: str | None = None
    #: Every question put to the customer that has had its reply.
    replies: tuple[Exchanged, ...] = ()

    @property
    def is_group(self) -> bool:
        """Whether it stands for the runs of a `for_each`, and is never sent itself."""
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
        return sum(step.shown.charge.total for step in self.steps)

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
