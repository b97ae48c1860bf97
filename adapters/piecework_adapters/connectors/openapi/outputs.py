"""Reads an operation's responses as output fields, so that all of an answer has a place.

A path starts with one of the parts of a call's data, which `answers.py` fills.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from piecework_adapters.connectors.agents import ForeignField
from piecework_adapters.connectors.documents import ALTERNATIVES, as_dict, as_str
from piecework_adapters.connectors.json_schema.conversion import Schemas, path_to
from piecework_adapters.connectors.json_schema.dialects import MIN_SIZE_KEYWORDS
from piecework_adapters.connectors.openapi.inputs import HEADER_NAME, within_limit
from piecework_adapters.connectors.openapi.media import ANY_FILE, FILE, Media, listed, offered_in
from piecework_schemas import limits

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
_TEXT = ForeignField(
    name="result_text",
    path="text",
    description="The API's answer, where that is text and not JSON.",
    schema={"type": "string"},
    required=False,
)
_FILE = ForeignField(
    name="result_file",
    path="file",
    description="The API's answer, where that is a file.",
    schema=FILE,
    required=False,
)
_REST = ForeignField(
    name="other_results",
    path="rest",
    description="Whatever the API's answer holds besides the other outputs.",
    schema={"type": "object"},
    required=False,
)
_LOCATION = {"description": "Where the API keeps what it has created or accepted."}
#: Beside JSON, these only say the same again to another kind of client.
_RESTATING = re.compile("xml|yaml|html|javascript")
#: Headers that are about the connection or the seller's account, and no part of a result.
_NO_RESULT = re.compile(
    r"^(?:access-control|cache|content-(?!range|location)|pragma|strict|vary|date$|expires|server"
    r"|connection|transfer|x-(?:frame|xss|content-type))|cookie|auth|rate-?limit|quota|credit"
    r"|(?<!continuation-)(?<!page-)token|key|secret|session|retry"
)


class Outputs(NamedTuple):
    fields: tuple[ForeignField, ...]
    accept: str | None
    #: The properties of the answer that are not passed on as its `rest`.
    properties: tuple[str, ...] = ()


def outputs_of(successes: dict[str, dict[str, Any]], schemas: Schemas) -> Outputs:
    """`successes` are the 2xx responses by status. A field is required if all require it."""
    by_status = [_distinct(offered_in(each.get("content"), schemas)) for each in successes.values()]
    offered, headers = [media for each in by_status for media in each], [*_headers(successes)]
    if not offered:
        is_empty = bool(successes) and successes.keys() <= {"204", "205"}
        return Outputs((_STATUS, _ANY_BODY, *(() if is_empty else (_FILE,)), *headers), None)
    first = next(answer for answer, each in zip(successes.values(), by_status, strict=True) if each)
    body = _body(offered, as_str(first.get("description"))[: limits.DESCRIPTION_CHARS], schemas)
    is_certain = all(by_status) and len({media.medium for media in offered}) == 1
    settled = [_settled(field, is_certain=is_certain) for field in body.fields]
    if not any(field.required for field in settled):
        settled.append(_STATUS)
    fields = within_limit([*settled, *headers])
    if not body.properties:
        return Outputs(fields, body.accept)
    left_out = {field.name for field in settled} - {field.name for field in fields}
    return Outputs(fields, body.accept, tuple(n for n in body.properties if n not in left_out))


def _distinct(offered: list[Media]) -> list[Media]:
    """The best media type, and those others in which a different answer may come."""
    best, others = offered[:1], (each for each in offered[1:] if each.medium in ("text", "file"))
    if not (best and best[0].medium == "json" and best[0].schema):
        return [*best, *others]
    unlike = (each for each in others if each.schema != best[0].schema)
    return best + [e for e in unlike if e.medium == "file" or not _RESTATING.search(e.media_type)]


def _body(offered: list[Media], note: str, schemas: Schemas) -> Outputs:
    in_json = [media for media in offered if media.medium == "json"]
    has_file = any(media.medium == "file" for media in offered)
    has_text = any(media.medium not in ("json", "file") for media in offered)
    types = [_accepted(media) for media in offered]
    if not in_json:
        name, schema = ("result", {"type": "string"}) if has_text else ("result_file", FILE)
        whole = ForeignField(name=name, path="body", description=note, schema=schema, required=True)
        return Outputs((whole, _FILE) if has_text and has_file else (whole,), listed(types))
    schema = {"anyOf": [each.schema for each in in_json]} if in_json[1:] else in_json[0].schema
    fields, _, properties = _json_body(schema, note, schemas)
    if fields == (_ANY_BODY,):
        # FastAPI writes an empty JSON schema for every route whose answer it does not know.
        is_any = any(media.written == "*/*" for media in offered)
        return Outputs((_ANY_BODY, _FILE), None if is_any else listed(types))
    if fields[0].path == "body" and "string" in fields[0].schema.get("type", ()):
        # Spring and ASP.NET send such an answer without JSON's quotes.
        types, has_text = [*types, "text/plain"], False
    others = (*((_TEXT,) if has_text else ()), *((_FILE,) if has_file else ()))
    return Outputs((*fields, *others), listed(types), properties)


def _json_body(schema: Any, note: str, schemas: Schemas) -> Outputs:
    shape = schemas.shape(schema)
    if "array" not in shape.types and (named := schemas.fields(schema, "body")):
        branches = [schemas.shape(branch) for choice in shape.choices for branch in choice]
        is_object = shape.likely_types == ("object",) or (
            bool(branches) and all(each.likely_types == ("object",) for each in branches)
        )
        rest = _REST if is_object else replace(_REST, schema={})
        properties = (*(field.name for field in named), *schemas.hidden_names(schema))
        return Outputs((*named, rest), None, properties)
    whole = schemas.field("result", "body", schema, required=True)
    described = replace(whole, description=whole.description or note)
    return Outputs((described if whole.schema else _ANY_BODY,), None)


def _headers(successes: dict[str, dict[str, Any]]) -> Iterator[ForeignField]:
    """What has been created or accepted is often named in `Location` alone."""
    declared: dict[str, Any] = {"location": _LOCATION} if successes.keys() & {"201", "202"} else {}
    for answer in successes.values():
        declared |= {name.lower(): each for name, each in as_dict(answer.get("headers")).items()}
    for name, header in islice(declared.items(), ALTERNATIVES):
        is_name = HEADER_NAME.fullmatch(name) and len(name) <= limits.NAME_CHARS
        if is_name and not _NO_RESULT.search(name):
            yield ForeignField(
                name=f"{name}-header",
                path=path_to(name, "header"),
                description=as_str(as_dict(header).get("description"))[: limits.DESCRIPTION_CHARS],
                schema={"type": "string"},
                required=False,
            )


def _accepted(media: Media) -> str:
    is_file_of_text = media.medium == "file" and media.media_type.startswith("text/")
    return ANY_FILE if is_file_of_text else media.media_type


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
