"""The OpenAPI document, generated from the routes and from the structs that they decode.

A route declares its body with `takes=` (and `may_be_empty=`), its other parameters with `reads=`,
and further statuses with `also=`. Its response is its return type, or bytes of the media types in
`gives=`. A route with `foreign=True` speaks another protocol, and may give errors in that
protocol's format. The name of a route's function is its public `operationId`, so it must not
change.
"""

import asyncio
import inspect
from collections.abc import Iterable
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, get_args, get_origin, get_type_hints

from litestar import Litestar, Response
from litestar.handlers import HTTPRouteHandler
from litestar.response import ServerSentEvent
from litestar.routes import BaseRoute, HTTPRoute
from msgspec import Struct, json

from piecework.server.http.named_schemas import NamedSchemas, named_schemas
from piecework.server.http.problems import MEDIA_TYPE, HttpProblem
from piecework_schemas import limits

Json = dict[str, Any]

JSON, EVENTS = "application/json", "text/event-stream"
#: A body that another protocol describes.
FOREIGN = dict[str, Any]
_NOT_JSON = {None, bytes, ServerSentEvent}
_EMPTY = (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)

#: The tags, in the order in which a newcomer needs them.
_TAGS = (
    "Tasks",
    "Batches",
    "Schedules",
    "Search",
    "Catalog",
    "Dictionary",
    "Files",
    "Accounts and keys",
    "Members",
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
    "Site and terms",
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


def titled(document: bytes, title: str) -> bytes:
    """The document under the marketplace's own name. Its first title is that of `info`."""
    return document.replace(b'"title":"Piecework"', b'"title":' + json.encode(title), 1)


def openapi_document(routes: Iterable[BaseRoute]) -> bytes:
    handlers = [
        (route, handler)
        for route in routes
        if isinstance(route, HTTPRoute)
        for handler in route.route_handlers
        if handler.include_in_schema is not False
    ]
    schemas = named_schemas(
        sent={each.opt.get("takes") for _, each in handlers} - _NOT_JSON,
        received={_response_type(each) for _, each in handlers} - _NOT_JSON | {HttpProblem},
    )
    paths: dict[str, Json] = {}
    for route, handler in handlers:
        for method in sorted(handler.http_methods):
            operation = _operation(route, handler, schemas)
            paths.setdefault(route.path_format, {})[method.lower()] = operation
    return json.encode(_document(paths, schemas.named))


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


def _operation(route: HTTPRoute, handler: HTTPRouteHandler, schemas: NamedSchemas) -> Json:
    in_path = [Parameter(name, "path", "", required=True) for name in route.path_parameters]
    operation: Json = {
        "operationId": handler.handler_name,
        "tags": handler.tags,
        "description": inspect.getdoc(handler.fn),
        "parameters": [*in_path, *handler.opt.get("reads", ())],
        "responses": _responses(handler, schemas.received)
        | {"default": _error_response(handler, schemas.received)},
    }
    if takes := handler.opt.get("takes"):
        is_required = not handler.opt.get("may_be_empty")
        content = _content(takes, schemas.sent)
        operation["requestBody"] = {"required": is_required, "content": content}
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
