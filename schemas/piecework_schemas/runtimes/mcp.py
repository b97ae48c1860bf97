"""A server that speaks MCP."""

from collections.abc import Collection
from typing import Annotated

from msgspec import Meta, field

from piecework_schemas.errors import quoted
from piecework_schemas.names import CapabilityId, Label
from piecework_schemas.runtimes.foreign import ForeignRuntime, KeyHeader


class McpRuntime(ForeignRuntime, frozen=True, kw_only=True, tag="mcp"):
    """With no `url`, it runs on its seller's machine behind `piecework bridge`."""

    key_header: KeyHeader | None = None
    tools: Annotated[
        dict[CapabilityId, Label], Meta(description="By capability id, its tool's name.")
    ] = field(default_factory=dict)

    @property
    def is_bridged(self) -> bool:
        return self.url is None

    def require_routes(self, capability_ids: Collection[str]) -> None:
        for id in capability_ids:
            if id not in self.tools:
                raise ValueError(f"runtime.tools must name the tool behind {quoted(id)}")
