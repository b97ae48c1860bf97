"""What an operation takes: its parameters and its body, as named fields."""

import re
from typing import Any, get_args

from msgspec.structs import replace

from piecework_adapters.foreign.agents import ForeignField
from piecework_adapters.foreign.http_answers import medium_of
from piecework_adapters.foreign.loose import table, text
from piecework_adapters.foreign.openapi.media import FILE, Media, best_media, file_schema
from piecework_adapters.foreign.openapi.styles import PLACEHOLDER, is_own_header
from piecework_adapters.foreign.schema_references import UnresolvedReference
from piecework_adapters.foreign.schemas import Schemas, path_to
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.runtimes.openapi import Auth, Style, StyleName

_PLACES_BESIDE_THE_PATH = ("query", "header", "cookie")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SCALARS = frozenset({"string", "integer", "number", "boolean", "null"})


class Inputs:
    """Raises `InvalidRequest` where the operation could not be called."""

    def __init__(self, schemas: Schemas, auth: Auth | None) -> None:
        self._schemas = schemas
        self._auth = auth
        self._fields: list[ForeignField] = []
        self.styles: dict[str, Style] = {}
        self.content_type = "application/json"
        self.requires_body = False

    @property
    def fields(self) -> tuple[ForeignField, ...]:
        return within_limit(self._fields)

    def add_parameters(self, path: str, parameters: list[dict[str, Any]]) -> None:
        declared = {each["name"]: each for each in parameters if each["in"] == "path"}
        in_path = [
            declared.get(name, {"name": name, "in": "path"}) | {"required": True}
            for name in dict.fromkeys(PLACEHOLDER.findall(path))
        ]
        others = [each for each in parameters if each["in"] in _PLACES_BESIDE_THE_PATH]
        names = [each["name"] for each in parameters]
        for parameter in in_path + others:
            if self._is_the_customers(parameter["in"], parameter["name"]):
                self._add_parameter(parameter, names)

    def add_body(self, body: dict[str, Any]) -> None:
        if (media := best_media(body.get("content"), self._schemas)) is None:
            return
        shape = self._schemas.shape(media.schema)
        if shape.unresolved and not shape.properties:
            raise UnresolvedReference(shape.unresolved)
        self.content_type = media.media_type
        properties = self._schemas.fields(media.schema, "body")
        if not properties or "array" in shape.types:
            self._add_whole_body(body, media)
        elif media.medium in ("text", "file"):
            raise InvalidRequest(
                f"Its body is an object in {quoted(media.media_type)}, which cannot be written. "
                "Offer JSON or a form as well."
            )
        else:
            self._add_properties(properties, media)

    def _is_the_customers(self, place: str, name: str) -> bool:
        auth = self._auth
        if auth and auth.scheme == place and (auth.name or "").lower() == name.lower():
            return False
        return place != "header" or bool(_HEADER_NAME.fullmatch(name) and not is_own_header(name))

    def _add_parameter(self, parameter: dict[str, Any], names: list[str]) -> None:
        name, place = parameter["name"], parameter["in"]
        media = best_media(parameter.get("content"), self._schemas)
        schema = media.schema if media else parameter.get("schema", {})
        is_required = parameter.get("required") is True
        if is_required and (reference := self._schemas.shape(schema).unresolved):
            raise UnresolvedReference(reference)
        field = self._schemas.field(name, path_to(name, place), schema, required=is_required)
        if not field.schema.keys() & {"type", "anyOf"} and not media:
            field = replace(field, schema={"type": "string"} | field.schema)
        self._fields.append(_described(field, parameter))
        written = {"contentType": media.media_type} if media else parameter
        self._add_style(place, field, written, names)

    def _add_properties(self, properties: tuple[ForeignField, ...], media: Media) -> None:
        self.requires_body = True
        if media.medium == "json":
            self._fields += properties
            return
        members = self._schemas.members(media.schema)
        for field in properties:
            if media.medium == "form":
                self._add_style("body", field, table(media.encoding.get(field.name)), [*members])
            elif files := file_schema(members[field.name], self._schemas):
                field = replace(field, schema=files)
            self._fields.append(field)

    def _add_whole_body(self, body: dict[str, Any], media: Media) -> None:
        name, is_required = text(body.get("name")) or "body", body.get("required") is True
        field = self._schemas.field(name, "body", media.schema, required=is_required)
        if media.medium == "file":
            field = replace(field, name="file", schema=FILE, required=True)
        elif media.medium == "text" and field.schema.get("type") != "string":
            field = replace(field, schema={"type": "string"})
        elif field.schema.get("additionalProperties") is False and "anyOf" not in field.schema:
            self.requires_body = is_required
            return
        self._fields.append(_described(field, body))

    def _add_style(
        self, place: str, field: ForeignField, written: dict[str, Any], names: list[str]
    ) -> None:
        style = _style(place, written, field.schema)
        is_spread = place not in ("path", "header") and style.style is None
        is_matrix = style.style == "matrix" and style.explode
        if ((is_spread and style.explode is None) or is_matrix) and "object" in _types(
            field.schema
        ):
            others = tuple(name for name in names if name != field.name)
            own = tuple(key for key in field.schema.get("properties", ()) if key not in others)
            style = replace(style, keys=own) if own else replace(style, any_keys_but=others)
        if style != Style():
            self.styles[f"{place}.{field.name}"] = style


def within_limit(fields: list[ForeignField]) -> tuple[ForeignField, ...]:
    """All that are required, and as many of the others as a capability has room for."""
    if len(fields) <= limits.FIELDS_PER_CAPABILITY:
        return tuple(fields)
    room = limits.FIELDS_PER_CAPABILITY - sum(field.required for field in fields)
    if room < 0:
        raise InvalidRequest(f"It has over {limits.FIELDS_PER_CAPABILITY} required fields.")
    left_out = {field.path for field in [each for each in fields if not each.required][room:]}
    return tuple(field for field in fields if field.path not in left_out)


def _style(place: str, written: dict[str, Any], schema: dict[str, Any]) -> Style:
    """Only what differs from the defaults of its place."""
    if medium_of(text(written.get("contentType"))) == "json":
        return Style("json")
    usual = "simple" if place in ("path", "header") else "form"
    name: Any = written["style"] if written.get("style") in get_args(StyleName) else usual
    explode = written.get("explode")
    if name in (usual, "deepObject") and _types(schema) <= _SCALARS:
        return Style()
    is_telling = isinstance(explode, bool) and explode != (name == "form") and name != "deepObject"
    return Style(None if name == usual else name, explode if is_telling else None)


def _types(schema: dict[str, Any]) -> set[str]:
    declared = schema.get("type", "object")
    return set(declared) if isinstance(declared, list) else {declared}


def _described(field: ForeignField, owner: dict[str, Any]) -> ForeignField:
    description = text(owner.get("description"))[: limits.DESCRIPTION_CHARS]
    return replace(field, description=description) if description else field
