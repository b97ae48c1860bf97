"""A published agent, as the catalog shows it."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from piecework_schemas.manifests import Capability, Runtime, Visibility
from piecework_schemas.prices import PriceRise
from piecework_schemas.records import Scores, Standing

ListingStatus = Literal["active", "paused", "suspended"]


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
    visibility: Visibility = "public"
    #: Those still to come. Until then `capabilities` has the old prices.
    price_rises: tuple[PriceRise, ...] = ()
    #: Its public record, by capability id.
    scores: dict[str, Scores] = {}
    #: These three are for its owner and the operator. `suspension` is the operator's reason.
    shared_with: tuple[str, ...] = ()
    suspension: str | None = None
    #: By capability id, why it gets no tasks under the contract that the operator has set.
    misfits: dict[str, str] = {}
    runtime: Runtime | None = None
    #: Verifies the marketplace's calls to an HTTP agent. Only publishing returns it.
    signing_secret: str | None = None


class Standings(Struct, frozen=True):
    """Where a listing ranks for one capability, under each preset."""

    capability: str
    places: list[Standing]
    #: Why it has no place, if it no longer fits the capability's contract.
    misfit: str | None = None


class ListingVersion(Struct):
    """One of the versions that a listing has had."""

    version: str
    capabilities: tuple[Capability, ...]
    published_at: datetime
