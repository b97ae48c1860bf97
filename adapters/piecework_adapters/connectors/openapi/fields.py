"""Reads an operation's parameters, request body and responses as input and output fields.

An output's path starts with `status` or `body`, the two parts of a call's data.
"""

import re
from itertools import islice
from typing import Any, NamedTuple, get_args

from msgspec.structs import replace

from piecework_adapters.connectors.agents import ForeignField
from piecework_adapters.connectors.documents import ALTERNATIVES, as_dict, as_str
from piecework_adapters.connectors.http_responses import Medium, medium_of
from piecework_adapters.connectors.json_schema.conversion import Schemas, path_to
from piecework_adapters.connectors.json_schema.dialects import MIN_SIZE_KEYWORDS
from piecework_adapters.connectors.json_schema.references import UnresolvedReference
from piecework_adapters.connectors.openapi.requests import PLACEHOLDER, is_own_header
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, quoted
from piecework_schemas.files import FILE_FORMAT
from piecework_schemas.runtimes import Auth, Style, StyleName

FILE: dict[str, Any] = {"type": "string", "format": FILE_FORMAT}
_BEST_FIRST = ("json", "form", "multipart", "text", "file")
_PLACES_BESIDE_THE_PATH = ("query", "header", "cookie")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SCALARS = frozenset({"string", "integer", "number", "boolean", "null"})
_STATUS = ForeignField(
    name="http_status",
    path="status",
    description="The status of the API's answer.",
    schema={"type": "integer", "minimum": 200, "maximum": 299},
    required=True,
)
_ANY_BODY = ForeignField(
    name="response_body",
    path="body",
    description="The API's answer, which its document does not describe.",
    schema={},
    required=False,
)
_NEVER_BLANK = frozenset({"enum", "format", "pattern"})


class _Media(NamedTuple):
    media_type: str
    medium: Medium
    schema: Any
    encoding: dict[str, Any]


class Inputs:
    """Collects an operation's inputs. Raises `InvalidRequest` if it could not be called."""

    def __init__(self, schemas: Schemas, auth: Auth | None) -> None:
        self._schemas = schemas
        self._auth = auth
        self._fields: list[ForeignField] = []
        self.styles: dict[str, Style] = {}
        self.content_type = "application/json"
        self.requires_body = False

    @property
    def fields(self) -> tuple[ForeignField, ...]:
        return _within_limit(self._fields)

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
        if (media := _best_media(body.get("content"), self._schemas)) is None:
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
        media = _best_media(parameter.get("content"), self._schemas)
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

    def _add_properties(self, properties: tuple[ForeignField, ...], media: _Media) -> None:
        self.requires_body = True
        if media.medium == "json":
            self._fields += properties
            return
        members = self._schemas.members(media.schema)
        for field in properties:
            if media.medium == "form":
                self._add_style("body", field, as_dict(media.encoding.get(field.name)), [*members])
            elif files := _file_schema(members[field.name], self._schemas):
                field = replace(field, schema=files)
            self._fields.append(field)

    def _add_whole_body(self, body: dict[str, Any], media: _Media) -> None:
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
        if style != Style():
            self.styles[f"{place}.{field.name}"] = style


class _Outputs(NamedTuple):
    fields: tuple[ForeignField, ...]
    accept: str | None


def outputs_of(successes: dict[str, dict[str, Any]], schemas: Schemas) -> _Outputs:
    """`successes` are the 2xx responses by status. A field is required if all require it."""
    offered = [_best_media(answer.get("content"), schemas) for answer in successes.values()]
    described = [media for media in offered if media]
    if not described:
        is_empty = bool(successes) and successes.keys() <= {"204", "205"}
        return _Outputs((_STATUS,) if is_empty else (_STATUS, _ANY_BODY), None)
    first, note = (
        described[0],
        as_str([*successes.values()][offered.index(described[0])].get("description")),
    )
    alike = [media for media in described if media.medium == first.medium]
    fields = _fields(alike, note[: limits.DESCRIPTION_CHARS], schemas)
    is_certain = len(alike) == len(offered)
    settled = [_settled(field, is_certain=is_certain) for field in fields]
    if not any(field.required for field in settled):
        settled.append(_STATUS)
    return _Outputs(
        _within_limit(settled), _accept(first) if len(alike) == len(described) else None
    )


def _best_media(content: Any, schemas: Schemas) -> _Media | None:
    """The preferred one of the media types in a `content` object."""
    if not content:
        return None
    offered = [
        _media(media_type, as_dict(entry), schemas)
        for media_type, entry in islice(as_dict(content).items(), ALTERNATIVES)
        if media_type.isprintable() and 0 < len(media_type) <= limits.MEDIA_TYPE_CHARS
    ]
    return min(offered, key=lambda media: _rank(media, schemas), default=None)


def _file_schema(schema: Any, schemas: Schemas) -> dict[str, Any] | None:
    """The marketplace's schema for a part of a form, if that is a file or a list of files."""
    own = schemas.shape(schema)
    for shape in (own, *(schemas.shape(branch) for choice in own.choices for branch in choice)):
        if shape.is_binary:
            return FILE
        if shape.items is not None and schemas.shape(shape.items).is_binary:
            return {"type": "array", "items": FILE}
    return None


def _media(media_type: str, entry: dict[str, Any], schemas: Schemas) -> _Media:
    schema = entry.get("schema", {})
    is_binary, medium = schemas.shape(schema).is_binary, medium_of(media_type)
    if "*" in media_type or (is_binary and medium == "json"):
        is_file = is_binary or not (medium == "json" or media_type.startswith(("*", "text")))
        fallback = "text/plain" if medium == "text" else "application/json"
        media_type = "application/octet-stream" if is_file else fallback
    medium = "file" if is_binary else medium_of(media_type)
    return _Media(media_type, medium, schema, as_dict(entry.get("encoding")))


def _rank(media: _Media, schemas: Schemas) -> tuple[int, bool]:
    """Lower is better. A multipart form with files comes first, as nothing else can carry them."""
    has_files = media.medium == "multipart" and any(
        _file_schema(held, schemas) for held in schemas.shape(media.schema).properties.values()
    )
    rank = -1 if has_files else _BEST_FIRST.index(media.medium)
    return rank, media.media_type != "application/json"


def _within_limit(fields: list[ForeignField]) -> tuple[ForeignField, ...]:
    """All required fields, and as many optional ones as a capability has room for."""
    if len(fields) <= limits.FIELDS_PER_CAPABILITY:
        return tuple(fields)
    room = limits.FIELDS_PER_CAPABILITY - sum(field.required for field in fields)
    if room < 0:
        raise InvalidRequest(f"It has over {limits.FIELDS_PER_CAPABILITY} required fields.")
    left_out = {field.path for field in [each for each in fields if not each.required][room:]}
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


def _fields(answers: list[_Media], note: str, schemas: Schemas) -> tuple[ForeignField, ...]:
    medium = answers[0].medium
    if medium != "json":
        name, schema = ("result_file", FILE) if medium == "file" else ("result", {"type": "string"})
        whole = ForeignField(name=name, path="body", description=note, schema=schema, required=True)
        return (whole,)
    schema = answers[0].schema if len(answers) == 1 else {"anyOf": [a.schema for a in answers]}
    if "array" not in schemas.shape(schema).types and (named := schemas.fields(schema, "body")):
        return named
    whole = schemas.field("result", "body", schema, required=True)
    return (replace(whole, description=whole.description or note) if whole.schema else _ANY_BODY,)


def _accept(media: _Media) -> str:
    is_file_of_text = media.medium == "file" and media.media_type.startswith("text/")
    return "application/octet-stream" if is_file_of_text else media.media_type


def _settled(field: ForeignField, *, is_certain: bool) -> ForeignField:
    """Makes a nullable output optional, and allows an empty one unless it is forbidden."""
    declared = field.schema.get("type", "null")
    if not (field.required and is_certain) or "null" in declared:
        return replace(field, required=False) if field.required else field
    types = declared if isinstance(declared, list) else [declared]
    bounds = {MIN_SIZE_KEYWORDS[each]: 0 for each in types if each in MIN_SIZE_KEYWORDS}
    if not bounds or field.schema.keys() & _NEVER_BLANK or "required" in field.schema:
        return field
    return replace(field, schema=field.schema | bounds | field.schema)
