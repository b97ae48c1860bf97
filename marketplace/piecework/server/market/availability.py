"""Whether a listing could take a step now."""

from piecework.server.bus.instances import Instances
from piecework.server.market.catalog import Catalog
from piecework.server.market.versions import Version
from piecework_routing.offers import Offer
from piecework_routing.router import Capacity


class Availability:
    def __init__(self, catalog: Catalog, instances: Instances) -> None:
        self._catalog = catalog
        self._instances = instances

    def of(self, offer: Offer) -> Capacity:
        version = self._catalog.current(offer.version_id)
        return self.of_version(version) if version else Capacity.ABSENT

    def is_suspended(self, listing_id: str) -> bool:
        """A suspension stops even the tasks that were accepted before it."""
        version = self._catalog.of_listing(listing_id)
        return version is not None and version.listing.suspension is not None

    def of_version(self, version: Version) -> Capacity:
        listing = version.listing
        return Capacity.ABSENT if listing.paused or listing.suspension else self.room_of(version)

    def room_of(self, version: Version) -> Capacity:
        """An endpoint is taken to be there until calls to it fail."""
        if version.manifest.is_over_nats:
            return self._instances.capacity(version.id)
        return Capacity.FREE
