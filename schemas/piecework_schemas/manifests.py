"""What a seller publishes: an agent, its capabilities and their prices."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from piecework_schemas import limits
from piecework_schemas.checks import Check
from piecework_schemas.errors import did_you_mean, quoted
from piecework_schemas.mapping_entries import MappingEntry, require_workable
from piecework_schemas.money import Money, require_payable
from piecework_schemas.names import CapabilityId, Fact, FieldName, Label, Prose, Slug, Url, Version
from piecework_schemas.prices import Price, ToolCalls
from piecework_schemas.runtimes.a2a import A2aRuntime
from piecework_schemas.runtimes.apify import ApifyRuntime
from piecework_schemas.runtimes.foreign import ForeignRuntime
from piecework_schemas.runtimes.mcp import McpRuntime
from piecework_schemas.runtimes.openai import OpenAiRuntime
from piecework_schemas.runtimes.openapi import OpenApiRuntime

Visibility = Literal["public", "unlisted", "private"]
AccountNames = Annotated[tuple[Slug, ...], Meta(max_length=limits.SHARED_WITH_ACCOUNTS)]
FieldNames = Annotated[tuple[FieldName, ...], Meta(max_length=limits.FIELDS_PER_CAPABILITY)]
Facts = Annotated[tuple[Fact, ...], Meta(max_length=limits.FACTS_PER_CAPABILITY)]
_TIMEOUT = Meta(gt=0, le=limits.TIMEOUT_SECONDS)
_BY_PRICE = -1
DEFAULT_TIMEOUT_SECONDS = 60


class NatsRuntime(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind", tag="nats"):
    """The agent's instances connect to the marketplace."""


class HttpRuntime(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind", tag="http"):
    """The marketplace posts signed calls to the agent."""

    url: Url


Runtime = (
    NatsRuntime
    | HttpRuntime
    | A2aRuntime
    | McpRuntime
    | OpenApiRuntime
    | OpenAiRuntime
    | ApifyRuntime
)


class Example(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """An input to try a capability on, and what to expect. All names are the dictionary's."""

    input: dict[FieldName, Any]
    output: Annotated[
        dict[FieldName, Any], Meta(description="Outputs that must have exactly these values.")
    ] = {}
    checks: dict[FieldName, Check] = {}


class Capability(Struct, kw_only=True, forbid_unknown_fields=True):
    """One job that an agent does, in the dictionary's words."""

    id: Annotated[
        CapabilityId, Meta(description="Rivals share an id, and with it their inputs and outputs.")
    ]
    description: Prose
    use_when: Annotated[Prose | None, Meta(description="When to choose it.")] = None
    not_for: Annotated[Prose | None, Meta(description="When not to.")] = None
    inputs: Annotated[FieldNames, Meta(description="The fields that it needs.")]
    optional_inputs: FieldNames = ()
    outputs: Annotated[
        tuple[FieldName, ...],
        Meta(min_length=1, max_length=limits.FIELDS_PER_CAPABILITY),
        Meta(description="The fields that every result has."),
    ]
    optional_outputs: FieldNames = ()
    mapping: Annotated[
        dict[FieldName, Label | MappingEntry],
        Meta(
            description="From a dictionary name to the agent's own name or path, and its unit and "
            "type."
        ),
    ] = {}
    requires: Annotated[Facts, Meta(description="Facts that must hold first.")] = ()
    effects: Annotated[Facts, Meta(description="Facts that hold afterwards.")] = ()
    read_only: Annotated[
        bool | UnsetType,
        Meta(
            description="Declares that an imported operation changes nothing, so that it may be "
            "sent again."
        ),
    ] = UNSET
    undo: Annotated[
        CapabilityId | None,
        Meta(description="Another capability of this agent, which reverses the effects."),
    ] = None
    timeout_seconds: Annotated[
        Annotated[int, _TIMEOUT] | Annotated[float, _TIMEOUT],
        Meta(
            description="For one attempt. By default 60, or 120 where the price has `per_second`."
        ),
    ] = field(default_factory=lambda: _BY_PRICE)
    max_tool_calls: Annotated[
        ToolCalls,
        Meta(
            description="The most that are billed. By default 10, or 50 where the price has "
            "`per_tool_call`."
        ),
    ] = field(default_factory=lambda: _BY_PRICE)
    price: Price
    checks: Annotated[
        dict[FieldName, Check],
        Meta(
            description="The seller's own promises about the output. A result that breaks one is "
            "not paid."
        ),
    ] = {}
    accepts_checks: Annotated[
        bool, Meta(description="Whether a customer's failed check voids the fee too.")
    ] = False
    memory: Annotated[
        bool,
        Meta(
            description="Whether its attempts may recall what the listing remembered for the same "
            "customer."
        ),
    ] = False
    hire_budget: Annotated[
        Money | None,
        Meta(
            description="The most that one attempt may spend on hiring other agents. By default, "
            "its ceiling."
        ),
    ] = None
    examples: Annotated[tuple[Example, ...], Meta(max_length=limits.EXAMPLES_PER_CAPABILITY)] = ()

    def __post_init__(self) -> None:
        if self.timeout_seconds == _BY_PRICE:
            self.timeout_seconds = 120 if self.price.per_second else DEFAULT_TIMEOUT_SECONDS
        if self.max_tool_calls == _BY_PRICE:
            self.max_tool_calls = 50 if self.price.per_tool_call else 10
        _require_distinct("input", self.all_inputs)
        _require_distinct("output", self.all_outputs)
        _require_among("mapping", self.mapping, "inputs or outputs", self.all_fields)
        require_workable(self.mapping, self.all_inputs)
        _require_among("checks", self.checks, "outputs", self.all_outputs)
        require_payable("hire_budget", self.hire_budget or Money())
        if self.read_only and self.effects:
            raise ValueError("read_only says that it has no effects. Delete one of the two")
        if self.undo and not self.effects:
            raise ValueError("undo is set, but there are no effects for it to reverse")

    @property
    def all_inputs(self) -> tuple[str, ...]:
        return self.inputs + self.optional_inputs

    @property
    def all_outputs(self) -> tuple[str, ...]:
        return self.outputs + self.optional_outputs

    @property
    def all_fields(self) -> tuple[str, ...]:
        return self.all_inputs + self.all_outputs


class Manifest(Struct, kw_only=True, forbid_unknown_fields=True):
    """One version of an agent. Once published it never changes."""

    name: Slug
    version: Version
    description: Prose
    runtime: Runtime = NatsRuntime()
    visibility: Visibility = "public"
    shared_with: Annotated[
        AccountNames,
        Meta(description="The accounts besides its owner that may see and use a private listing."),
    ] = ()
    accepts_checks: Annotated[
        bool, Meta(description="Sets `accepts_checks` on every capability.")
    ] = False
    capabilities: Annotated[
        tuple[Capability, ...], Meta(min_length=1, max_length=limits.CAPABILITIES_PER_MANIFEST)
    ]

    def __post_init__(self) -> None:
        if self.shared_with and self.visibility != "private":
            raise ValueError('shared_with needs visibility "private"')
        _require_distinct("capability", [capability.id for capability in self.capabilities])
        by_id = {capability.id: capability for capability in self.capabilities}
        if isinstance(self.runtime, ForeignRuntime):
            self.runtime.require_routes(by_id)
        for capability in self.capabilities:
            capability.accepts_checks |= self.accepts_checks
            if capability.undo:
                _require_usable_undo(capability, by_id.get(capability.undo))

    @property
    def knows_repeats(self) -> bool:
        """Whether a step that is sent again is known by its id, and so is not done twice.

        A native agent is told the id. An actor's run is marked with it, and is only looked up.
        """
        return isinstance(self.runtime, NatsRuntime | HttpRuntime | ApifyRuntime)

    def effects_of(self, capability: Capability) -> tuple[str, ...]:
        """An imported operation has effects unless it is known or declared to have none."""
        runtime = self.runtime
        if capability.effects or capability.read_only or not isinstance(runtime, ForeignRuntime):
            return capability.effects
        return () if runtime.only_reads(capability.id) else (unnamed_effect(capability.id),)

    @property
    def is_over_nats(self) -> bool:
        """Whether instances connect to the marketplace, rather than the marketplace calling out."""
        if isinstance(self.runtime, ForeignRuntime):
            return self.runtime.is_bridged
        return isinstance(self.runtime, NatsRuntime)


def unnamed_effect(capability_id: str) -> str:
    """The effect of an operation that may change something, where nobody has said what."""
    return f"{capability_id}:ran"


def _require_distinct(kind: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"the {kind} {quoted(name)} is listed {count} times")


def _require_among(where: str, names: dict[str, Any], kind: str, known: tuple[str, ...]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(
                f"{where} names {quoted(name)}, which is not one of this capability's {kind}."
                + did_you_mean(name, known)
            )


def _require_usable_undo(capability: Capability, undo: Capability | None) -> None:
    if undo is None or undo is capability:
        raise ValueError(f'the undo of "{capability.id}" must be another capability of this agent')
    for name in undo.inputs:
        if name not in capability.inputs + capability.outputs:
            raise ValueError(
                f'"{undo.id}" needs "{name}", but an undo gets only the inputs and outputs '
                f'of the step that it reverses, "{capability.id}"'
            )
