"""A foreign agent in its own words, before they are matched to the dictionary."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct

from piecework_schemas.imports import Skipped
from piecework_schemas.runtimes import ForeignRuntime

Effects = Literal["none", "unknown", "some", "destructive"]


class ForeignField(Struct, frozen=True, kw_only=True):
    """One named value that an operation takes or gives."""

    #: As its author wrote it.
    name: str
    #: A mapping's path to it, within the `input` that a call gets or the `data` that it gives.
    path: str
    description: str = ""
    #: JSON Schema that a dictionary field may have as it is: no `$ref`, and within the limits.
    schema: dict[str, Any]
    required: bool


class Operation(Struct, frozen=True, kw_only=True):
    """A skill, a tool or an operation."""

    #: As its author wrote it. No two of one agent share it, and their order does not affect it.
    name: str
    description: str = ""
    inputs: tuple[ForeignField, ...]
    #: At least one is required.
    outputs: tuple[ForeignField, ...]
    #: What its kind's runtime keeps, in order to call it.
    route: Any
    #: What its description says that it changes. `destructive` overwrites or deletes.
    effects: Effects = "unknown"
    timeout_seconds: int | None = None
    #: By name, the cap of each meter that its calls report.
    meters: dict[str, int] = {}


class ForeignAgent(Struct, frozen=True, kw_only=True):
    name: str = ""
    version: str = ""
    description: str = ""
    operations: list[Operation]
    skipped: list[Skipped] = []
    warnings: list[str] = []
    #: Makes its runtime from the operations' routes, by capability id.
    runtime: Callable[[Mapping[str, Any]], ForeignRuntime]


class Source(Struct, frozen=True, kw_only=True):
    """What the publisher said, which outranks what the agent says of itself."""

    #: Where the description was fetched from, unless it came from a file.
    source_url: str | None = None
    #: Where to call the agent.
    url: str | None = None
    #: Which model to ask, or which actor to run.
    target: str | None = None
    #: The header that takes the credential, where that is no bearer token.
    key_header: str | None = None
