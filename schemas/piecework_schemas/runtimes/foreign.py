"""What every foreign runtime has."""

from collections.abc import Collection

from msgspec import Struct

from piecework_schemas.names import Url


class ForeignRuntime(
    Struct,
    frozen=True,
    kw_only=True,
    forbid_unknown_fields=True,
    omit_defaults=True,
    tag_field="kind",
):
    """Only a listing's owner sees its runtime. A credential is never part of one."""

    #: Null in a draft that is still to be bound to an endpoint.
    url: Url | None = None

    @property
    def is_bridged(self) -> bool:
        """Whether a bridge on the seller's machine serves it over NATS."""
        return False

    def require_routes(self, capability_ids: Collection[str]) -> None:
        """Raise `ValueError` unless it can call each of the manifest's capabilities."""
        raise NotImplementedError
