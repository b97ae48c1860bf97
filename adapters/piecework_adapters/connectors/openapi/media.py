"""Reads the media types that an OpenAPI `content` object offers for a body or an answer."""

from itertools import islice
from typing import Any, NamedTuple

from piecework_adapters.connectors.documents import ALTERNATIVES, as_dict
from piecework_adapters.connectors.http_responses import Medium, medium_of
from piecework_adapters.connectors.json_schema.conversion import Schemas
from piecework_schemas import limits
from piecework_schemas.files import FILE_FORMAT

FILE: dict[str, Any] = {"type": "string", "format": FILE_FORMAT}
ANY_FILE = "application/octet-stream"
_BEST_FIRST = ("json", "form", "multipart", "text", "file")


class Media(NamedTuple):
    #: With no wildcard.
    media_type: str
    #: As the document has it.
    written: str
    medium: Medium
    schema: Any
    encoding: dict[str, Any]


def offered_in(content: Any, schemas: Schemas) -> list[Media]:
    """The preferred one comes first."""
    offered = [
        _media(media_type, as_dict(entry), schemas)
        for media_type, entry in islice(as_dict(content).items(), ALTERNATIVES)
        if media_type.isprintable() and 0 < len(media_type) <= limits.MEDIA_TYPE_CHARS
    ]
    return sorted(offered, key=lambda media: _rank(media, schemas)) if offered[1:] else offered


def listed(media_types: list[str]) -> str:
    """As many as a route has room for, separated by commas."""
    text = ", ".join(dict.fromkeys(media_types))
    return text if len(text) <= limits.MESSAGE_CHARS else listed(media_types[:-1])


def file_schema(schema: Any, schemas: Schemas) -> dict[str, Any] | None:
    """The marketplace's schema for a part of a form, if that is a file or a list of files."""
    own = schemas.shape(schema)
    for shape in (own, *(schemas.shape(branch) for choice in own.choices for branch in choice)):
        if shape.is_binary:
            return FILE
        if shape.items is not None and schemas.shape(shape.items).is_binary:
            return {"type": "array", "items": FILE}
    return None


def _media(written: str, entry: dict[str, Any], schemas: Schemas) -> Media:
    schema, media_type = entry.get("schema", {}), written
    is_binary, medium = schemas.shape(schema).is_binary, medium_of(written)
    if "*" in written or (is_binary and medium == "json"):
        is_file = is_binary or not (medium == "json" or written.startswith(("*", "text")))
        fallback = "text/plain" if medium == "text" else "application/json"
        media_type = ANY_FILE if is_file else fallback
    medium = "file" if is_binary else medium_of(media_type)
    return Media(media_type, written, medium, schema, as_dict(entry.get("encoding")))


def _rank(media: Media, schemas: Schemas) -> tuple[int, bool]:
    """Lower is better. A multipart form with files comes first, as nothing else can carry them."""
    has_files = media.medium == "multipart" and any(
        file_schema(held, schemas) for held in schemas.shape(media.schema).properties.values()
    )
    rank = -1 if has_files else _BEST_FIRST.index(media.medium)
    return rank, media.media_type != "application/json"
