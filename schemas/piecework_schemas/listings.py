"""Listings as the catalog shows them, with their scores, activity and example runs."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from piecework_schemas.accuracy import AccuracyCounts, AccuracyStanding
from piecework_schemas.manifests import Capability, Checker, Runtime, Visibility
from piecework_schemas.money import Money
from piecework_schemas.names import CapabilityId
from piecework_schemas.presentation import Category, FreeCalls
from piecework_schemas.prices import PriceRise
from piecework_schemas.releases import Release
from piecework_schemas.requests import Preset
from piecework_schemas.tasks import Outcome

ListingStatus = Literal["active", "paused", "suspended"]
Health = Literal[
    "available",
    "full",
    "not_tried_yet",
    "by_name_only",
    "failing",
    "needs_fixing",
    "offline",
    "paused",
    "quarantined",
    "suspended",
]
#: `silent` has missed heartbeats, and is given up if it misses more. `draining` takes no new work.
InstanceStatus = Literal["ready", "full", "draining", "silent"]
#: The last 24 hours by the hour, or the last 7 or 30 days by the day.
Period = Literal["day", "week", "month"]


class Stars(Struct, frozen=True):
    """The ratings of tasks that other accounts paid for."""

    mean: Annotated[
        float, Meta(description="From 1 to 5. Each customer counts once, however often they rate.")
    ]
    count: int
    customers: int


class Scores(Struct, frozen=True, kw_only=True):
    """Three scores from 0 to 1, where more is better, and the figures behind them.

    A figure is None until there is something to measure it on.
    """

    speed: float | None
    quality: float
    cost: float
    p50_seconds: float | None
    p95_seconds: float | None
    verified_rate: float | None
    mean_charge: Money | None
    near_ceiling: Annotated[
        float | None,
        Meta(
            description="The share of bills that had overage and came within a tenth of the "
            "ceiling."
        ),
    ]
    samples: int
    ratings: int
    stars: Stars | None = None
    standing: AccuracyStanding = "unchecked"
    accuracy: AccuracyCounts = AccuracyCounts()


class Standing(Struct, frozen=True):
    """An offer's place under one preset, were every rival running and free."""

    prefer: Preset
    rank: Annotated[int | None, Meta(description="From 1; None while it is cooling down.")]
    among: int
    advice: list[str]


class Listing(Struct, kw_only=True, omit_defaults=True):
    """An agent's current version. Only its owner sees `runtime` and `signing_secret`."""

    id: str
    name: Annotated[str, Meta(description="ACCOUNT/NAME")]
    version: str
    description: str
    status: ListingStatus
    available: Annotated[bool, Meta(description="Whether it could take a task now.")]
    capabilities: tuple[Capability, ...]
    published_at: datetime
    health: Annotated[
        Health | None,
        Meta(
            description="Whether it is working, as the store shows it. `by_name_only` awaits its "
            "seller's admission, and `needs_fixing` has `misfits`."
        ),
    ] = None
    visibility: Visibility = "public"
    title: str | None = None
    readme: Annotated[str | None, Meta(description="In Markdown. Lists leave it out.")] = None
    icon_url: Annotated[str | None, Meta(description="A path on this marketplace.")] = None
    categories: tuple[Category, ...] = ()
    free_calls: FreeCalls | None = None
    price_rises: Annotated[
        tuple[PriceRise, ...],
        Meta(description="Those still to come. Until then `capabilities` has the old prices."),
    ] = ()
    scores: Annotated[
        dict[str, Scores], Meta(description="Its public record, by capability id.")
    ] = {}
    examples: Annotated[
        dict[str, Literal["passed", "failed"]],
        Meta(description="By capability id, how its own examples did when they were last run."),
    ] = {}
    example_failures: Annotated[
        dict[str, str], Meta(description="The causes, for its owner and the operator.")
    ] = {}
    checkers: Annotated[
        dict[str, list[Checker]],
        Meta(description="By capability id, who is shown each input and result, to check it."),
    ] = {}
    shared_with: Annotated[
        tuple[str, ...],
        Meta(
            description="These three are for its owner and the operator. `suspension` is the "
            "operator's reason."
        ),
    ] = ()
    suspension: str | None = None
    misfits: Annotated[
        dict[str, str],
        Meta(
            description="By capability id, why it gets no tasks under the contract that the "
            "operator has set."
        ),
    ] = {}
    releases: Annotated[
        tuple[Release, ...],
        Meta(description="For its owner: the serving, upcoming and standby versions."),
    ] = ()
    canary_percent: Annotated[
        int | None, Meta(description="The share that a new version takes until it is promoted.")
    ] = None
    runtime: Runtime | None = None
    signing_secret: Annotated[
        str | None,
        Meta(
            description="Verifies the marketplace's calls to an HTTP agent. Only publishing "
            "returns it."
        ),
    ] = None


class Standings(Struct, frozen=True):
    """Where a listing ranks for one capability, under each preset."""

    capability: str
    places: list[Standing]
    misfit: Annotated[
        str | None,
        Meta(description="Why it has no place, if it no longer fits the capability's contract."),
    ] = None


class ListingVersion(Release, frozen=True, kw_only=True):
    """One of the versions that a listing has had."""

    capabilities: tuple[Capability, ...]
    published_at: datetime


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


class TrialRequest(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Which examples to run. By default, those of every capability without effects."""

    capability: CapabilityId | None = None
    with_effects: Annotated[
        bool,
        Meta(
            description="Also run capabilities with effects, which are not undone. Only the owner "
            "may ask."
        ),
    ] = False


class ExampleResult(Struct, frozen=True):
    """How one example went."""

    capability: str
    example: Annotated[int, Meta(description="Its index in the capability's `examples`.")]
    status: Literal["passed", "failed", "skipped"]
    detail: str | None = None
    seconds: float = 0.0
    output: Annotated[
        dict[str, Any] | None, Meta(description="The result, where it passed verification.")
    ] = None


class Trial(Struct, frozen=True):
    """`passed` says that at least one example ran, and that none failed."""

    agent: str
    version: str
    passed: bool
    results: list[ExampleResult]
