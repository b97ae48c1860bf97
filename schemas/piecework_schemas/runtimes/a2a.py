"""An agent that speaks A2A."""

from collections.abc import Collection
from typing import Annotated, Literal

from msgspec import Meta, field

from piecework_schemas.names import CapabilityId, Label
from piecework_schemas.runtimes.foreign import ForeignRuntime, KeyHeader

#: 0.2 has the same methods and messages as 0.3.
Protocol = Literal["1.0", "0.3"]
Binding = Literal["jsonrpc", "rest"]


class A2aRuntime(ForeignRuntime, frozen=True, kw_only=True, tag="a2a"):
    """An agent that speaks A2A."""

    protocol: Annotated[
        Protocol, Meta(description="The other one is tried if the agent does not know this one.")
    ] = "1.0"
    binding: Binding = "jsonrpc"
    tenant: Label | None = None
    key_header: KeyHeader | None = None
    skills: Annotated[
        dict[CapabilityId, Label],
        Meta(description="By capability id, its skill's id, where the two differ."),
    ] = field(default_factory=dict)

    def require_routes(self, capability_ids: Collection[str]) -> None:
        """Every capability has a skill, since that defaults to its id."""
