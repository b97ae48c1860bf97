"""The runtimes of imported agents: how to call an A2A, MCP, OpenAI, OpenAPI or Apify endpoint."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from piecework_schemas import limits
from piecework_schemas.errors import did_you_mean, quoted
from piecework_schemas.money import Money
from piecework_schemas.names import CapabilityId, Label, Url
from piecework_schemas.validation import require_schema

#: The header that carries a credential as it is, in place of `Authorization: Bearer`.
KeyHeader = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+$(?!\n)", max_length=limits.NAME_CHARS)]
_KEY_HEADER = Meta(description="The header for the credential, if it is not a bearer token.")
#: 0.2 has the same methods and messages as 0.3.
Protocol = Literal["1.0", "0.3"]
Binding = Literal["jsonrpc", "rest"]
#: These meters are shown as a step's `tokens`, even where its price does not have them.
TOKENS, INPUT_TOKENS, OUTPUT_TOKENS = "tokens", "input_tokens", "output_tokens"
_Outputs = Annotated[dict[Label, dict[str, Any]], Meta(max_length=limits.FIELDS_PER_CAPABILITY)]
Method = Literal["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"]
SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
StyleName = Literal[
    "simple",
    "label",
    "matrix",
    "form",
    "spaceDelimited",
    "pipeDelimited",
    "tabDelimited",
    "deepObject",
    "json",
]
_Path = Annotated[str, Meta(pattern=r"^/[^#\x00-\x1f]*$(?!\n)", max_length=limits.URL_CHARS)]
ITEMS = "items"
ACTOR_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}(?:[/~][A-Za-z0-9._-]{1,100})?$(?!\n)"


class ForeignRuntime(
    Struct,
    frozen=True,
    kw_only=True,
    forbid_unknown_fields=True,
    omit_defaults=True,
    tag_field="kind",
):
    """Only a listing's owner sees its runtime. A credential is never part of one."""

    url: Annotated[
        Url | None, Meta(description="Null in a draft that is still to be bound to an endpoint.")
    ] = None

    @property
    def is_bridged(self) -> bool:
        """Whether a bridge on the seller's machine serves it over NATS."""
        return False

    def only_reads(self, capability_id: str) -> bool:
        """Whether the way in which a capability is called shows that it changes nothing."""
        return False

    def require_routes(self, capability_ids: Collection[str]) -> None:
        """Raise `ValueError` unless it can call each of the manifest's capabilities."""
        raise NotImplementedError


def _require_each_routed(capability_ids: Collection[str], routed: Collection[str]) -> None:
    """A route may outlive its capability, so that a seller can delete one in a single place."""
    for capability_id in capability_ids:
        if capability_id not in routed:
            spare = [other for other in routed if other not in capability_ids]
            raise ValueError(
                f'runtime.routes has no entry for the capability "{capability_id}". Add one.'
                + did_you_mean(capability_id, spare)
            )


class A2aRuntime(ForeignRuntime, frozen=True, kw_only=True, tag="a2a"):
    """An agent that speaks A2A."""

    protocol: Annotated[
        Protocol, Meta(description="The other one is tried if the agent does not know this one.")
    ] = "1.0"
    binding: Annotated[Binding, Meta(description="`rest` is HTTP+JSON.")] = "jsonrpc"
    tenant: Annotated[
        Label | None, Meta(description="Sent with each request, where the card names one.")
    ] = None
    key_header: Annotated[KeyHeader | None, _KEY_HEADER] = None
    streaming: Annotated[
        bool, Meta(description="Whether it sends a task's updates as events. If not, it is polled.")
    ] = False
    skills: Annotated[
        dict[CapabilityId, Label],
        Meta(description="By capability id, its skill's id, where the two differ."),
    ] = field(default_factory=dict)

    def require_routes(self, capability_ids: Collection[str]) -> None:
        """Every capability has a skill, since that defaults to its id."""


class McpRuntime(ForeignRuntime, frozen=True, kw_only=True, tag="mcp"):
    """With no `url`, it runs on its seller's machine behind `piecework bridge`."""

    key_header: Annotated[KeyHeader | None, _KEY_HEADER] = None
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


class ChatRoute(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """How a model or a function is asked to do one capability."""

    instructions: Annotated[
        str,
        Meta(max_length=limits.INSTRUCTION_CHARS),
        Meta(description="The system message. A customer's input is never part of it."),
    ] = ""
    function: Annotated[
        Label | None, Meta(description="The function tool that this capability stands for.")
    ] = None
    outputs: Annotated[
        _Outputs,
        Meta(
            description="JSON Schemas by the agent's own names. With none, the answer is plain "
            "text."
        ),
    ] = {}
    optional_outputs: Annotated[
        _Outputs, Meta(description="The same, for those that an answer may lack.")
    ] = {}
    sends_fields: Annotated[
        bool,
        Meta(
            description="The model is another Piecework's capability, which takes its fields as "
            "`input`."
        ),
    ] = False
    max_answer_tokens: Annotated[
        int,
        Meta(ge=1, le=limits.METER_UNITS),
        Meta(
            description="The longest answer. It is shorter if the attempt's allowance of tokens "
            "leaves less after the prompt."
        ),
    ] = 4_096
    temperature: Annotated[
        Annotated[float, Meta(ge=0, le=2)] | None,
        Meta(description="From 0 to 2. By default, the endpoint's own."),
    ] = None

    def __post_init__(self) -> None:
        for schema in (self.outputs | self.optional_outputs).values():
            require_schema(schema)


# Where no model is named, the endpoint runs function calls.
class OpenAiRuntime(ForeignRuntime, frozen=True, kw_only=True, tag="openai"):
    """An endpoint that speaks OpenAI's chat completions."""

    model: Annotated[
        Label | None,
        Meta(description="The model to ask. Without one, the endpoint runs function calls."),
    ] = None
    routes: Annotated[dict[CapabilityId, ChatRoute], Meta(description="By capability id.")]

    def only_reads(self, capability_id: str) -> bool:
        """A model only writes an answer. A function, or another marketplace's agent, may act."""
        return self.model is not None and not self.routes[capability_id].sends_fields

    def require_routes(self, capability_ids: Collection[str]) -> None:
        _require_each_routed(capability_ids, self.routes)
        for capability_id in capability_ids:
            if self.url and not (self.model or self.routes[capability_id].function):
                raise ValueError(f'"{capability_id}" needs runtime.model, or a function to call')


class Auth(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Where the listing's credential goes. That of `basic` is `USER:PASSWORD`."""

    scheme: Annotated[
        Literal["bearer", "basic", "header", "query", "cookie"],
        Meta(description="The first two use the `Authorization` header. The others need a `name`."),
    ]
    name: Annotated[Label | None, Meta(description="Of the header, query parameter or cookie.")] = (
        None
    )

    def __post_init__(self) -> None:
        if (self.name is None) != (self.scheme in ("bearer", "basic")):
            raise ValueError("header, query and cookie need a name; bearer and basic take none")


class Style(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How a parameter is written. The defaults are OpenAPI's for its place."""

    style: Annotated[
        StyleName | None, Meta(description="One of OpenAPI's styles, or `json` for a JSON text.")
    ] = None
    explode: Annotated[
        bool | None, Meta(description="Whether each item or key is written separately.")
    ] = None
    keys: Annotated[
        tuple[str, ...] | None,
        Meta(
            description="An exploded object's keys become parameters, so one of these must say "
            "which it may have."
        ),
    ] = None
    any_keys_but: Annotated[
        tuple[str, ...] | None,
        Meta(description="In place of `keys`, those that the object may not have."),
    ] = None
    allow_reserved: Annotated[
        bool, Meta(description="Whether characters such as `/` and `:` are sent unescaped.")
    ] = False
    content_type: Annotated[
        Label | None, Meta(description="The media types that a part of a multipart form may have.")
    ] = None


class HttpRoute(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The request that does one capability."""

    method: Annotated[Method, Meta(description="The request's HTTP method.")] = "GET"
    path: Annotated[
        _Path,
        Meta(
            description="Follows the `url`. `{id}` stands for the input `path.id`. It may end in "
            "a fixed query."
        ),
    ]
    url: Annotated[
        Url | None,
        Meta(description="In place of the runtime's. On another origin it gets no credential."),
    ] = None
    styles: Annotated[
        dict[str, Style], Meta(description="By place and name, such as `query.ids`.")
    ] = {}
    content_type: Annotated[
        Label,
        Meta(
            description="The body's media type: JSON, a URL-encoded or multipart form, text, or "
            "the types that a file may have."
        ),
    ] = "application/json"
    requires_body: Annotated[
        bool, Meta(description="Whether an empty object is sent where the input has no `body`.")
    ] = False
    body_properties: Annotated[
        tuple[str, ...], Meta(description="The properties that the input `rest` may not set.")
    ] = ()
    accept: Annotated[
        Label | None,
        Meta(description="The media types that the answer may have. By default, it may have any."),
    ] = None
    answer_properties: Annotated[
        tuple[str, ...], Meta(description="The properties that the output `rest` does not hold.")
    ] = ()


# A call's input has the parts `path`, `query`, `header`, `cookie`, `body` and `rest`.
class OpenApiRuntime(ForeignRuntime, frozen=True, kw_only=True, tag="openapi"):
    """A web API."""

    auth: Annotated[Auth, Meta(description="How the credential is sent.")] = Auth("bearer")
    routes: Annotated[dict[CapabilityId, HttpRoute], Meta(description="By capability id.")]

    def only_reads(self, capability_id: str) -> bool:
        return self.routes[capability_id].method in SAFE_METHODS

    def require_routes(self, capability_ids: Collection[str]) -> None:
        _require_each_routed(capability_ids, self.routes)


class ActorRoute(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The actor that does one capability."""

    actor: Annotated[
        Annotated[str, Meta(pattern=ACTOR_PATTERN)] | None,
        Meta(description="`USER/NAME` or an id. Null in a draft."),
    ] = None
    build: Annotated[Label | None, Meta(description="The tag or number of the actor's build.")] = (
        None
    )
    memory_megabytes: Annotated[
        Annotated[int, Meta(ge=128)] | None,
        Meta(description="The run's memory. By default, the actor's own."),
    ] = None
    max_items: Annotated[
        int,
        Meta(ge=1, le=limits.ITEMS_PER_RUN),
        Meta(description="The most items that are read from a run's dataset."),
    ] = 1_000
    max_charge_usd: Annotated[
        Money | None,
        Meta(description="The most that a run may cost. By default, the most that it can earn."),
    ] = None
    input: Annotated[
        dict[str, Any], Meta(description="The seller's own settings, which outrank the customer's.")
    ] = {}


# Its `url` is that of Apify's API.
class ApifyRuntime(ForeignRuntime, frozen=True, kw_only=True, tag="apify"):
    """Actors on Apify."""

    routes: Annotated[dict[CapabilityId, ActorRoute], Meta(description="By capability id.")]

    def require_routes(self, capability_ids: Collection[str]) -> None:
        _require_each_routed(capability_ids, self.routes)
        for capability_id in capability_ids:
            if self.url and self.routes[capability_id].actor is None:
                raise ValueError(f'the route of "{capability_id}" needs an actor, as USER/NAME')
