"""The catalog as one customer may buy from it. What they may not see is simply not there."""

from collections.abc import Collection, Iterable, Iterator
from typing import TypeVar

from piecework.server.market.catalog import Catalog, no_such_listing
from piecework.server.market.contracts import Contract
from piecework.server.market.versions import Version
from piecework_routing.offers import Link, Offer, OfferIndex

T = TypeVar("T")

#: A listing that a task names, and the one capability that it is named for; or None for all.
Pin = tuple[str, str | None]


class Shelf:
    def __init__(self, catalog: Catalog, customer_id: str, pins: Collection[Pin]) -> None:
        self._catalog = catalog
        self._customer_id = customer_id
        self._pins = pins
        #: The offers that may be chosen for a step that is not pinned.
        self.open = _joined(catalog.index, catalog.hidden_offers.get(customer_id))
        #: Those, and the unlisted ones that the task has pinned.
        self.index = _joined(self.open, self._pinned_index()) if pins else self.open

    def named(self, listing: str) -> Version:
        if not (version := self._find(listing)):
            raise no_such_listing(listing)
        return version

    def contract(self, capability_id: str) -> Contract | None:
        """None unless the customer can know of a listing that offers it, working or not."""
        if self.index.offers(capability_id) or any(self._idle(capability_id)):
            return self._catalog.contracts.get(capability_id)
        return None

    def _find(self, listing: str) -> Version | None:
        version = self._catalog.find(listing)
        return version if version and version.may_be_pinned_by(self._customer_id) else None

    def _idle(self, capability_id: str) -> Iterator[Version]:
        pinned = {self._find(listing) for listing, _ in self._pins}
        for version in self._catalog.offering(capability_id):
            if version in pinned or version.is_offered_to(self._customer_id):
                yield version

    def _pinned_index(self) -> OfferIndex | None:
        unlisted = {
            version
            for listing, _ in self._pins
            if (version := self._find(listing)) and not version.is_offered_to(self._customer_id)
        }
        if not unlisted:
            return None
        index = OfferIndex()
        for version in unlisted:
            index.put(version.listing.id, filter(self._is_pinned, version.routable_offers()))
        return index

    def _is_pinned(self, offer: Offer) -> bool:
        pins = self._pins
        return (offer.listing, None) in pins or (offer.listing, offer.capability.id) in pins


class _Joined(OfferIndex):
    """Reads two indexes, which share no listing, as one."""

    def __init__(self, first: OfferIndex, second: OfferIndex) -> None:
        self._both = first, second

    def offers(self, capability_id: str) -> Collection[Offer]:
        return _union(index.offers(capability_id) for index in self._both)

    def producers(self, field: str) -> Collection[Offer]:
        return _union(index.producers(field) for index in self._both)

    def consumers(self, field: str) -> Collection[Offer]:
        return _union(index.consumers(field) for index in self._both)

    def capability_ids(self) -> Collection[str]:
        return {id for index in self._both for id in index.capability_ids()}

    def listed(self, listing_id: str) -> list[Offer]:
        return [offer for index in self._both for offer in index.listed(listing_id)]

    def givers(self, item: str) -> Collection[Link]:
        return _union(index.givers(item) for index in self._both)

    def takers(self, item: str) -> Collection[Link]:
        return _union(index.takers(item) for index in self._both)


def _joined(index: OfferIndex, more: OfferIndex | None) -> OfferIndex:
    return index if more is None else _Joined(index, more)


def _union(both: Iterable[Collection[T]]) -> Collection[T]:
    first, second = both
    return [*first, *second] if second else first
