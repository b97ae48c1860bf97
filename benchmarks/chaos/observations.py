"""What the customers asked for, and what they were told. Amounts are in micro-units."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from piecework_schemas.tasks import Task


class SeenStep(NamedTuple):
    id: str
    name: str
    status: str
    charge: int
    output: dict[str, Any] | None
    version: str | None
    is_free: bool
    is_agreed: bool


class Sighting(NamedTuple):
    """A task, as one answer showed it."""

    task_id: str
    status: str
    is_final: bool
    error: str | None
    charge: int
    compensation: int
    output: dict[str, Any]
    steps: tuple[SeenStep, ...]


@dataclass(slots=True)
class Order:
    """One request. Its text is its own, and is also its idempotency key."""

    kind: str
    account: str
    text: str
    #: Whether it was placed while servers were only restarted in order.
    is_calm: bool
    sightings: list[Sighting] = field(default_factory=list)
    #: The code of each error that the SDK raised.
    errors: list[str] = field(default_factory=list)
    #: What its stream had shown in the end, since the last reset.
    streamed: str | None = None
    label: str | None = None

    @property
    def receipt(self) -> Sighting | None:
        return next((each for each in self.sightings if each.is_final), None)

    def see(self, task: Task) -> Task:
        if (sighting := _sighting(task)) not in self.sightings:
            self.sightings.append(sighting)
        return task


@dataclass
class Batch:
    """The text of each of its rows begins with its name."""

    name: str
    cap: int
    id: str = ""
    #: Its last status, or the code of the reason why it paused.
    end: str = ""
    spent: int = 0
    #: By the text of each completed row.
    results: dict[str, dict[str, Any]] = field(default_factory=dict)


class ScheduledRun(NamedTuple):
    due_at: datetime
    status: str
    task_id: str | None

    @property
    def is_open(self) -> bool:
        return self.status in ("starting", "running")


class Payment(NamedTuple):
    topup_id: str
    account: str
    amount: int


class Subscription(NamedTuple):
    id: str
    account: str
    #: From when the marketplace should renew it.
    due_at: datetime
    can_pay: bool


class Resumption(NamedTuple):
    """How long after an event one server took an order again."""

    event: str
    server: str
    seconds: float


@dataclass
class Observations:
    #: By name.
    account_ids: dict[str, str] = field(default_factory=dict)
    credits: dict[str, int] = field(default_factory=dict)
    orders: list[Order] = field(default_factory=list)
    payments: list[Payment] = field(default_factory=list)
    subscriptions: list[Subscription] = field(default_factory=list)
    batches: list[Batch] = field(default_factory=list)
    #: By the schedule's id.
    schedules: dict[str, list[ScheduledRun]] = field(default_factory=dict)
    resumptions: list[Resumption] = field(default_factory=list)
    #: The answers with a status of 500 or more, by status and `detail`.
    failures: Counter[tuple[int, str]] = field(default_factory=Counter)
    resets: int = 0
    #: The version of each release or rollback that was acknowledged.
    releases: list[str] = field(default_factory=list)
    #: The releaser's version that each server showed in the end.
    shown_versions: dict[str, str] = field(default_factory=dict)
    #: When the first order was placed, and when the last had ended.
    began_at: datetime | None = None
    ended_at: datetime | None = None

    def due_minutes(self) -> set[datetime]:
        """Those that began during the load, apart from its last moments."""
        if not (self.began_at and self.ended_at):
            return set()
        start, minute = self.began_at.replace(second=0, microsecond=0), timedelta(minutes=1)
        count = (self.ended_at - minute / 2 - start) // minute
        return {start + number * minute for number in range(1, count + 1)}

    def due_subscriptions(self) -> list[Subscription]:
        return [
            each for each in self.subscriptions if self.ended_at and each.due_at < self.ended_at
        ]


def _sighting(task: Task) -> Sighting:
    only_output = task.output or None if len(task.steps) == 1 else None
    return Sighting(
        task.id,
        task.status,
        task.finished_at is not None,
        task.error.code if task.error else None,
        int(task.charge.total),
        int(task.charge.compensation),
        task.output,
        tuple(
            SeenStep(
                s.id,
                s.name,
                s.status,
                int(s.charge.total),
                s.output or only_output,
                s.version,
                s.free_call,
                "agreement" in s.checked_by,
            )
            for s in task.steps
        ),
    )
