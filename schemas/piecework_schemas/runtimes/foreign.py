"""What every foreign runtime has."""

from collections.abc import Collection
from typing import Annotated

from msgspec import Meta, Struct

from piecework_schemas import limits
from piecework_schemas.names import Url

#: The header that carries a credential as it is, in place of `Authorization: Bearer`.
KeyHeader = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+$(?!\n)", max_length=limits.NAME_CHARS)]


class ForeignRuntime(
    Struct,
    frozen=True,
    kw_only=True,
    forbid_unknown_fields=True,
    omit_defaults=True,
    tag_field="kind",
):
    """Only a listing's owner sees its runtime. A credential is never part of one."""

    url: Annotated[
        Url | None, Meta(description="Null in a draft that is still to be bound to an endpoint.")
    ] = None

    @property
    def is_bridged(self) -> bool:
        """Whether a bridge on the seller's machine serves it over NATS."""
        return False

    def only_reads(self, capability_id: str) -> bool:
        """Whether the way in which a capability is called shows that it changes nothing."""
        return False

    def require_routes(self, capability_ids: Collection[str]) -> None:
        """Raise `ValueError` unless it can call each of the manifest's capabilities."""
        raise NotImplementedError
