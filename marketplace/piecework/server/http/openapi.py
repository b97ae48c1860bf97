"""The OpenAPI document, generated from the routes and from the structs that they decode.

A route declares its body with `takes=` (and `may_be_empty=`), its other parameters with `reads=`,
and further statuses with `also=`. Its response is its return type, or bytes of the media types in
`gives=`. A route with `foreign=True` speaks another protocol, and may give errors in that
protocol's format. The name of a route's function is its public `operationId`, so it must not
change.
"""

import asyncio
import inspect
from collections.abc import Collection, Iterable
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, get_args, get_origin, get_type_hints

from litestar import Litestar, Response
from litestar.handlers import HTTPRouteHandler
from litestar.response import ServerSentEvent
from litestar.routes import BaseRoute, HTTPRoute
from msgspec import Struct, json

from piecework.server.http.problems import MEDIA_TYPE, HttpProblem
from piecework_schemas import fields, imports, limits, payouts, refunds, topups
from piecework_schemas.money import Money
from piecework_schemas.names import PYTHONS_END

Json = dict[str, Any]

_SCHEMA_REF_PREFIX = "#/components/schemas/"
#: Public names for the structs whose own names clash, or say too little outside their modules.
_PUBLIC_NAMES = {
    fields.Rejection: "FieldRejection",
    refunds.Rejection: "ContestRejection",
    imports.Difference: "ImportDifference",
    topups.Difference: "StripeDifference",
    fields.Import: "DictionaryImport",
    payouts.Run: "PayoutRun",
    payouts.RunLine: "PayoutRunLine",
    payouts.RunRequest: "PayoutRunRequest",
}
JSON, EVENTS = "application/json", "text/event-stream"
#: A body that another protocol describes.
FOREIGN = dict[str, Any]
_EMPTY = (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)

#: The tags, in the order in which a newcomer needs them.
_TAGS = (
    "Tasks",
    "Search",
    "Catalog",
    "Dictionary",
    "Files",
    "Accounts and keys",
    "Top-ups",
    "Subscriptions",
    "Statements",
    "Labels and budgets",
    "Refunds",
    "Ratings and trials",
    "Cases and comparisons",
    "Releases",
    "Quarantines",
    "Traces",
    "Memory",
    "Webhooks",
    "Imports",
    "Payouts",
    "MCP and A2A",
    "OpenAI",
    "Oversight",
    "After a restore",
    "Signing in",
    "Health and audit",
    "Activity",
)


class Parameter(Struct, frozen=True, rename={"place": "in"}):
    name: str
    place: str
    description: str
    schema: Json = {}
    required: bool = False

    def __post_init__(self) -> None:
        self.schema.setdefault("type", "string")


def query(name: str, description: str, **schema: object) -> Parameter:
    return Parameter(name, "query", description, schema)


def tagged(tag: str, *routes: HTTPRouteHandler) -> tuple[HTTPRouteHandler, ...]:
    """Puts routes under one OpenAPI tag. A Litestar `Router` for each would slow every start."""
    for route in routes:
        route.tags = [tag]
    return routes


PAGED = (
    query("cursor", "The `next` of the page before."),
    query("limit", "100 by default.", type="integer", minimum=1, maximum=limits.PAGE_ITEMS),
)
PREFER = Parameter("Prefer", "header", "`wait=SECONDS` holds the answer until the task is at rest.")
IDEMPOTENCY_KEY = Parameter("Idempotency-Key", "header", "Makes the request count only once.")


async def document_of(app: Litestar) -> bytes:
    """Generated once, in a thread, because it would block the event loop for too long."""
    if "reference" not in app.state:
        app.state.reference = await asyncio.to_thread(openapi_document, app.routes)
    document: bytes = app.state.reference
    return document


def openapi_document(routes: Iterable[BaseRoute]) -> bytes:
    handlers = [
        (route, handler)
        for route in routes
        if isinstance(route, HTTPRoute)
        for handler in route.route_handlers
        if handler.include_in_schema is not False
    ]
    kinds = {kind for _, each in handlers for kind in (each.opt.get("takes"), _response_type(each))}
    kinds = {kind for kind in kinds if kind not in (None, bytes, ServerSentEvent)} | {HttpProblem}
    by_kind, schemas = _components(kinds)
    paths: dict[str, Json] = {}
    for route, handler in handlers:
        for method in sorted(handler.http_methods):
            operation = _operation(route, handler, by_kind)
            paths.setdefault(route.path_format, {})[method.lower()] = operation
    return json.encode(_document(paths, schemas))


def _document(paths: Json, schemas: Json) -> Json:
    return {
        "openapi": "3.1.0",
        "info": {"title": "Piecework", "version": version("piecework")},
        "security": [{"key": []}],
        "tags": [{"name": name} for name in _TAGS],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: HTTPRoute, handler: HTTPRouteHandler, schemas: dict[Any, Json]) -> Json:
    in_path = [Parameter(name, "path", "", required=True) for name in route.path_parameters]
    operation: Json = {
        "operationId": handler.handler_name,
        "tags": handler.tags,
        "description": inspect.getdoc(handler.fn),
        "parameters": [*in_path, *handler.opt.get("reads", ())],
        "responses": _responses(handler, schemas) | {"default": _error_response(handler, schemas)},
    }
    if takes := handler.opt.get("takes"):
        is_required = not handler.opt.get("may_be_empty")
        operation["requestBody"] = {"required": is_required, "content": _content(takes, schemas)}
    if handler.opt.get("public"):
        operation["security"] = [{}, {"key": []}]
    return operation


def _responses(handler: HTTPRouteHandler, schemas: dict[Any, Json]) -> Json:
    content: Json = {media_type: {} for media_type in handler.opt.get("gives", ())}
    content = content or _content(_response_type(handler), schemas)
    return {
        str(status.value): {"description": f"{status.phrase}."}
        | ({"content": content} if content and status not in _EMPTY else {})
        for status in map(HTTPStatus, (handler.status_code, *handler.opt.get("also", ())))
    }


def _error_response(handler: HTTPRouteHandler, schemas: dict[Any, Json]) -> Json:
    content = {MEDIA_TYPE: {"schema": schemas[HttpProblem]}}
    retry_after = {"description": "Seconds, with a 429 or a 503.", "schema": {"type": "integer"}}
    return {
        "description": "Refused.",
        "headers": {"Retry-After": retry_after},
        "content": content | ({JSON: {}} if handler.opt.get("foreign") else {}),
    }


def _response_type(handler: HTTPRouteHandler) -> Any:
    kind = get_type_hints(handler.fn)["return"]
    kind = get_args(kind)[0] if get_origin(kind) is Response else kind
    return None if kind is type(None) else kind


def _content(kind: Any, schemas: dict[Any, Json]) -> Json:
    if kind is None:
        return {}
    if kind is ServerSentEvent:
        return {EVENTS: {}}
    return {"*/*": {}} if kind is bytes else {JSON: {"schema": schemas[kind]}}


def _components(kinds: Collection[Any]) -> tuple[dict[Any, Json], Json]:
    """The schema of each type, and the named schemas that those refer to."""
    every = [*kinds, *_PUBLIC_NAMES]
    references, schemas = json.schema_components(
        every, schema_hook=_money, ref_template=_SCHEMA_REF_PREFIX + "{name}"
    )
    by_kind = dict(zip(every, references, strict=True))
    renamed = {
        by_kind[kind]["$ref"].removeprefix(_SCHEMA_REF_PREFIX): name
        for kind, name in _PUBLIC_NAMES.items()
    }
    names = {given: _public_name(given, renamed) for given in schemas}
    named = {
        name: _published(schemas[given], names) | {"title": name} for given, name in names.items()
    }
    return _published(by_kind, names), dict(sorted(named.items()))


def _public_name(given: str, renamed: dict[str, str]) -> str:
    if given.startswith("Page_"):
        return _public_name(given.removeprefix("Page_").removesuffix("_"), renamed) + "Page"
    return renamed.get(given, given)


def _published(part: Any, names: dict[str, str]) -> Any:
    """With the public names, and with patterns that need no look-ahead, which many clients lack."""
    if isinstance(part, dict):
        return {key: _published(each, names) for key, each in part.items()}
    if isinstance(part, list):
        return [_published(each, names) for each in part]
    if isinstance(part, str) and part.startswith(_SCHEMA_REF_PREFIX):
        return _SCHEMA_REF_PREFIX + names[part.removeprefix(_SCHEMA_REF_PREFIX)]
    return part.replace(PYTHONS_END, "$") if isinstance(part, str) else part


def _money(kind: type) -> Json:
    if kind is Money:
        pattern = r"^-?[0-9]+(\.[0-9]{1,6})?$"
        return {"type": "string", "format": "decimal", "pattern": pattern, "examples": ["0.100000"]}
    raise NotImplementedError(kind)
