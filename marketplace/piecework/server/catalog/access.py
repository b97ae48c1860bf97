"""Who may use a listing. A narrower choice applies at once, and outlasts a rollback."""

from typing import Self, get_args

from msgspec import Struct
from msgspec.structs import replace

from piecework_schemas.manifests import Manifest, Visibility

_WIDEST_FIRST = get_args(Visibility)


class Access(Struct, frozen=True):
    visibility: Visibility
    shared_with: tuple[str, ...]

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        return cls(manifest.visibility, manifest.shared_with)

    def restrict(self, manifest: Manifest) -> Manifest:
        """The manifest, open only to those whom both it and this allow."""
        visibility = max(self.visibility, manifest.visibility, key=_WIDEST_FIRST.index)
        guests = manifest.shared_with or self.shared_with
        if self.visibility == manifest.visibility:
            guests = tuple(name for name in manifest.shared_with if name in self.shared_with)
        return replace(manifest, visibility=visibility, shared_with=guests)
