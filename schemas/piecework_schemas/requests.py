"""Task requests, replies to agents' questions, and routing preferences."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import force_setattr, replace

from piecework_schemas import limits
from piecework_schemas.checks import Check
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.labels import Metadata
from piecework_schemas.manifests import Facts
from piecework_schemas.money import Money, require_payable, stated
from piecework_schemas.names import CapabilityId, FieldName, Id, Label, ListingName, Version
from piecework_schemas.workflows import Agree, Steps, Workflow

Preset = Literal["balanced", "speed", "quality", "cost"]
_Weight = Annotated[float, Meta(ge=0, le=1_000_000)]
Fields = Annotated[dict[str, Any], Meta(max_length=limits.INPUT_FIELDS)]
_Wanted = Annotated[tuple[FieldName, ...], Meta(min_length=1, max_length=limits.WANTED_FIELDS)]
_Sellers = Annotated[tuple[str, ...], Meta(max_length=limits.LISTINGS_PER_FILTER)]
_KINDS = ("capability", "want", "workflow", "goal", "quote")


class Weights(Struct, frozen=True, forbid_unknown_fields=True):
    """How much each measure matters. Only the proportions count."""

    speed: _Weight = 0.0
    quality: _Weight = 0.0
    cost: _Weight = 0.0

    def __post_init__(self) -> None:
        if not self.speed + self.quality + self.cost:
            raise ValueError("at least one of speed, quality and cost must be above 0")


Preference = Preset | Weights


class _Unset(tuple[str, ...]):
    """An empty default that can be told from an empty list that was given."""


_ANYONE = _Unset()


class TaskRequest(
    Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True
):
    """Input, and exactly one of `capability`, `want`, `workflow` and `goal`; or `quote` alone."""

    input: Annotated[Fields, Meta(description="Values, by the dictionary's field names.")] = {}
    capability: Annotated[CapabilityId | None, Meta(description="Runs this one capability.")] = None
    want: Annotated[
        _Wanted | None, Meta(description="The output fields to arrive at. The steps are derived.")
    ] = None
    workflow: Annotated[Workflow | Steps | None, Meta(description="The steps, written out.")] = None
    goal: Annotated[
        Annotated[str, Meta(min_length=1, max_length=limits.GOAL_CHARS)] | None,
        Meta(description="What to do, in plain language. It needs `max_price`."),
    ] = None
    quote: Annotated[Id | None, Meta(description="Accepts the quote with this id.")] = None

    max_price: Annotated[
        Money | None,
        Meta(description="The most that the whole task may cost, retries and fallbacks included."),
    ] = None
    prefer: Annotated[
        Preference | UnsetType,
        Meta(
            description="What counts most when agents are ranked: a word, or weights. By default "
            "the account's `prefer`, or else `balanced`."
        ),
    ] = UNSET
    agent: Annotated[
        ListingName | None,
        Meta(
            description="Pins every step that this listing offers to it, and to `version` if that "
            "is given."
        ),
    ] = None
    version: Version | None = None
    allow: Annotated[
        _Sellers,
        Meta(description="Only these, or never these: each an ACCOUNT or an ACCOUNT/NAME."),
    ] = _ANYONE
    deny: _Sellers = ()
    max_latency_seconds: Annotated[
        Annotated[float, Meta(gt=0)] | None,
        Meta(description="Leaves out agents that are usually slower than this on a step."),
    ] = None
    min_quality: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | None,
        Meta(description="Leaves out agents whose quality score is lower."),
    ] = None
    trials: Annotated[
        bool,
        Meta(
            description="Whether a little-tried agent may get the task so that the router learns "
            "about it, and whether rivals may get its input in a cross-check."
        ),
    ] = True
    agree: Annotated[
        Agree,
        Meta(description="With 2, each step is paid twice, for two sellers' results that agree."),
    ] = 1

    facts: Annotated[
        Facts, Meta(description="Facts that already hold, for capabilities that require them.")
    ] = ()
    checks: Annotated[
        dict[FieldName, Check],
        Meta(max_length=limits.INPUT_FIELDS),
        Meta(
            description="One's own rules for outputs. Breaking one is free only where a listing "
            "`accepts_checks`."
        ),
    ] = {}
    on_failure: Annotated[
        Literal["skip", "rollback"],
        Meta(
            description="Whether the other steps go on when one fails, or their effects are undone."
        ),
    ] = "skip"
    deadline_seconds: Annotated[
        Annotated[float, Meta(gt=0, le=limits.TASK_SECONDS)] | None,
        Meta(description="Ends the task after this long."),
    ] = None
    conversation: Annotated[
        Label | None,
        Meta(
            description="Tasks that share this name reach the same listing and its memory of them."
        ),
    ] = None
    after: Annotated[
        Id | None,
        Meta(
            description="The task that this one replies to. It is refused unless that is the "
            "conversation's last."
        ),
    ] = None
    metadata: Metadata = {}

    def __post_init__(self) -> None:
        asked = (self.capability, self.want, self.workflow, self.goal, self.quote)
        if asked.count(None) != len(asked) - 1:
            given = [kind for kind in _KINDS if getattr(self, kind) is not None]
            raise ValueError(
                f"give exactly one of {', '.join(_KINDS)}; this has {' and '.join(given) or 'none'}"
            )
        if self.max_price is not None:
            force_setattr(self, "max_price", stated("max_price", self.max_price))
            require_payable("max_price", self.max_price)
        if not self.allow and self.allow is not _ANYONE:
            raise ValueError(
                "allow is empty, so no agent could be chosen. "
                "Name an ACCOUNT or an ACCOUNT/NAME, or leave allow out to allow everyone"
            )
        if self.version and not self.agent:
            raise ValueError("version pins a listing's version, so it needs agent")
        if self.after and not self.conversation:
            raise ValueError("after names a turn of a conversation, so it needs conversation")

    @property
    def preference(self) -> Preference:
        """`prefer`, or "balanced" where that is not given."""
        return "balanced" if self.prefer is UNSET else self.prefer

    def labelled(self, labels: dict[str, str]) -> "TaskRequest":
        """A copy with more `metadata`. Where a key is in both, the new value wins."""
        if len(metadata := self.metadata | labels) > limits.METADATA_KEYS:
            raise InvalidRequest(
                f"metadata: with the labels that are added to it, it has {len(metadata)} keys. "
                f"A task may have {limits.METADATA_KEYS}."
            )
        return replace(self, metadata=metadata)


class Reply(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The customer's answer to a step's question: words, fields, or both."""

    message: Annotated[str, Meta(max_length=limits.DESCRIPTION_CHARS)] = ""
    input: Fields = {}
    step: Annotated[
        Label | None, Meta(description="Which step it answers, where several are asking.")
    ] = None
    question: Annotated[
        Label | None,
        Meta(
            description="The id of the question that it answers. It is refused unless that one is "
            "still open."
        ),
    ] = None

    def __post_init__(self) -> None:
        if not (self.message.strip() or self.input):
            raise ValueError("a reply needs a message or some input")
