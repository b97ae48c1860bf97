"""The fields that every marketplace starts with, in one file a topic."""

from functools import cache
from importlib.resources import files

from piecework_schemas.documents.reader import read_document
from piecework_schemas.errors import PieceworkError
from piecework_schemas.fields import FieldProposal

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
)


@cache
def starter_fields() -> tuple[FieldProposal, ...]:
    return tuple(field for topic in _TOPICS for field in _read(topic))


def _read(topic: str) -> list[FieldProposal]:
    data = files(__name__).joinpath(f"{topic}.yaml").read_bytes()
    return read_document(data, list[FieldProposal], PieceworkError, syntax="yaml")


#: The first words of the starter capabilities' ids, which no account can be named after.
STARTER_PREFIXES = ("text", "page", "product", "competitor", "report", "operations")
