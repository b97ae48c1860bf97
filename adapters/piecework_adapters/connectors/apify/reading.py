"""Reads an Apify actor's input schema, actor.json or build as an agent with one operation."""

import html
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from yarl import URL

from piecework_adapters.connectors import documents
from piecework_adapters.connectors.agents import ForeignAgent, ForeignField, Operation, Source
from piecework_adapters.connectors.documents import as_dict, as_str
from piecework_adapters.connectors.json_schema.conversion import Schemas
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.runtimes import ACTOR_PATTERN, ITEMS, ActorRoute, ApifyRuntime

_API = "https://api.apify.com/v2"
_IN_THE_API = re.compile(r"(?P<api>.*/v2)/(?:acts|actors)/(?P<actor>[^/]+)(?:/builds/default)?/?")
_ON_THE_SITE = {
    "apify.com": re.compile(r"/(?P<actor>[^/]+/[^/]+)(?:/.*)?"),
    "console.apify.com": re.compile(r"/actors/(?P<actor>[^/]+)(?:/.*)?"),
}
_EXAMPLE_CHARS = 200
_CODE = "is code, which runs with your Apify token within its reach"
_STORAGE = "names storage in your Apify account"
_TAG = re.compile(r"</?(?P<name>[a-zA-Z]+)(?:\s[^<>]*)?/?>")
_TEXT = {"type": "string"}
_TEXTS = {"type": "array", "items": _TEXT}
_TIMEOUT_SECONDS = 300
_UNBOUND = "An input schema does not name its actor. Give --actor USER/NAME."
_IS_TRUNCATED = ForeignField(
    name="is_truncated",
    path="is_truncated",
    description="Whether more was found than the result holds.",
    schema={"type": "boolean"},
    required=False,
)


def read(document: Any, source: Source) -> ForeignAgent:
    definition, schema = _parts(as_dict(document))
    actor = actor_of(source)
    route = ActorRoute(actor=actor.name if actor else None)
    title = as_str(schema.get("title")).removesuffix(" Input").removesuffix(" input")
    name = as_str(definition.get("name")) or _short_name(route.actor) or title
    about = _plain_text(definition.get("description")) or _plain_text(schema.get("description"))
    fields, properties = _fields(schema), as_dict(schema.get("properties"))
    dangers = {name: danger for name, entry in properties.items() if (danger := _danger_of(entry))}
    is_exposed = any(f.required and _uses_the_token(properties.get(f.name)) for f in fields)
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
        version=as_str(definition.get("version")),
        description=operation.description,
        operations=[operation],
        warnings=[*([] if actor else [_UNBOUND]), *_warnings(fields, dangers)],
        runtime=lambda routes: ApifyRuntime(url=url, routes=dict(routes)),
    )


class _Actor(NamedTuple):
    api: str
    name: str


def actor_of(source: Source) -> _Actor | None:
    found = actor_at(source.url) or actor_at(source.source_url)
    if (name := source.target or (found and found.name)) is None:
        return None
    if not re.match(ACTOR_PATTERN, name):
        raise InvalidRequest(f"{quoted(name)} is not an actor. Give USER/NAME, or the actor's id.")
    if source.url and not actor_at(source.url):
        return _Actor(source.url, name)
    return _Actor(found.api if found else _API, name)


def actor_at(address: str | None) -> _Actor | None:
    """The actor behind the URL of its page in the store or the console, or its URL in the API."""
    try:
        url = URL(address or "")
    except ValueError:
        return None
    page = _ON_THE_SITE.get((url.host or "").removeprefix("www."))
    if page and (found := page.fullmatch(url.path)):
        return _Actor(_API, found["actor"])
    if url.host and (found := _IN_THE_API.fullmatch(url.path)):
        return _Actor(str(url.with_path(found["api"])), found["actor"].replace("~", "/"))
    return None


def path_of(actor: str) -> str:
    return f"actors/{actor.replace('/', '~')}"


def _list_of(*required: str, **optional: Any) -> dict[str, Any]:
    properties = dict.fromkeys(required, _TEXT) | optional
    return {"items": {"type": "object", "properties": properties, "required": list(required)}}


_IMPLIED: dict[str, dict[str, Any]] = {
    "stringList": {"items": _TEXT},
    "keyValue": _list_of("key", "value"),
    "globs": _list_of("glob"),
    "pseudoUrls": _list_of("purl"),
    "requestListSources": _list_of(url=_TEXT, requestsFromUrl=_TEXT, method=_TEXT),
    "proxy": {
        "properties": {
            "useApifyProxy": {"type": "boolean"},
            "apifyProxyGroups": _TEXTS,
            "apifyProxyCountry": _TEXT,
            "proxyUrls": _TEXTS,
        }
    },
}


def _as_json_schema(written: Any) -> dict[str, Any]:
    """An input as JSON Schema, with the rules that its `editor` implies."""
    entry = as_dict(written)
    return _IMPLIED.get(as_str(entry.get("editor")), {}) | entry | {"description": _about(entry)}


def _danger_of(written: Any) -> str | None:
    """Why a seller may not want customers to set this input."""
    entry = as_dict(written)
    if entry.get("editor") in ("javascript", "python"):
        return _CODE
    if entry.get("editor") == "resourcePicker" or "resourceType" in entry:
        return _STORAGE
    if entry.get("isSecret") is True:
        return "is a secret, and a task's input is not kept secret"
    return "is hidden by the actor's author" if entry.get("editor") == "hidden" else None


def _uses_the_token(written: Any) -> bool:
    return _danger_of(written) in (_CODE, _STORAGE)


def _plain_text(markup: Any) -> str:
    def gap(tag: re.Match[str]) -> str:
        return " " if tag["name"].lower() in ("br", "p", "li", "div") else ""

    untagged = _TAG.sub(gap, as_str(markup)[: 2 * limits.DESCRIPTION_CHARS])
    return " ".join(html.unescape(untagged).split())


def _about(entry: dict[str, Any]) -> str:
    """An input's description.

    A `prefill` is only an example: unlike a `default`, no run gets it.
    """
    sentences = [_plain_text(entry.get("description")) or _plain_text(entry.get("title"))]
    if unit := as_str(entry.get("unit")):
        sentences.append(f"Unit: {unit}.")
    example = entry.get("prefill", entry.get("example"))
    shown = wire.encode(example).decode()
    if example and len(shown) <= _EXAMPLE_CHARS and entry.get("isSecret") is not True:
        sentences.append(f"For example: {shown}")
    return " ".join(sentences)


def _parts(document: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The actor's definition, and its input schema."""
    if document.keys() & {"properties", "schemaVersion"}:
        return {}, document
    build = as_dict(document.get("data", document))
    definition = as_dict(build.get("actorDefinition", build))
    if isinstance(schema := definition.get("input"), dict):
        return definition, schema
    if isinstance(saved := build.get("inputSchema"), str):
        return definition, as_dict(documents.parse(saved.encode()))
    if isinstance(schema, str):
        raise InvalidRequest(f"The input schema is in {quoted(schema)}. Import that file.")
    if "actorDefinition" in build:
        return definition, {}
    raise InvalidRequest('This is not an actor\'s input schema: it has no "properties".')


def _fields(schema: dict[str, Any]) -> tuple[ForeignField, ...]:
    entries = as_dict(schema.get("properties"))
    properties = {name: _as_json_schema(entry) for name, entry in entries.items()}
    return Schemas(schema).fields(schema | {"properties": properties})


def _items(definition: dict[str, Any]) -> ForeignField:
    described = as_dict(as_dict(as_dict(definition.get("storages")).get("dataset")).get("fields"))
    listing = {
        "type": "array",
        "description": "The records that a run found.",
        "items": described or {"type": "object"},
    }
    return Schemas(described).field("dataset_items", "items", listing, required=True)


def _short_name(actor: str | None) -> str:
    """The NAME of USER/NAME. It is empty for an actor's id, which would make a poor name."""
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
