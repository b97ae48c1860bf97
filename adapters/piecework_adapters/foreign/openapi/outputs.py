"""What an operation gives. A call's data has the parts `status` and `body`."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from piecework_adapters.foreign.agents import ForeignField
from piecework_adapters.foreign.loose import text
from piecework_adapters.foreign.openapi.inputs import within_limit
from piecework_adapters.foreign.openapi.media import FILE, Media, best_media
from piecework_adapters.foreign.schemas import Schemas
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
_EMPTY_BOUNDS = {"array": "minItems", "object": "minProperties", "string": "minLength"}
_NEVER_BLANK = frozenset({"enum", "format", "pattern"})


class Outputs(NamedTuple):
    fields: tuple[ForeignField, ...]
    accept: str | None


def outputs_of(successes: dict[str, dict[str, Any]], schemas: Schemas) -> Outputs:
    """`successes` are the answers by status. A field is required if each of them promises it."""
    offered = [best_media(answer.get("content"), schemas) for answer in successes.values()]
    described = [media for media in offered if media]
    if not described:
        is_empty = bool(successes) and successes.keys() <= {"204", "205"}
        return Outputs((_STATUS,) if is_empty else (_STATUS, _ANY_BODY), None)
    first, note = (
        described[0],
        text([*successes.values()][offered.index(described[0])].get("description")),
    )
    alike = [media for media in described if media.medium == first.medium]
    fields = _fields(alike, note[: limits.DESCRIPTION_CHARS], schemas)
    is_certain = len(alike) == len(offered)
    settled = [_settled(field, is_certain=is_certain) for field in fields]
    if not any(field.required for field in settled):
        settled.append(_STATUS)
    return Outputs(within_limit(settled), _accept(first) if len(alike) == len(described) else None)


def _fields(answers: list[Media], note: str, schemas: Schemas) -> tuple[ForeignField, ...]:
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


def _accept(media: Media) -> str:
    is_file_of_text = media.medium == "file" and media.media_type.startswith("text/")
    return "application/octet-stream" if is_file_of_text else media.media_type


def _settled(field: ForeignField, *, is_certain: bool) -> ForeignField:
    """A null is no output. An empty list is an honest one, unless the document says otherwise."""
    declared = field.schema.get("type", "null")
    if not (field.required and is_certain) or "null" in declared:
        return replace(field, required=False) if field.required else field
    types = declared if isinstance(declared, list) else [declared]
    bounds = {_EMPTY_BOUNDS[each]: 0 for each in types if each in _EMPTY_BOUNDS}
    if not bounds or field.schema.keys() & _NEVER_BLANK or "required" in field.schema:
        return field
    return replace(field, schema=field.schema | bounds | field.schema)
