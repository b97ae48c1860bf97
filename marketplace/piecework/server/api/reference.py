"""The OpenAPI document, made from the routes and from the structs that they really decode.

A route names its body with `takes=`, its other parameters with `reads=`, and any further
statuses with `also=`. Its answer is its return type.
"""

import asyncio
import inspect
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any, get_args, get_origin, get_type_hints

from litestar import Litestar, Response
from litestar.handlers import HTTPRouteHandler
from litestar.response import ServerSentEvent
from litestar.routes import BaseRoute, HTTPRoute
from msgspec import Struct, json

from piecework.server.api.problems import MEDIA_TYPE, HttpProblem
from piecework_schemas import limits
from piecework_schemas.money import Money

_Json = dict[str, Any]

#: The title of each module of routes, in the order in which a newcomer needs them.
_TAGS = {
    "tasks": "Tasks",
    "search": "Search",
    "agents": "Catalog",
    "fields": "Dictionary",
    "files": "Files",
    "accounts": "Accounts and keys",
    "topups": "Top-ups",
    "subscriptions": "Subscriptions",
    "statements": "Statements",
    "refunds": "Refunds",
    "records": "Ratings and trials",
    "traces": "Traces",
    "memory": "Memory",
    "webhooks": "Webhooks",
    "imports": "Imports",
    "payouts": "Payouts",
    "routes": "MCP and A2A",
    "openai_routes": "OpenAI",
    "oversight": "Oversight",
    "signin": "Signing in",
    "status": "Health and audit",
}


class Parameter(Struct, frozen=True, rename={"place": "in"}):
    name: str
    place: str
    description: str
    schema: _Json = {}
    required: bool = False

    def __post_init__(self) -> None:
        self.schema.setdefault("type", "string")


def query(name: str, description: str, **schema: object) -> Parameter:
    return Parameter(name, "query", description, schema)


PAGED = (
    query("cursor", "The `next` of the page before."),
    query("limit", "100 by default.", type="integer", minimum=1, maximum=limits.PAGE_ITEMS),
)
PREFER = Parameter("Prefer", "header", "`wait=SECONDS` holds the answer until the task is at rest.")
IDEMPOTENCY_KEY = Parameter("Idempotency-Key", "header", "Makes the request count only once.")


async def document_of(app: Litestar) -> bytes:
    """It is made once, which takes too long for the event loop."""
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
    kinds = {kind for _, each in handlers for kind in (each.opt.get("takes"), _answer(each))}
    kinds = {kind for kind in kinds if kind not in (None, bytes, ServerSentEvent)} | {HttpProblem}
    references, schemas = json.schema_components(
        list(kinds), schema_hook=_money, ref_template="#/components/schemas/{name}"
    )
    by_kind = dict(zip(kinds, references, strict=True))
    paths: dict[str, _Json] = {}
    for route, handler in handlers:
        for method in handler.http_methods:
            operation = _operation(route, handler, by_kind)
            paths.setdefault(route.path_format, {})[method.lower()] = operation
    tags = _tags(each for _, each in handlers)
    return json.encode(_document(paths, dict(sorted(schemas.items())), tags))


def _tags(handlers: Iterable[HTTPRouteHandler]) -> list[_Json]:
    used = dict.fromkeys(map(_tag, handlers))
    return [{"name": name} for name in dict.fromkeys([*_TAGS.values(), *used]) if name in used]


def _tag(handler: HTTPRouteHandler) -> str:
    module = handler.fn.__module__.rpartition(".")[2]
    return _TAGS.get(module) or module.replace("_", " ").capitalize()


def _document(paths: _Json, schemas: _Json, tags: list[_Json]) -> _Json:
    return {
        "openapi": "3.1.0",
        "info": {"title": "Piecework", "version": version("piecework")},
        "security": [{"key": []}],
        "tags": tags,
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: HTTPRoute, handler: HTTPRouteHandler, schemas: dict[Any, _Json]) -> _Json:
    statuses = (handler.status_code, *handler.opt.get("also", ()))
    answer = {"description": "Done."} | _content(_answer(handler), schemas)
    problem = {"description": "Refused.", "content": {MEDIA_TYPE: {"schema": schemas[HttpProblem]}}}
    in_path = [Parameter(name, "path", "", required=True) for name in route.path_parameters]
    operation: _Json = {
        "operationId": handler.handler_name,
        "tags": [_tag(handler)],
        "description": inspect.getdoc(handler.fn),
        "parameters": [*in_path, *handler.opt.get("reads", ())],
        "responses": dict.fromkeys(map(str, statuses), answer) | {"default": problem},
    }
    if takes := handler.opt.get("takes"):
        operation["requestBody"] = {"required": True} | _content(takes, schemas)
    if handler.opt.get("public"):
        operation["security"] = [{}, {"key": []}]
    return operation


def _answer(handler: HTTPRouteHandler) -> Any:
    kind = get_type_hints(handler.fn)["return"]
    kind = get_args(kind)[0] if get_origin(kind) is Response else kind
    return None if kind is type(None) else kind


def _content(kind: Any, schemas: dict[Any, _Json]) -> _Json:
    if kind is None:
        return {}
    if kind is ServerSentEvent:
        return {"content": {"text/event-stream": {}}}
    if kind is bytes:
        return {"content": {"*/*": {}}}
    return {"content": {"application/json": {"schema": schemas[kind]}}}


def _money(kind: type) -> _Json:
    if kind is Money:
        pattern = r"^-?\d+(\.\d{1,6})?$"
        return {"type": "string", "format": "decimal", "pattern": pattern, "examples": ["0.100000"]}
    raise NotImplementedError(kind)
