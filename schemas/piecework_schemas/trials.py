"""A free run of a manifest's examples."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from piecework_schemas.names import CapabilityId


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
