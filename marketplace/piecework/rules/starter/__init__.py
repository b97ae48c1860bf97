"""The fields that every marketplace starts with, in one file a topic."""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from msgspec.structs import astuple

from piecework_schemas.documents.reader import read_document
from piecework_schemas.errors import PieceworkError
from piecework_schemas.fields import FieldProposal, difference

_TOPICS = (
    "text",
    "pages",
    "products",
    "competitors",
    "reports",
    "support",
    "operations",
    "files",
    "checking",
    "places",
    "times",
    "queries",
    "people",
    "code",
    "documents",
    "images",
    "amounts",
)


class _StarterField(FieldProposal, frozen=True):
    #: What agents often call it. Unlike an alias, a synonym reserves no name, and may be ambiguous.
    synonyms: tuple[str, ...] = ()


@cache
def starter_fields() -> tuple[FieldProposal, ...]:
    return tuple(FieldProposal(*astuple(field)[:-1]) for field in _read().values())


def synonyms_of(fields: Iterable[FieldProposal]) -> dict[str, tuple[str, ...]]:
    """By name, for the starter fields among these. An operator's field may have such a name too."""
    pairs = ((field, _read().get(field.name)) for field in fields)
    return {it.name: it.synonyms for field, it in pairs if it and not difference(field, it)}


@cache
def _read() -> dict[str, _StarterField]:
    texts = (files(__name__).joinpath(f"{topic}.yaml").read_bytes() for topic in _TOPICS)
    topics = (read_document(it, list[_StarterField], PieceworkError, syntax="yaml") for it in texts)
    return {field.name: field for topic in topics for field in topic}


#: The first words of the starter capabilities' ids, which no account can be named after.
STARTER_PREFIXES = ("text", "page", "product", "competitor", "report", "operations")
