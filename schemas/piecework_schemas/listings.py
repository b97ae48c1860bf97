"""A published agent, as the catalog shows it."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from piecework_schemas.manifests import Capability, Runtime

ListingStatus = Literal["active", "paused"]


class Listing(Struct, kw_only=True, omit_defaults=True):
    """An agent's current version. Only its owner sees `runtime` and `signing_secret`."""

    id: str
    #: ACCOUNT/NAME
    name: str
    version: str
    description: str
    status: ListingStatus
    #: Whether it could take a task now.
    available: bool
    capabilities: tuple[Capability, ...]
    published_at: datetime
    runtime: Runtime | None = None
    #: Verifies the marketplace's calls to an HTTP agent. Only publishing returns it.
    signing_secret: str | None = None


class ListingVersion(Struct):
    """One of the versions that a listing has had."""

    version: str
    capabilities: tuple[Capability, ...]
    published_at: datetime
