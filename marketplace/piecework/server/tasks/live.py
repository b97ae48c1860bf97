"""A running task, in the memory of the process that owns it."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from piecework.server.catalog.versions import Version
from piecework.server.clock import Clock
from piecework.server.tasks import packing, state
from piecework.server.tasks.cancel_scope import CancelScope
from piecework.server.tasks.shared_values import SharedValues
from piecework.server.tasks.state import Fields, Order, PlannedStep, StepState, TaskState
from piecework.server.tasks.views import paid_for, task_view
from piecework_metering.ledger import Posting
from piecework_schemas import wire
from piecework_schemas.checks import Check
from piecework_schemas.tasks import Attempt, Outcome, Problem, Step, StepStatus, Task, TaskStatus


class AttemptRow(Struct, frozen=True, kw_only=True):
    """A row of `attempts`, without its input and output."""

    task_id: str
    id: str
    step_id: str
    seller_id: str
    version_id: str
    capability_id: str
    outcome: Outcome
    elapsed_ms: int
    tool_calls: int
    charged: int
    diagnosis: str | None
    started_at: datetime
    input_origins: str | None = None
    log: str | None = None


class PendingWrites(Struct):
    """What the next commit must store together with the task's state."""

    since: float
    attempts: list[tuple[AttemptRow, bytes, bytes | None]] = []
    postings: list[Posting] = []
    #: SQL statements with their arguments. Each must be idempotent.
    extra_statements: list[tuple[str, tuple[object, ...]]] = []
    on_commit: list[Callable[[], None]] = []
    #: Whether one of those statements queues a probe.
    has_probes: bool = False


class OneShotEvent:
    """An event that is set once and has one waiter. It is a tenth the size of `asyncio.Event`."""

    __slots__ = ("_is_set", "_waiter")

    def __init__(self) -> None:
        self._is_set = False
        self._waiter: asyncio.Future[None] | None = None

    def set(self) -> None:
        self._is_set = True
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self) -> None:
        if not self._is_set:
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter


class LiveTask:
    """It may be saved at any `await`, so code that changes it must leave it consistent first."""

    def __init__(
        self,
        order: Order,
        state: TaskState,
        versions: dict[str, Version],
        clock: Clock,
        revision: int = 0,
    ) -> None:
        self.id = order.id
        self.order = order
        self.state = state
        self.versions = versions
        self.input_size = input_size_of(order.request.input)
        #: The verified results, by step id.
        self.outputs: dict[str, Fields] = {}
        self.shared = SharedValues()
        self.revision = revision
        #: The last committed state, kept for the request that opened the task. Empty after
        #: adoption.
        self.saved_state = b""
        self.pending_writes: PendingWrites | None = None
        #: Set permanently when a save fails. The task is then adopted from its stored state.
        self.is_stale = False
        #: The stored size of its attempts' inputs and answers.
        self.data_bytes = 0
        self.saving = asyncio.Lock()
        self.stop = CancelScope()
        #: Whether it was cancelled after a gateway's client had given up on it.
        self.is_abandoned = False
        #: Whether its pieces go out in a protocol that cannot take one back. The first piece then
        #: ends the request's wait, and a step that has shown one is not tried again.
        self.is_relayed = False
        #: Set when the task finishes, asks a question, or stops running in this process.
        self.at_rest = OneShotEvent()
        self._wakeup: asyncio.Event | None = None
        #: The finished task. It is set only after the last commit.
        self.final: Task | None = None
        self._clock = clock

    @cached_property
    def checking(self) -> asyncio.Lock:
        """Held while a shared value is validated, so that other steps reuse the outcome."""
        return asyncio.Lock()

    def changes(self) -> PendingWrites:
        """Mark the task as changed, and return the writes that its next commit will include."""
        if self.pending_writes is None:
            self.pending_writes = PendingWrites(self._clock.monotonic())
        return self.pending_writes

    def view(self) -> Task:
        return task_view(self.order, self.state, self.outputs)

    def saved_view(self) -> Task:
        """The task as of its last commit, so it shows no result that has not been paid for."""
        state = packing.unpack(self.saved_state)
        return task_view(self.order, state, paid_for(state, self.outputs))

    def cancel(self, *, is_abandoned: bool) -> None:
        self.is_abandoned = is_abandoned
        self.stop.request("cancelled")

    def will_roll_back(self) -> bool:
        """Whether a step has failed for good, so that the whole task will be rolled back."""
        rolls_back = self.order.request.on_failure == "rollback" and not self.order.wanted
        return rolls_back and any(step.shown.status == "failed" for step in self.state.steps)

    def add_step(self, plan: PlannedStep, item: int | None = None) -> StepState:
        shown = Step(
            id=f"step{self.id.removeprefix('task')}_{len(self.state.steps) + 1}",
            name=plan.name if item is None else f"{plan.name}[{item}]",
            capability=plan.capability,
            depends_on=plan.depends_on,
        )
        if item is not None:
            # These can be large, and the group already holds them.
            plan = replace(plan, ranking=None, when=None, checks={})
        self.state.steps.append(StepState(plan=plan, shown=shown, item=item))
        self.changes()
        return self.state.steps[-1]

    def step_named(self, name: str) -> StepState:
        return next(step for step in self.state.steps if step.shown.name == name)

    def plan_of(self, step: StepState) -> PlannedStep:
        """The whole plan. For one run of a `for_each`, that is its group's."""
        return (step if step.item is None else self.step_named(step.plan.name)).plan

    def checks_of(self, step: StepState) -> dict[str, Check]:
        return self.plan_of(step).checks

    def steps_by_end(self) -> list[StepState]:
        """The steps in the order in which their status last changed."""
        events = enumerate(self.state.events, 1)
        last = {event.step: number for number, event in events if event.type == "step"}
        return sorted(self.state.steps, key=lambda step: last.get(step.shown.name, 0))

    def wakeup(self) -> asyncio.Event:
        """An event that the next `notify` sets."""
        self._wakeup = self._wakeup or asyncio.Event()
        return self._wakeup

    def notify(self) -> None:
        """Wake the steps that are waiting for a reply or for a share of the hold."""
        if self._wakeup:
            self._wakeup.set()
            self._wakeup = None

    def move(self, status: TaskStatus) -> None:
        state.move_task(self.state, status, self._clock.now())
        self.changes()

    def move_step(self, step: StepState, status: StepStatus, error: Problem | None = None) -> None:
        step.shown.error = error
        state.move_step(self.state, step, status, self._clock.now())
        self.changes()

    def add_attempt(self, step: StepState, attempt: Attempt) -> None:
        state.add_attempt(self.state, step, attempt, self._clock.now())
        self.changes()

    def seconds_left(self) -> float | None:
        """The time until the customer's deadline, if there is one."""
        if (allowed := self.order.request.deadline_seconds) is None:
            return None
        return allowed - (self._clock.now() - self.order.created_at).total_seconds()


def input_size_of(input: Mapping[str, object]) -> int:
    """Roughly its bytes. Texts are not encoded, so that this costs an ordinary order nothing."""
    return sum([len(v if isinstance(v, str) else wire.encode(v)) for v in input.values()])
