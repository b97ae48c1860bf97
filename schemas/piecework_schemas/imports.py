"""Turning a foreign agent into a listing."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from piecework_schemas import limits
from piecework_schemas.fields import FieldProposal, OwnField
from piecework_schemas.manifests import Manifest, SimpleType, Visibility
from piecework_schemas.money import Money, require_payable
from piecework_schemas.names import CapabilityId, FieldName, Label, MeterName, Slug, Url
from piecework_schemas.opportunities import Opportunity
from piecework_schemas.runtimes import KeyHeader

Kind = Literal["a2a", "mcp", "openapi", "openai", "apify"]
Role = Literal["input", "output"]
#: "own" is a seller's own field. Only a review that an earlier release stored has "proposed".
Basis = Literal["name", "alias", "synonym", "description", "meaning", "chosen", "own", "proposed"]
#: "stalled" is an import that an upgrade could not publish, which is "waiting" until it has tried.
ImportStatus = Literal["waiting", "stalled", "live"]
JsonType = Literal["string", "number", "boolean", "array", "object"]
_FEW = Meta(max_length=limits.CHOICES_PER_IMPORT)
_Labels = Annotated[tuple[Label, ...], _FEW]
_Parameter = Annotated[str, Meta(min_length=1, max_length=limits.URL_CHARS)]


class Skipped(Struct, frozen=True):
    """A skill, tool or operation that was not imported."""

    name: str
    reason: str


class MeterPrice(Struct, frozen=True, forbid_unknown_fields=True):
    """The price of `per` units of what an operation counts, billed pro rata."""

    price: Money
    per: Annotated[int, Meta(ge=1, le=limits.METER_UNITS)] = 1

    def __post_init__(self) -> None:
        require_payable("price", self.price)


class Choices(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """What the publisher decides. Like an edit of the manifest, each outlasts a re-import."""

    name: Slug | None = None
    visibility: Visibility | None = None
    key_header: Annotated[
        KeyHeader | None,
        Meta(
            description="For A2A and MCP, the header that takes the credential, where that is no "
            "bearer token."
        ),
    ] = None
    price: Money | None = None
    per_second: Money | None = None
    meters: Annotated[dict[MeterName, MeterPrice], _FEW] = {}
    only: Annotated[
        _Labels,
        Meta(description="Operations, by their own names, in which `*` stands for anything."),
    ] = ()
    include: _Labels = ()
    exclude: _Labels = ()
    read_only: Annotated[
        _Labels,
        Meta(
            description="Operations, named likewise, that change nothing and so may be sent again."
        ),
    ] = ()
    offer_as: Annotated[
        dict[Label, CapabilityId],
        _FEW,
        Meta(description="By operation, the capability id to offer it under."),
    ] = {}
    fields: Annotated[
        dict[Label, FieldName],
        _FEW,
        Meta(
            description="By foreign field, as NAME or OPERATION:NAME, the dictionary's field to "
            "use for it."
        ),
    ] = {}
    accept: Annotated[
        _Labels,
        Meta(
            description="Foreign fields, named likewise, whose likeliest suggestion is taken, and "
            "the ids of opportunities."
        ),
    ] = ()
    samples: Annotated[
        dict[Label, dict[Label, Any]],
        _FEW,
        Meta(description="By operation, an input to call it with once, to type its outputs."),
    ] = {}
    sample_effects: Annotated[
        _Labels, Meta(description="The operations whose sample call may change something.")
    ] = ()

    def __post_init__(self) -> None:
        require_payable("price", self.price or Money())
        require_payable("per_second", self.per_second or Money())


class SampledField(Struct, frozen=True, forbid_unknown_fields=True):
    """An output that a sample call has shown. Its value is not kept."""

    name: Label
    path: Label
    type: Annotated[JsonType | None, Meta(description="Null where the sample had null.")]


Sampled = Annotated[
    dict[Label, Annotated[list[SampledField], Meta(max_length=limits.SAMPLED_FIELDS)]],
    _FEW,
    Meta(description="By operation, the outputs that sample calls have shown."),
]


class Suggestion(Struct, frozen=True, omit_defaults=True):
    """A field of the dictionary that a foreign one may be."""

    field: str
    confidence: Annotated[
        float,
        Meta(description="From 0 to 1. It ranks matches by rule, and is no measured probability."),
    ]
    basis: Basis
    doubt: Annotated[str | None, Meta(description="Why it is not applied unasked.")] = None
    type: Annotated[
        SimpleType | None,
        Meta(description="The agent's own type and unit, where values would be converted."),
    ] = None
    unit: str | None = None


class Match(Struct, frozen=True, kw_only=True):
    """A foreign field, and the field that stands for it in the manifest."""

    operation: str
    capability: str
    role: Role
    name: str
    path: str
    required: bool
    field: str
    basis: Basis
    confidence: Annotated[float | None, Meta(description="Null for an own or a chosen field.")]
    suggestions: Annotated[
        tuple[Suggestion, ...],
        Meta(description="The doubtful matches, the likeliest first. None of them is applied."),
    ] = ()


class Difference(Struct, frozen=True):
    """What a re-import did. `kept` is an edit that outranks a change in the source."""

    action: Literal["added", "removed", "changed", "kept"]
    capability: Annotated[str | None, Meta(description="Null for the agent as a whole.")]
    detail: str


class Slot(Struct, frozen=True, omit_defaults=True):
    """The field at one place in an operation's input or output."""

    field: str
    path: str
    required: bool
    type: SimpleType | None = None
    unit: str | None = None


class Outline(Struct, kw_only=True):
    """A capability, with its fields by their places, so that two drafts can be compared."""

    id: str
    terms: Annotated[
        dict[str, Any],
        Meta(description="Its keys in the manifest, other than the id and those that name fields."),
    ]
    slots: Annotated[dict[Role, dict[str, Slot]], Meta(min_length=2)]
    route: Annotated[
        dict[str, Any],
        Meta(description="What the runtime keeps for it, under each of the runtime's keys."),
    ]
    fields: Annotated[dict[str, OwnField], Meta(description="Its own fields, by name.")] = {}


class TokenEndpoint(
    Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True
):
    """Where and for what an OAuth client asks for tokens. By default, as its agent describes."""

    token_url: Url | None = None
    scope: Annotated[_Parameter | None, Meta(description="Scopes, with spaces between.")] = None
    audience: _Parameter | None = None
    resource: _Parameter | None = None


class OAuthClient(TokenEndpoint, frozen=True, kw_only=True):
    """A client for OAuth's client credentials grant. Its secret is the `credential` beside it."""

    client_id: Label


class Baseline(Struct, kw_only=True):
    """An import before any choice or edit. Whatever differs from it is the publisher's."""

    source_url: Url | None
    target: Label | None
    head: Annotated[
        dict[str, Any],
        Meta(description="The manifest's description, version and runtime, without the routes."),
    ]
    operations: dict[str, Outline]
    stems: Annotated[
        dict[str, str],
        Meta(
            description="Each operation's own part of its id, and the whole id that it came to "
            "have."
        ),
    ]
    ids: dict[str, str]
    left_out: Annotated[
        list[str],
        Meta(
            description="The operations that the publisher left out, and those that could not be "
            "imported."
        ),
    ]
    failed: list[str]
    included: Annotated[
        list[str],
        Meta(
            description="The operations that overwrite or delete: those that the publisher asked "
            "for, those that are in the manifest unasked since there is no "
            "credential, and those that wait to be asked for."
        ),
    ] = []
    unconfirmed: list[str] = []
    withheld: list[str] = []
    sampled: Sampled = {}
    is_visibility_set: Annotated[
        bool,
        Meta(description="Whether the visibility was chosen, or was set because of a credential."),
    ] = False
    token_endpoint: TokenEndpoint | None = None


class Draft(Struct, kw_only=True):
    """A foreign agent as a manifest, with all that a person should review."""

    manifest: Annotated[
        Manifest | None, Meta(description="Null where no operation could be imported.")
    ]
    proposed_fields: Annotated[
        list[FieldProposal], Meta(description="Empty: the manifest declares what it needs.")
    ]
    skipped: list[Skipped]
    warnings: list[str]
    matches: list[Match]
    opportunities: Annotated[
        list[Opportunity], Meta(description="What its operations could compete for or feed.")
    ] = []
    changes: list[Difference]
    baseline: Annotated[
        Baseline, Meta(description="To be sent with the edited manifest in a re-import.")
    ]


class Secret(Struct, frozen=True, forbid_unknown_fields=True):
    """A key or token for a foreign agent. No answer ever holds it."""

    credential: Annotated[str, Meta(min_length=1, max_length=limits.CREDENTIAL_CHARS)]
    oauth: OAuthClient | None = None

    def __post_init__(self) -> None:
        _require_sendable(self.credential)

    def __repr__(self) -> str:
        return "Secret(...)"


class ImportRequest(
    Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True
):
    """A foreign agent's description, as a `source_url` to fetch or as a `document`."""

    kind: Kind
    source_url: Url | None = None
    document: Annotated[str | None, Meta(description="The text of a JSON or YAML file.")] = None
    file_name: Annotated[
        Label | None, Meta(description="Names the listing where the document does not.")
    ] = None
    is_local_program: Annotated[
        bool,
        Meta(
            description="Whether the document came from a local program, which a bridge runs with "
            "the seller's access."
        ),
    ] = False
    url: Annotated[
        Url | None, Meta(description="Where to call the agent, whatever its description says.")
    ] = None
    target: Annotated[Label | None, Meta(description="The model to ask, or the actor to run.")] = (
        None
    )
    credential: Annotated[str, Meta(min_length=1, max_length=limits.CREDENTIAL_CHARS)] | None = None
    oauth: OAuthClient | None = None
    choices: Choices = Choices()
    edited: Annotated[
        Manifest | None,
        Meta(
            description="An earlier draft's manifest as it was edited, and that draft's baseline. "
            "By default they are the listing's own."
        ),
    ] = None
    baseline: Baseline | None = None
    sampled: Sampled = {}
    dry_run: bool = False

    def __post_init__(self) -> None:
        if self.source_url is None and self.document is None:
            raise ValueError("give a source_url or a document")
        if self.edited and self.edited.runtime.__struct_config__.tag != self.kind:
            raise ValueError(f"the edited manifest's runtime is not of the kind {self.kind}")
        if self.choices.key_header and self.kind not in ("a2a", "mcp"):
            raise ValueError("key_header is only for a2a and mcp. For openapi, edit runtime.auth")
        if self.credential:
            _require_sendable(self.credential)
        elif self.oauth:
            raise ValueError("an OAuth client needs its secret, as the credential")

    def __repr__(self) -> str:
        return f"ImportRequest(kind={self.kind!r}, ...)"


class ImportedListing(Struct, frozen=True, kw_only=True):
    """Where a listing's latest import stands."""

    name: Annotated[str, Meta(description="ACCOUNT/NAME")]
    version: str
    status: ImportStatus
    awaited_fields: Annotated[list[str], Meta(description="Empty: no import waits.")]
    problem: Annotated[str | None, Meta(description="Why it has stalled, and the way out.")]
    imported_at: datetime


class Imported(Draft, kw_only=True):
    """A draft, and what became of it. A dry run has no `listing`."""

    listing: ImportedListing | None


class StoredCredential(Struct, frozen=True):
    """All that is ever told of an upstream credential."""

    origin: Annotated[str, Meta(description="It is sent to this origin and no other.")]
    set_at: datetime
    readable: Annotated[
        bool, Meta(description="False where this server's secret key does not open it.")
    ]
    oauth: Annotated[
        OAuthClient | None,
        Meta(description="If set, the origin is sent only this client's tokens."),
    ] = None


class Approvals(Struct, frozen=True, forbid_unknown_fields=True):
    """Proposals to approve together."""

    names: Annotated[tuple[FieldName, ...], Meta(max_length=limits.PROPOSALS_PER_ACCOUNT)]
    digests: Annotated[
        dict[FieldName, Label],
        Meta(max_length=limits.PROPOSALS_PER_ACCOUNT),
        Meta(description="By name, the digest of each proposal as it was read."),
    ] = {}


def _require_sendable(credential: str) -> None:
    if not (credential.isascii() and credential.isprintable() and credential == credential.strip()):
        raise ValueError("a credential is one line of ASCII, with no space at either end")
