"""Which of an operation's media types to use, and the schemas of files."""

from itertools import islice
from typing import Any, NamedTuple

from piecework_adapters.foreign.http_answers import Medium, medium_of
from piecework_adapters.foreign.loose import ALTERNATIVES, table
from piecework_adapters.foreign.schemas import Schemas
from piecework_schemas import limits
from piecework_schemas.files import FILE_FORMAT

FILE: dict[str, Any] = {"type": "string", "format": FILE_FORMAT}
_BEST_FIRST = ("json", "form", "multipart", "text", "file")


class Media(NamedTuple):
    media_type: str
    medium: Medium
    schema: Any
    encoding: dict[str, Any]


def best_media(content: Any, schemas: Schemas) -> Media | None:
    if not content:
        return None
    offered = [
        _media(media_type, table(entry), schemas)
        for media_type, entry in islice(table(content).items(), ALTERNATIVES)
        if media_type.isprintable() and 0 < len(media_type) <= limits.MEDIA_TYPE_CHARS
    ]
    return min(offered, key=lambda media: _rank(media, schemas), default=None)


def file_schema(schema: Any, schemas: Schemas) -> dict[str, Any] | None:
    """The marketplace's schema for a part of a form, if that is a file or a list of files."""
    own = schemas.shape(schema)
    for shape in (own, *(schemas.shape(branch) for choice in own.choices for branch in choice)):
        if shape.is_binary:
            return FILE
        if shape.items is not None and schemas.shape(shape.items).is_binary:
            return {"type": "array", "items": FILE}
    return None


def _media(media_type: str, entry: dict[str, Any], schemas: Schemas) -> Media:
    schema = entry.get("schema", {})
    is_binary, medium = schemas.shape(schema).is_binary, medium_of(media_type)
    if "*" in media_type or (is_binary and medium == "json"):
        is_file = is_binary or not (medium == "json" or media_type.startswith(("*", "text")))
        fallback = "text/plain" if medium == "text" else "application/json"
        media_type = "application/octet-stream" if is_file else fallback
    medium = "file" if is_binary else medium_of(media_type)
    return Media(media_type, medium, schema, table(entry.get("encoding")))


def _rank(media: Media, schemas: Schemas) -> tuple[int, bool]:
    """Only a multipart form carries files."""
    has_files = media.medium == "multipart" and any(
        file_schema(held, schemas) for held in schemas.shape(media.schema).properties.values()
    )
    rank = -1 if has_files else _BEST_FIRST.index(media.medium)
    return rank, media.media_type != "application/json"
