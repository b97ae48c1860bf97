"""Entries of the field dictionary."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from piecework_schemas import limits
from piecework_schemas.names import FieldName, Prose, Slug

FieldStatus = Literal["proposed", "approved"]


class FieldProposal(Struct, frozen=True, forbid_unknown_fields=True):
    """A name for one kind of value, with the JSON Schema that its values must fit."""

    name: FieldName
    description: Prose
    schema: dict[str, Any]
    #: What a number counts, such as "kg" or "s". The unit "currency" marks money.
    unit: Slug | None = None
    aliases: Annotated[tuple[FieldName, ...], Meta(max_length=limits.ALIASES_PER_FIELD)] = ()


class Field(FieldProposal, frozen=True, forbid_unknown_fields=False):
    """A field as the dictionary holds it."""

    status: FieldStatus = "proposed"
