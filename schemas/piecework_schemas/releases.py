"""Releases: which of a listing's versions take tasks, and the requests that change that."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from piecework_schemas.names import Version

#: Why a version does not take tasks by itself: it failed its examples, was rolled back, or was
#: retired by its seller.
Withdrawal = Literal["failed", "rolled_back", "retired"]
#: `waiting` is not ready yet. `standby` takes the tasks that `serving` fails. `earlier` takes only
#: tasks that are pinned to it.
VersionState = Literal[
    "serving", "canary", "waiting", "standby", "earlier", "failed", "rolled_back", "retired"
]


class Release(Struct, frozen=True, kw_only=True):
    """What has become of one version."""

    version: str
    state: VersionState
    share: Annotated[
        int, Meta(description="The percentage of the listing's unpinned tasks that it gets first.")
    ] = 0
    reason: Annotated[
        str | None, Meta(description="Why it waits or was withdrawn. Only its seller sees it.")
    ] = None


class VersionChoice(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Which version to act on. Each route says what it takes without one."""

    version: Version | None = None


class RetireRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """The version that is to get no more tasks."""

    version: Version


class CanaryRequest(Struct, frozen=True, forbid_unknown_fields=True):
    """The share of tasks that a new version takes until it is promoted."""

    percent: Annotated[
        int, Meta(ge=0, le=99, description="With 0, a new version takes all once it is ready.")
    ]


class ReleaseNotice(Struct, frozen=True):
    """The `data` of `version.live` and `version.withdrawn`."""

    agent: str
    version: str
    state: VersionState
    #: The version that serves now.
    serving: str
    reason: str | None
