"""What a capability id means, and who offers it."""

from typing import Annotated

from msgspec import Meta, Struct

from piecework_schemas import limits
from piecework_schemas.manifests import AccountNames, Facts, FieldNames
from piecework_schemas.money import Money
from piecework_schemas.names import FieldName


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


class CapabilitySummary(Struct, frozen=True):
    """A capability id, its contract, and how many listings offer it."""

    id: str
    contract: ContractTerms
    set_by_operator: Annotated[
        bool, Meta(description="False where the first manifest to use the id set the contract.")
    ]
    listings: int


class Rival(Struct, frozen=True):
    """One of the listings that offer a capability."""

    agent: str
    version: str
    description: str
    base: Money
    ceiling: Annotated[Money, Meta(description="The most that one attempt can cost.")]
    available: bool


class CapabilityDetail(CapabilitySummary, frozen=True):
    """A capability with its rivals, the lowest base fee first."""

    rivals: list[Rival]
