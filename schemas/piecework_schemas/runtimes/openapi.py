"""A web API. A call's input has the parts `path`, `query`, `header`, `cookie` and `body`."""

from collections.abc import Collection
from typing import Annotated, Literal

from msgspec import Meta, Struct

from piecework_schemas import limits
from piecework_schemas.names import CapabilityId, Label, Url
from piecework_schemas.runtimes.foreign import ForeignRuntime
from piecework_schemas.runtimes.routes import require_each_routed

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


class Auth(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Where the listing's credential goes. That of `basic` is `USER:PASSWORD`."""

    scheme: Literal["bearer", "basic", "header", "query", "cookie"]
    name: Label | None = None

    def __post_init__(self) -> None:
        if (self.name is None) != (self.scheme in ("bearer", "basic")):
            raise ValueError("header, query and cookie need a name; bearer and basic take none")


class Style(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How a parameter is written. The defaults are OpenAPI's for its place."""

    style: StyleName | None = None
    explode: bool | None = None
    keys: Annotated[
        tuple[str, ...] | None,
        Meta(
            description="An exploded object's keys become parameters, so one of these must say "
            "which it may have."
        ),
    ] = None
    any_keys_but: tuple[str, ...] | None = None


class HttpRoute(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The request that does one capability."""

    method: Method = "GET"
    path: _Path
    url: Annotated[Url | None, Meta(description="In place of the runtime's.")] = None
    styles: Annotated[
        dict[str, Style], Meta(description="By place and name, such as `query.ids`.")
    ] = {}
    content_type: Label = "application/json"
    requires_body: Annotated[
        bool, Meta(description="Whether an empty object is sent where the input has no `body`.")
    ] = False
    accept: Annotated[
        Label | None,
        Meta(description="What the answer is read as. By default, as what it says that it is."),
    ] = None


class OpenApiRuntime(ForeignRuntime, frozen=True, kw_only=True, tag="openapi"):
    """A web API."""

    auth: Auth = Auth("bearer")
    routes: dict[CapabilityId, HttpRoute]

    def only_reads(self, capability_id: str) -> bool:
        return self.routes[capability_id].method in SAFE_METHODS

    def require_routes(self, capability_ids: Collection[str]) -> None:
        require_each_routed(capability_ids, self.routes)
