"""What a listing could gain from the dictionary, and the fields that sellers have in common."""

from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from piecework_schemas import limits
from piecework_schemas.fields import FieldProposal
from piecework_schemas.names import FieldName, Label, Prose

OpportunityKind = Literal["compete", "feed", "adopt"]


class Opportunity(Struct, frozen=True, kw_only=True):
    """A change to a listing that one acceptance makes. It renames nothing."""

    id: Annotated[str, Meta(description="What to accept, as OPERATION:KIND:TARGET.")]
    kind: OpportunityKind
    capability: Annotated[str, Meta(description="The listing's own capability.")]
    target: Annotated[
        str, Meta(description="The capability to compete for or to feed, or the field to adopt.")
    ]
    fields: Annotated[
        dict[str, str],
        Meta(description="By the listing's name for a field, the dictionary's field for it."),
    ]
    doubts: Annotated[list[str], Meta(description="What the seller should check first.")]


class Acceptance(Struct, frozen=True, forbid_unknown_fields=True):
    """The ids of the opportunities to take, all in one new version."""

    accept: Annotated[tuple[Label, ...], Meta(min_length=1, max_length=limits.CHOICES_PER_IMPORT)]


class CommonField(FieldProposal, frozen=True, kw_only=True):
    """A field that several sellers declare alike in public listings, as it would be promoted."""

    digest: Annotated[str, Meta(description="Changes whenever this definition does.")]
    sellers: list[str]
    descriptions: Annotated[list[str], Meta(description="Some of the sellers' own descriptions.")]


class Promotion(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How a common field enters the dictionary. By default, just as it is shown."""

    digest: Annotated[
        Label | None, Meta(description="That of the definition which was read, to get no other.")
    ] = None
    name: FieldName | None = None
    description: Prose | None = None


def is_opportunity(accepted: str) -> bool:
    """Whether it is the id of an opportunity, rather than the name of a field."""
    parts = accepted.split(":")
    return len(parts) == 3 and parts[1] in get_args(OpportunityKind)
