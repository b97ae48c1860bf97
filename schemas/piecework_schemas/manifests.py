"""Manifests: an agent's capabilities, prices and field mappings, as its seller publishes them."""

import re
from collections import Counter
from collections.abc import Iterable
from copy import copy
from functools import lru_cache
from hashlib import sha256
from typing import Annotated, Any, Literal, Self

from msgspec import UNSET, Meta, Struct, UnsetType, field

from piecework_schemas import limits, wire
from piecework_schemas.checks import Check
from piecework_schemas.errors import did_you_mean, quoted
from piecework_schemas.fields import OwnField, allows_null
from piecework_schemas.money import Money, require_payable
from piecework_schemas.names import (
    CapabilityId,
    Fact,
    FieldName,
    Label,
    ListingName,
    Prose,
    Readme,
    Slug,
    Title,
    Url,
    Version,
)
from piecework_schemas.presentation import (
    PRESENTATION_KEYS,
    Categories,
    FreeCalls,
    Icon,
    ListingEdit,
)
from piecework_schemas.prices import Price, ToolCalls
from piecework_schemas.runtimes import (
    A2aRuntime,
    ApifyRuntime,
    ForeignRuntime,
    McpRuntime,
    OpenAiRuntime,
    OpenApiRuntime,
)

SimpleType = Literal["string", "number", "integer", "boolean"]
Path = tuple[str | int, ...]

_KEY = r'[^\s.\[\]"](?:[^.\[\]"]*[^\s.\[\]"])?'
_PART = re.compile(rf'\.(?P<key>{_KEY})|\["(?P<quoted>[^"]+)"\]|\[(?P<index>[0-9]+)\]')
Visibility = Literal["public", "unlisted", "private"]
AccountNames = Annotated[tuple[Slug, ...], Meta(max_length=limits.SHARED_WITH_ACCOUNTS)]
FieldNames = Annotated[tuple[FieldName, ...], Meta(max_length=limits.FIELDS_PER_CAPABILITY)]
Facts = Annotated[tuple[Fact, ...], Meta(max_length=limits.FACTS_PER_CAPABILITY)]
OwnFields = Annotated[tuple[OwnField, ...], Meta(max_length=limits.OWN_FIELDS)]
_TIMEOUT = Meta(gt=0, le=limits.LONG_TIMEOUT_SECONDS)
_BY_PRICE = -1
DEFAULT_TIMEOUT_SECONDS = 60


class MappingEntry(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Where an agent keeps a field, and in what unit and type. Each defaults to the field's."""

    path: Annotated[
        Label | None, Meta(description="The agent's own key or path, such as `items[0].name`.")
    ] = None
    unit: Annotated[Slug | None, Meta(description="The unit that the agent uses.")] = None
    type: Annotated[SimpleType | None, Meta(description="The type that the agent uses.")] = None
    nullable: Annotated[
        bool, Meta(description="Whether a null input is sent as null, and not left out.")
    ] = False


Entries = dict[str, str | MappingEntry]


def entry_of(name: str, entries: Entries) -> MappingEntry:
    """A field's entry in its long form, whether it has a short one or none."""
    entry = entries.get(name)
    return entry if isinstance(entry, MappingEntry) else MappingEntry(path=entry)


def path_of(name: str, entries: Entries) -> Path:
    """The keys and indexes that lead to a field in the agent's shape."""
    text = entry_of(name, entries).path
    try:
        return (name,) if text is None else _parse(text)
    except ValueError as fault:
        raise ValueError(f"the mapping of {quoted(name)}: {fault}") from None


def _require_workable(entries: Entries, inputs: Iterable[str]) -> None:
    """Refuses a malformed path, and inputs whose paths collide."""
    for name in entries:
        path_of(name, entries)
    claims: dict[Path, tuple[str, type | None]] = {}
    for name in inputs:
        _claim(path_of(name, entries), name, claims)


def _claim(path: Path, name: str, claims: dict[Path, tuple[str, type | None]]) -> None:
    """Two inputs' paths may share a prefix, but neither may end on the other's path."""
    for length in range(1, len(path) + 1):
        next_part = type(path[length]) if length < len(path) else None
        owner, owners_next_part = claims.setdefault(path[:length], (name, next_part))
        if owner != name and (next_part is None or next_part is not owners_next_part):
            raise ValueError(
                f"the mapping sends the inputs {quoted(owner)} and {quoted(name)} to paths "
                "that collide. Give each a place of its own"
            )


@lru_cache(maxsize=4096)
def _parse(text: str) -> Path:
    dotted = text if text.startswith('["') else f".{text}"
    parts = list(_PART.finditer(dotted))
    if sum(len(part[0]) for part in parts) != len(dotted):
        raise ValueError(f'{quoted(text)} is not a path like "title", "a.b" or "items[0].name"')
    if len(parts) > limits.NESTING_DEPTH:
        raise ValueError(f"a path may have {limits.NESTING_DEPTH} parts at most")
    return tuple(part["key"] or part["quoted"] or _index(part["index"]) for part in parts)


def _index(digits: str) -> int:
    if int(digits) >= limits.FIELDS_PER_CAPABILITY:
        raise ValueError(f"an index must be below {limits.FIELDS_PER_CAPABILITY}")
    return int(digits)


class NatsRuntime(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind", tag="nats"):
    """The agent's instances connect to the marketplace."""


class HttpRuntime(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind", tag="http"):
    """The marketplace posts signed calls to the agent."""

    url: Annotated[Url, Meta(description="Where the calls are posted.")]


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
    """An input to try a capability on, and what to expect, by the names of its fields."""

    input: Annotated[dict[FieldName, Any], Meta(description="The values to send.")]
    output: Annotated[
        dict[FieldName, Any], Meta(description="Outputs that must have exactly these values.")
    ] = {}
    checks: Annotated[
        dict[FieldName, Check], Meta(description="Rules that outputs must meet.")
    ] = {}


class Checker(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Another seller's capability, which is shown each result before delivery and may refuse it."""

    capability: Annotated[CapabilityId, Meta(description="The capability that gives the verdict.")]
    agents: Annotated[
        tuple[ListingName, ...],
        Meta(min_length=1, max_length=limits.CANDIDATES_PER_STEP),
        Meta(description="The listings that may check. The first that gives a verdict decides."),
    ]
    input: Annotated[
        dict[FieldName, Any],
        Meta(max_length=limits.FIELDS_PER_CAPABILITY),
        Meta(description="Fixed values that it is given besides the step's, such as a threshold."),
    ] = {}

    def __post_init__(self) -> None:
        _require_distinct("checker", self.agents)


class Capability(Struct, kw_only=True, forbid_unknown_fields=True):
    """One job that an agent does, with the fields that it takes and gives."""

    id: Annotated[
        CapabilityId, Meta(description="Rivals share an id, and with it their inputs and outputs.")
    ]
    title: Annotated[
        Title | UnsetType,
        Meta(
            description='What pages call it, like "Read a web page". By default, its id in words.'
        ),
    ] = UNSET
    description: Annotated[
        Prose, Meta(description="What it does, for customers, search and the planner.")
    ]
    use_when: Annotated[Prose | None, Meta(description="When to choose it.")] = None
    not_for: Annotated[Prose | None, Meta(description="When not to.")] = None
    inputs: Annotated[FieldNames, Meta(description="The fields that it needs.")]
    optional_inputs: Annotated[
        FieldNames, Meta(description="Fields that it uses if they are given.")
    ] = ()
    outputs: Annotated[
        tuple[FieldName, ...],
        Meta(min_length=1, max_length=limits.FIELDS_PER_CAPABILITY),
        Meta(description="The fields that every result has."),
    ]
    optional_outputs: Annotated[
        FieldNames, Meta(description="Fields that a result may leave out.")
    ] = ()
    fields: Annotated[
        OwnFields | UnsetType,
        Meta(description="Its own fields. Once published, it has those of the manifest here too."),
    ] = UNSET
    streams: Annotated[
        FieldName | UnsetType,
        Meta(description="One of `outputs`, a text, that customers may read as it is written."),
    ] = UNSET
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
    price: Annotated[Price, Meta(description="What a verified result costs.")]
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
    checker: Annotated[
        Checker | UnsetType, Meta(description="A result that it finds wrong is withheld and free.")
    ] = UNSET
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
    examples: Annotated[
        tuple[Example, ...],
        Meta(max_length=limits.EXAMPLES_PER_CAPABILITY),
        Meta(description="Inputs that tests and trials run, and that the store shows."),
    ] = ()

    def __post_init__(self) -> None:
        if self.timeout_seconds == _BY_PRICE:
            self.timeout_seconds = 120 if self.price.per_second else DEFAULT_TIMEOUT_SECONDS
        if self.max_tool_calls == _BY_PRICE:
            self.max_tool_calls = 50 if self.price.per_tool_call else 10
        _require_distinct("input", self.all_inputs)
        _require_distinct("output", self.all_outputs)
        _require_distinct("field", (each.name for each in self.fields or ()))
        _require_among("mapping", self.mapping, "inputs or outputs", self.all_fields)
        _require_workable(self.mapping, self.all_inputs)
        _require_among("checks", self.checks, "outputs", self.all_outputs)
        if self.streams:
            _require_among("streams", [self.streams], "required outputs", self.outputs)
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

    @property
    def own_names(self) -> frozenset[str]:
        """The names of its fields that are not the dictionary's."""
        return frozenset(each.name for each in self.fields or () if not each.same_as)

    @property
    def nullable_inputs(self) -> frozenset[str]:
        """The inputs for which null is a value. For any other, it counts as not given."""
        own = {each.same_as or each.name for each in self.fields or () if allows_null(each.schema)}
        marked = {name for name in self.mapping if entry_of(name, self.mapping).nullable}
        return frozenset(own | marked).intersection(self.all_inputs)


class Manifest(Struct, kw_only=True, forbid_unknown_fields=True):
    """One version of an agent, which never changes, and how its listing is to be shown."""

    name: Annotated[Slug, Meta(description="The listing is ACCOUNT/NAME.")]
    version: Annotated[
        Version, Meta(description="Without it, one is made from the rest of the manifest.")
    ] = field(default_factory=str)
    title: Annotated[Title | UnsetType, Meta(description="The name that the store shows.")] = UNSET
    description: Annotated[
        Prose, Meta(description="What the agent does, for the store and for search.")
    ]
    readme: Annotated[Readme | UnsetType, Meta(description="In Markdown, without HTML.")] = UNSET
    icon: Icon | UnsetType = UNSET
    categories: Annotated[Categories | UnsetType, Meta(description="Where the store lists it.")] = (
        UNSET
    )
    free_calls: Annotated[
        FreeCalls | UnsetType, Meta(description="Calls that new customers get free.")
    ] = UNSET
    runtime: Annotated[Runtime, Meta(description="How the marketplace reaches the agent.")] = (
        NatsRuntime()
    )
    visibility: Annotated[
        Visibility,
        Meta(
            description="An unlisted agent is used only by those who name it, and a private one "
            "only by its owner and `shared_with`."
        ),
    ] = "public"
    shared_with: Annotated[
        AccountNames,
        Meta(description="The accounts besides its owner that may see and use a private listing."),
    ] = ()
    accepts_checks: Annotated[
        bool, Meta(description="Sets `accepts_checks` on every capability.")
    ] = False
    fields: Annotated[
        OwnFields | UnsetType,
        Meta(description="Fields for the capabilities whose ids begin with the seller's name."),
    ] = UNSET
    capabilities: Annotated[
        tuple[Capability, ...],
        Meta(min_length=1, max_length=limits.CAPABILITIES_PER_MANIFEST),
        Meta(description="The jobs that it offers."),
    ]

    def __post_init__(self) -> None:
        if self.shared_with and self.visibility != "private":
            raise ValueError('shared_with needs visibility "private"')
        _require_distinct("capability", [capability.id for capability in self.capabilities])
        _require_distinct("field", (each.name for each in self.fields or ()))
        by_id = {capability.id: capability for capability in self.capabilities}
        if isinstance(self.runtime, ForeignRuntime):
            self.runtime.require_routes(by_id)
        for capability in self.capabilities:
            capability.accepts_checks |= self.accepts_checks
            if not isinstance(self.runtime, HttpRuntime):
                _require_short(capability)
            if capability.undo:
                _require_usable_undo(capability, by_id.get(capability.undo))
        self.version = self.version or version_from(wire.encode(self.without_presentation()))

    @property
    def presentation(self) -> ListingEdit:
        return ListingEdit(**{key: getattr(self, key) for key in PRESENTATION_KEYS})

    def without_presentation(self) -> Self:
        """What is stored as the version."""
        bare = copy(self)
        for key in PRESENTATION_KEYS:
            setattr(bare, key, UNSET)
        return bare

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


def version_from(*contents: bytes) -> str:
    """A version for an agent whose seller numbers none. The same contents give the same one."""
    return f"auto-{sha256(b''.join(contents)).hexdigest()[:10]}"


def unnamed_effect(capability_id: str) -> str:
    """The effect of an operation that may change something, where nobody has said what."""
    return f"{capability_id}:ran"


def _require_distinct(kind: str, names: Iterable[str]) -> None:
    if len(listed := list(names)) > len(set(listed)):
        name, count = next(each for each in Counter(listed).items() if each[1] > 1)
        raise ValueError(f"the {kind} {quoted(name)} is listed {count} times")


def _require_among(where: str, names: Iterable[str], kind: str, known: tuple[str, ...]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(
                f"{where} names {quoted(name)}, which is not one of this capability's {kind}."
                + did_you_mean(name, known)
            )


def _require_short(capability: Capability) -> None:
    if capability.timeout_seconds > limits.TIMEOUT_SECONDS:
        raise ValueError(
            f'the timeout_seconds of "{capability.id}" may be {limits.TIMEOUT_SECONDS} at most. '
            "Only an HTTP agent, which can post its result later, may take longer"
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
