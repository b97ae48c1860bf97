"""A published agent, as the catalog shows it."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from piecework_schemas.manifests import Capability, Runtime, Visibility
from piecework_schemas.prices import PriceRise
from piecework_schemas.records import Scores, Standing

ListingStatus = Literal["active", "paused", "suspended"]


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
    visibility: Visibility = "public"
    price_rises: Annotated[
        tuple[PriceRise, ...],
        Meta(description="Those still to come. Until then `capabilities` has the old prices."),
    ] = ()
    scores: Annotated[
        dict[str, Scores], Meta(description="Its public record, by capability id.")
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


class ListingVersion(Struct):
    """One of the versions that a listing has had."""

    version: str
    capabilities: tuple[Capability, ...]
    published_at: datetime
