"""Actors on Apify. `url` is that of its API."""

from collections.abc import Collection
from typing import Annotated, Any

from msgspec import Meta, Struct

from piecework_schemas import limits
from piecework_schemas.names import CapabilityId, Label
from piecework_schemas.runtimes.foreign import ForeignRuntime
from piecework_schemas.runtimes.routes import require_each_routed

ITEMS = "items"
ACTOR_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}(?:[/~][A-Za-z0-9._-]{1,100})?$(?!\n)"


class ActorRoute(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The actor that does one capability."""

    actor: Annotated[
        Annotated[str, Meta(pattern=ACTOR_PATTERN)] | None,
        Meta(description="`USER/NAME` or an id. Null in a draft."),
    ] = None
    build: Label | None = None
    memory_megabytes: Annotated[int, Meta(ge=128)] | None = None
    max_items: Annotated[int, Meta(ge=1, le=limits.ITEMS_PER_RUN)] = 1_000
    input: Annotated[
        dict[str, Any], Meta(description="The seller's own settings, which outrank the customer's.")
    ] = {}


class ApifyRuntime(ForeignRuntime, frozen=True, kw_only=True, tag="apify"):
    """Actors on Apify."""

    routes: dict[CapabilityId, ActorRoute]

    def require_routes(self, capability_ids: Collection[str]) -> None:
        require_each_routed(capability_ids, self.routes)
        for capability_id in capability_ids:
            if self.url and self.routes[capability_id].actor is None:
                raise ValueError(f'the route of "{capability_id}" needs an actor, as USER/NAME')
