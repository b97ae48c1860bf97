"""Capabilities with their contracts and rivals, and searches of the catalog."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from piecework_schemas import limits
from piecework_schemas.accuracy import AccuracyStanding
from piecework_schemas.fields import OwnField
from piecework_schemas.listings import Scores
from piecework_schemas.manifests import AccountNames, Checker, Facts, FieldNames
from piecework_schemas.money import Money, require_payable
from piecework_schemas.names import CapabilityId, FieldName, Slug
from piecework_schemas.presentation import Category
from piecework_schemas.prices import Price

SearchSort = Literal["relevance", "price", "quality", "speed", "cost"]
_Score = Annotated[float, Meta(ge=0, le=1)]


class ContractTerms(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A capability's contract. A listing may need less and give more."""

    inputs: FieldNames
    optional_inputs: FieldNames = ()
    outputs: Annotated[
        tuple[FieldName, ...], Meta(min_length=1, max_length=limits.FIELDS_PER_CAPABILITY)
    ]
    optional_outputs: FieldNames = ()
    requires: Facts = ()
    effects: Facts = ()
    reserved_for: Annotated[
        AccountNames | None,
        Meta(description="The only accounts that may offer it, or null for any."),
    ] = None
    checker: Annotated[
        Checker | UnsetType, Meta(description="Checks the results of every listing not private.")
    ] = UNSET


class CapabilitySummary(Struct, frozen=True):
    """A capability id, its contract, and how many listings offer it."""

    id: str
    contract: ContractTerms
    set_by_operator: Annotated[
        bool, Meta(description="False where the first manifest to use the id set the contract.")
    ]
    listings: int
    fields: Annotated[
        tuple[OwnField, ...],
        Meta(description="Those of its fields that are its seller's own, not the dictionary's."),
    ] = ()


class Rival(Struct, frozen=True):
    """One of the listings that offer a capability."""

    agent: str
    version: str
    description: str
    base: Money
    ceiling: Annotated[Money, Meta(description="The most that one attempt can cost.")]
    available: bool
    standing: AccuracyStanding


class CapabilityDetail(CapabilitySummary, frozen=True, kw_only=True):
    """A capability with its rivals, the lowest base fee first."""

    rivals: list[Rival]


class SearchQuery(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Words, filters and an order. Each is optional."""

    q: Annotated[str, Meta(max_length=limits.SEARCH_CHARS)] = ""
    capability: CapabilityId | None = None
    #: A field, by its name or an alias, that the capability takes or gives.
    input: FieldName | None = None
    output: FieldName | None = None
    account: Slug | None = None
    category: Category | None = None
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
    title: Annotated[str | None, Meta(description="The listing's, as are the next two.")] = None
    icon_url: str | None = None
    categories: tuple[Category, ...] = ()
