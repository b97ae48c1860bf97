"""The description of an imported agent, before its fields are matched to the dictionary."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct

from piecework_schemas.imports import Skipped, TokenEndpoint
from piecework_schemas.runtimes import ForeignRuntime

Effects = Literal["none", "unknown", "some", "destructive"]


class ForeignField(Struct, frozen=True, kw_only=True):
    """One named input or output of an operation."""

    #: As its author wrote it.
    name: str
    #: Its mapping path, within a call's `input` or a result's `data`.
    path: str
    description: str = ""
    #: A JSON Schema that the dictionary accepts unchanged: it has no `$ref`, and is within the
    #: limits.
    schema: dict[str, Any]
    required: bool


class Operation(Struct, frozen=True, kw_only=True):
    """An A2A skill, a tool or an API operation."""

    #: As its author wrote it. It is unique within the agent, and does not depend on the order.
    name: str
    #: The name without what a framework has added to it, where that can be told.
    short_name: str | None = None
    description: str = ""
    inputs: tuple[ForeignField, ...]
    #: At least one is required.
    outputs: tuple[ForeignField, ...]
    #: What the runtime needs in order to call it.
    route: Any
    #: What its description says that it changes. `destructive` overwrites or deletes.
    effects: Effects = "unknown"
    timeout_seconds: int | None = None
    #: The cap of each meter that its calls report, by the meter's name.
    meters: dict[str, int] = {}
    #: The path of the output that it can stream.
    streams: str | None = None


class ForeignAgent(Struct, frozen=True, kw_only=True):
    name: str = ""
    version: str = ""
    description: str = ""
    operations: list[Operation]
    skipped: list[Skipped] = []
    warnings: list[str] = []
    token_endpoint: TokenEndpoint | None = None
    #: Makes its runtime from the operations' routes, by capability id.
    runtime: Callable[[Mapping[str, Any]], ForeignRuntime]


class Source(Struct, frozen=True, kw_only=True):
    """Where the publisher says that the agent is. This overrides the agent's own description."""

    #: Where the description was fetched from, unless it came from a file.
    source_url: str | None = None
    #: Where to call the agent.
    url: str | None = None
    #: Which model to ask, or which actor to run.
    target: str | None = None
    #: The header that carries the credential, if it is not sent as a bearer token.
    key_header: str | None = None
