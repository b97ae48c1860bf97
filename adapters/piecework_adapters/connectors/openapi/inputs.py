"""Reads an operation's parameters and request body as input fields."""

import re
from typing import Any, get_args

from msgspec.structs import replace

from piecework_adapters.connectors.agents import ForeignField
from piecework_adapters.connectors.documents import as_dict, as_str
from piecework_adapters.connectors.http_responses import medium_of
from piecework_adapters.connectors.json_schema.conversion import Schemas, path_to
from piecework_adapters.connectors.json_schema.references import UnresolvedReference
from piecework_adapters.connectors.openapi.media import FILE, Media, file_schema, listed, offered_in
from piecework_adapters.connectors.openapi.requests import PLACEHOLDER, is_own_header
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.runtimes import Auth, Style, StyleName

_PLACES_BESIDE_THE_PATH = ("query", "header", "cookie")
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_STYLE_KEYS = ("style", "explode", "allowReserved")
_SCALARS = frozenset({"string", "integer", "number", "boolean", "null"})
_REST = ForeignField(
    name="other_properties",
    path="rest",
    description="Properties of the request's body besides the other inputs.",
    schema={"type": "object"},
    required=False,
)


class Inputs:
    """Collects an operation's inputs. Raises `InvalidRequest` if it could not be called."""

    def __init__(self, schemas: Schemas, auth: Auth | None) -> None:
        self._schemas = schemas
        self._auth = auth
        self._fields: list[ForeignField] = []
        self.styles: dict[str, Style] = {}
        self.content_type = "application/json"
        self.requires_body = False
        self.body_properties: tuple[str, ...] = ()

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
        if not (offered := offered_in(body.get("content"), self._schemas)):
            return
        media = offered[0]
        shape = self._schemas.shape(media.schema)
        if shape.unresolved and not shape.properties:
            raise UnresolvedReference(shape.unresolved)
        file_types = [each.written for each in offered if each.medium == "file"]
        self.content_type = listed(file_types) if media.medium == "file" else media.media_type
        properties = self._schemas.fields(media.schema, "body")
        if not properties or "array" in shape.types:
            self._add_whole_body(body, media)
        elif media.medium in ("text", "file"):
            raise InvalidRequest(
                f"Its body is an object in {quoted(media.media_type)}, which cannot be written. "
                "Offer JSON or a form as well."
            )
        else:
            # Most documents that leave `required` out need their bodies all the same.
            is_optional = not body.get("required", not shape.is_nullable)
            self.requires_body = not (is_optional and any(each.required for each in properties))
            if not self.requires_body:
                properties = tuple(replace(each, required=False) for each in properties)
            self._add_properties(properties, media)

    def _is_the_customers(self, place: str, name: str) -> bool:
        auth = self._auth
        if auth and auth.scheme == place and (auth.name or "").lower() == name.lower():
            return False
        return place != "header" or bool(HEADER_NAME.fullmatch(name) and not is_own_header(name))

    def _add_parameter(self, parameter: dict[str, Any], names: list[str]) -> None:
        name, place = parameter["name"], parameter["in"]
        media = next(iter(offered_in(parameter.get("content"), self._schemas)), None)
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
        if media.medium == "json":
            self._fields += properties
            if self._schemas.shape(media.schema).is_extensible:
                names = (each.name for each in properties)
                self.body_properties = (*names, *self._schemas.hidden_names(media.schema))
                self._fields.append(_REST)
            return
        members = self._schemas.members(media.schema)
        for field in properties:
            encoding = as_dict(media.encoding.get(field.name))
            files = media.medium == "multipart" and file_schema(members[field.name], self._schemas)
            field = replace(field, schema=files) if files else field
            self._fields.append(field)
            self._add_encoding(field, encoding, media, [*members], is_file=bool(files))

    def _add_encoding(
        self,
        field: ForeignField,
        encoding: dict[str, Any],
        media: Media,
        names: list[str],
        *,
        is_file: bool,
    ) -> None:
        """A form's field is written in its style if it has one, and otherwise by its media type."""
        has_style = not (is_file or encoding.keys().isdisjoint(_STYLE_KEYS))
        content_type = as_str(encoding.get("contentType"))[: limits.MEDIA_TYPE_CHARS]
        if has_style:
            self._add_style("body", field, encoding | {"contentType": ""}, names)
        elif media.medium == "form":
            if medium_of(content_type) == "json":
                self.styles[f"body.{field.name}"] = Style("json")
        elif content_type and content_type.isprintable():
            self.styles[f"body.{field.name}"] = Style(content_type=content_type)

    def _add_whole_body(self, body: dict[str, Any], media: Media) -> None:
        name, is_required = as_str(body.get("name")) or "body", body.get("required") is True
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
        if written.get("allowReserved") is True and place in ("query", "body"):
            style = replace(style, allow_reserved=True)
        if style != Style():
            self.styles[f"{place}.{field.name}"] = style


def within_limit(fields: list[ForeignField]) -> tuple[ForeignField, ...]:
    """All required fields, and as many optional ones as a capability has room for."""
    if len(fields) <= limits.FIELDS_PER_CAPABILITY:
        return tuple(fields)
    optional = [each for each in fields if not each.required and each.path != "rest"]
    room = limits.FIELDS_PER_CAPABILITY - len(fields) + len(optional)
    if room < 0:
        raise InvalidRequest(f"It has over {limits.FIELDS_PER_CAPABILITY} required fields.")
    left_out = {field.path for field in optional[room:]}
    return tuple(field for field in fields if field.path not in left_out)


def _style(place: str, written: dict[str, Any], schema: dict[str, Any]) -> Style:
    """A parameter's serialization style, less the defaults of its location."""
    if medium_of(as_str(written.get("contentType"))) == "json":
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
    description = as_str(owner.get("description"))[: limits.DESCRIPTION_CHARS]
    return replace(field, description=description) if description else field
