"""A search of the catalog, and what it finds."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from piecework_schemas import limits
from piecework_schemas.money import Money, require_payable
from piecework_schemas.names import CapabilityId, FieldName, Slug
from piecework_schemas.prices import Price
from piecework_schemas.records import Scores

SearchSort = Literal["relevance", "price", "quality", "speed", "cost"]
_Score = Annotated[float, Meta(ge=0, le=1)]


class SearchQuery(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Words, filters and an order. Each is optional."""

    q: Annotated[str, Meta(max_length=limits.SEARCH_CHARS)] = ""
    capability: CapabilityId | None = None
    #: A field, by its name or an alias, that the capability takes or gives.
    input: FieldName | None = None
    output: FieldName | None = None
    account: Slug | None = None
    #: The highest base fee.
    max_price: Money | None = None
    min_quality: _Score | None = None
    min_speed: _Score | None = None
    sort: SearchSort = "relevance"

    def __post_init__(self) -> None:
        if self.max_price is not None:
            require_payable("max_price", self.max_price)


class SearchHit(Struct, frozen=True, kw_only=True):
    """One capability of one listing."""

    listing: Annotated[str, Meta(description="ACCOUNT/NAME")]
    version: str
    admitted: Annotated[bool, Meta(description="Whether tasks reach it without pinning it.")]
    capability: str
    description: str
    use_when: str | None
    inputs: tuple[str, ...]
    optional_inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    optional_outputs: tuple[str, ...]
    price: Price
    scores: Scores
