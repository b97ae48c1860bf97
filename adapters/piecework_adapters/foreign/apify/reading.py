"""An actor as an agent with one capability: from its input schema, actor.json or a build."""

from collections.abc import Iterator
from typing import Any

from piecework_adapters.foreign import documents
from piecework_adapters.foreign.agents import ForeignAgent, ForeignField, Operation, Origin
from piecework_adapters.foreign.apify.addresses import actor_of
from piecework_adapters.foreign.apify.editors import (
    as_json_schema,
    danger_of,
    plain_text,
    uses_the_token,
)
from piecework_adapters.foreign.loose import table, text
from piecework_adapters.foreign.schemas import Schemas
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.runtimes.apify import ITEMS, ActorRoute, ApifyRuntime

_TIMEOUT_SECONDS = 300
_UNBOUND = "An input schema does not name its actor. Import it again with --actor USER/NAME."
_IS_TRUNCATED = ForeignField(
    name="is_truncated",
    path="is_truncated",
    description="Whether more was found than the result holds.",
    schema={"type": "boolean"},
    required=False,
)


def read(document: Any, origin: Origin) -> ForeignAgent:
    definition, schema = _parts(table(document))
    actor = actor_of(origin)
    route = ActorRoute(actor=actor.name if actor else None)
    title = text(schema.get("title")).removesuffix(" Input").removesuffix(" input")
    name = text(definition.get("name")) or _short_name(route.actor) or title
    about = plain_text(definition.get("description")) or plain_text(schema.get("description"))
    fields, properties = _fields(schema), table(schema.get("properties"))
    dangers = {name: danger for name, entry in properties.items() if (danger := danger_of(entry))}
    is_exposed = any(f.required and uses_the_token(properties.get(f.name)) for f in fields)
    operation = Operation(
        name="run",
        description=about or f"Runs the actor {name}.",
        inputs=tuple(field for field in fields if field.required or field.name not in dangers),
        outputs=(_items(definition), _IS_TRUNCATED),
        route=route,
        effects="destructive" if is_exposed else "unknown",
        timeout_seconds=_TIMEOUT_SECONDS,
        meters={ITEMS: route.max_items},
    )
    url = actor.api if actor else None
    return ForeignAgent(
        name=name,
        version=text(definition.get("version")),
        description=operation.description,
        operations=[operation],
        warnings=[*([] if actor else [_UNBOUND]), *_warnings(fields, dangers)],
        runtime=lambda routes: ApifyRuntime(url=url, routes=dict(routes)),
    )


def _parts(document: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The actor's definition, and its input schema."""
    if document.keys() & {"properties", "schemaVersion"}:
        return {}, document
    build = table(document.get("data", document))
    definition = table(build.get("actorDefinition", build))
    if isinstance(schema := definition.get("input"), dict):
        return definition, schema
    if isinstance(saved := build.get("inputSchema"), str):
        return definition, table(documents.parse(saved.encode()))
    if isinstance(schema, str):
        raise InvalidRequest(f"The input schema is in {quoted(schema)}. Import that file.")
    if "actorDefinition" in build:
        return definition, {}
    raise InvalidRequest('This is not an actor\'s input schema: it has no "properties".')


def _fields(schema: dict[str, Any]) -> tuple[ForeignField, ...]:
    entries = table(schema.get("properties"))
    properties = {name: as_json_schema(entry) for name, entry in entries.items()}
    return Schemas(schema).fields(schema | {"properties": properties})


def _items(definition: dict[str, Any]) -> ForeignField:
    described = table(table(table(definition.get("storages")).get("dataset")).get("fields"))
    listing = {
        "type": "array",
        "description": "The records that a run found.",
        "items": described or {"type": "object"},
    }
    return Schemas(described).field("dataset_items", "items", listing, required=True)


def _short_name(actor: str | None) -> str:
    """An id says nothing."""
    return (actor or "").replace("~", "/").partition("/")[2]


def _warnings(fields: tuple[ForeignField, ...], dangers: dict[str, str]) -> Iterator[str]:
    for field in fields:
        if danger := dangers.get(field.name):
            advice = (
                "Customers can set it until you take it out of the inputs and fix its value in "
                "the route's input."
            )
            outcome = advice if field.required else "It is not offered to customers."
            yield f"The input {quoted(field.name)} {danger}. {outcome}"
