"""How a listing is doing, for its owner: its instances, and its attempts over time."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from piecework_schemas.tasks import Outcome

#: `silent` has missed heartbeats, and is given up if it misses more. `draining` takes no new work.
InstanceStatus = Literal["ready", "full", "draining", "silent"]
#: The last 24 hours by the hour, or the last 7 or 30 days by the day.
Period = Literal["day", "week", "month"]


class Instance(Struct, frozen=True, kw_only=True):
    """A running copy of an agent, as its heartbeats tell."""

    id: str
    version: str
    key_id: Annotated[str, Meta(description="The key that it serves with.")]
    status: InstanceStatus
    capacity: int
    running: int
    seconds_since_heartbeat: float


class Stretch(Struct, frozen=True, kw_only=True):
    """The attempts that began in some stretch of time."""

    starts_at: datetime
    attempts: int
    outcomes: dict[Outcome, int]
    p50_seconds: Annotated[
        float | None,
        Meta(description="Of verified attempts, to within a fifth. Null where there were none."),
    ]
    p95_seconds: float | None


class Activity(Struct, frozen=True, kw_only=True):
    """A listing's attempts over a period, of all its versions and for all customers."""

    period: Period
    total: Stretch
    stretches: Annotated[list[Stretch], Meta(description="Each hour or day, the oldest first.")]
