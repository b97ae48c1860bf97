"""A published version of a listing, ready to be routed to and called."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from piecework.server.market.dictionary import Dictionary
from piecework_metering.rating import ceiling
from piecework_routing.offers import Offer
from piecework_schemas.manifests import Capability, Manifest
from piecework_schemas.mapping_entries import entry_of
from piecework_schemas.mappings import Mapping


class ListingRecord(Struct, frozen=True, kw_only=True):
    id: str
    #: ACCOUNT/NAME
    name: str
    seller_id: str
    admitted: bool
    paused: bool
    signing_secret: str


class Version:
    def __init__(
        self,
        id: str,
        listing: ListingRecord,
        manifest: Manifest,
        published_at: datetime,
        dictionary: Dictionary,
    ) -> None:
        self.id = id
        self.listing = listing
        self.manifest = manifest
        self.published_at = published_at
        self.offers = {
            capability.id: self._offer(in_own_names(capability, dictionary))
            for capability in manifest.capabilities
        }
        self._dictionary = dictionary
        self._mappings: dict[str, Mapping] = {}

    @property
    def is_listed(self) -> bool:
        """Whether anyone may find it by browsing or searching."""
        return True

    def mapping(self, capability_id: str) -> Mapping:
        if capability_id not in self._mappings:
            capability = self.offers[capability_id].capability
            self._mappings[capability_id] = mapping_of(capability, self._dictionary)
        return self._mappings[capability_id]

    def _offer(self, capability: Capability) -> Offer:
        return Offer(
            listing_id=self.listing.id,
            listing=self.listing.name,
            seller_id=self.listing.seller_id,
            version_id=self.id,
            version=self.manifest.version,
            capability=capability,
            ceiling=int(ceiling(capability)),
            admitted=self.listing.admitted,
        )


def mapping_of(capability: Capability, dictionary: Dictionary) -> Mapping:
    return Mapping(capability, lambda name: dictionary[name].field)


def in_own_names(capability: Capability, dictionary: Dictionary) -> Capability:
    """The capability with each alias replaced by its field, and mapped back for the agent."""
    own = {name: dictionary[name].name for name in capability.all_fields}
    if all(name == field for name, field in own.items()):
        return capability
    entries = {name: entry_of(name, capability.mapping) for name in own}
    return replace(
        capability,
        inputs=tuple(own[name] for name in capability.inputs),
        optional_inputs=tuple(own[name] for name in capability.optional_inputs),
        outputs=tuple(own[name] for name in capability.outputs),
        optional_outputs=tuple(own[name] for name in capability.optional_outputs),
        mapping={
            own[name]: replace(entry, path=entry.path or name) for name, entry in entries.items()
        },
        checks={own[name]: check for name, check in capability.checks.items()},
    )
