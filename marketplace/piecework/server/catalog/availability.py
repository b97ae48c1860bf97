"""Whether a listing could take a step now."""

from piecework.server.bus.instances import Instances
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.versions import Version
from piecework_routing.offers import Offer
from piecework_routing.ranking.results import Capacity


class Availability:
    def __init__(self, catalog: Catalog, instances: Instances) -> None:
        self._catalog = catalog
        self._instances = instances

    def of(self, offer: Offer) -> Capacity:
        version = self._catalog.callable(offer.version_id)
        return self.of_version(version, offer.capability.id) if version else Capacity.ABSENT

    def is_suspended(self, listing_id: str) -> bool:
        """A suspension stops even the tasks that were accepted before it."""
        version = self._catalog.of_listing(listing_id)
        return version is not None and version.listing.suspension is not None

    def is_quarantined(self, offer: Offer) -> bool:
        """As things are now, whenever the offer was chosen."""
        version = self._catalog.of_listing(offer.listing_id)
        if not (version and version.listing.quarantines):
            return False
        return version.listing.is_quarantined_for(offer.capability)

    def of_version(self, version: Version, capability_id: str | None = None) -> Capacity:
        """While a serving version is not running, its standby or its canary takes its steps."""
        if version.listing.paused or version.listing.suspension:
            return Capacity.ABSENT
        if (room := self.room_of(version)) is not Capacity.ABSENT:
            return room
        for other in filter(None, (version.standby, version.canary)):
            if self.may_be_running(other) and capability_id in (None, *other.contracts):
                return self.room_of(other)
        return room

    def may_be_running(self, version: Version) -> bool:
        return self.room_of(version) is not Capacity.ABSENT

    def room_of(self, version: Version) -> Capacity:
        """Its capacity, even if paused. An endpoint counts as free until calls to it fail."""
        if version.manifest.is_over_nats:
            return self._instances.capacity(version.id)
        return Capacity.FREE
