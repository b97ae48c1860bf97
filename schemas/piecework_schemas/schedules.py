"""Schedules: a task or a batch that is ordered on a cron line, within a budget."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from piecework_schemas import limits
from piecework_schemas.accounts import Budget, BudgetStanding
from piecework_schemas.batches import BatchRequest
from piecework_schemas.money import Money
from piecework_schemas.names import Title
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import Problem

ScheduleStatus = Literal["active", "paused"]
RunStatus = Literal[
    "starting",  # it is being ordered, or waits for an agent
    "running",
    "completed",
    "partial",
    "failed",
    "cancelled",
    "paused",  # its batch stopped before its last row
    "skipped",  # the run before it had not finished
    "refused",  # it could not be ordered, and cost nothing
]
_Cron = Annotated[
    str,
    Meta(
        max_length=limits.CRON_CHARS,
        description='Minute, hour, day, month and weekday, like "0 9 * * MON-FRI". It is read in '
        "the account's time zone.",
    ),
]


class ScheduleRequest(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A schedule to make, with either `task` or `batch`."""

    name: Annotated[Title, Meta(description="No other schedule of the account may have it.")]
    cron: _Cron
    budget: Annotated[Budget, Meta(description="For all its runs together.")]
    task: TaskRequest | None = None
    batch: BatchRequest | None = None

    def __post_init__(self) -> None:
        if (self.task is None) == (self.batch is None):
            raise ValueError("give either task or batch")


class ScheduleChange(Struct, frozen=True, forbid_unknown_fields=True):
    """What is left out stays as it is. A `task` or a `batch` replaces the whole of the old one."""

    name: Title | UnsetType = UNSET
    cron: _Cron | UnsetType = UNSET
    budget: Budget | UnsetType = UNSET
    task: TaskRequest | UnsetType = UNSET
    batch: BatchRequest | UnsetType = UNSET

    def __post_init__(self) -> None:
        if self.task and self.batch:
            raise ValueError("give task or batch, not both")


class ScheduleRun(Struct, frozen=True, kw_only=True):
    """One time that a schedule was due, or was run by hand."""

    id: str
    status: RunStatus
    due_at: datetime
    by_hand: bool
    task_id: str | None
    batch_id: str | None
    charge: Annotated[Money, Meta(description="What it had cost when it was last looked at.")]
    error: Problem | None


class Schedule(Struct, frozen=True, kw_only=True):
    """A schedule, how its budget stands, and when it runs next."""

    id: str
    name: str
    status: ScheduleStatus
    reason: Annotated[Problem | None, Meta(description="Why the marketplace paused it.")]
    cron: str
    description: Annotated[str, Meta(description="The cron line in words.")]
    time_zone: str
    next_times: Annotated[
        list[datetime],
        Meta(description="In `time_zone`. Empty while it is paused."),
    ]
    budget: BudgetStanding
    task: TaskRequest | None
    batch: BatchRequest | None
    key_id: Annotated[str, Meta(description="The key that its runs are ordered with.")]
    last_run: ScheduleRun | None
    created_at: datetime


class ScheduleNotice(Struct, frozen=True):
    """The `data` of `schedule.paused`."""

    id: str
    name: str
    reason: Problem
