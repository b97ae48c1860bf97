"""Access control for routing: the part of the catalog that one customer may buy from.

A listing that the customer may not see is treated as if it did not exist.
"""

from collections.abc import Callable, Collection, Iterable, Mapping

from piecework.server.catalog.catalog import Catalog, no_such_listing
from piecework.server.catalog.contracts import Contract
from piecework.server.catalog.versions import Version
from piecework_routing.offers import Link, Offer, OfferIndex
from piecework_routing.ranking.constraints import RoutingConstraints
from piecework_schemas.errors import NoPlan, quoted
from piecework_schemas.fields import OwnField

#: A listing that a task names, and the one capability that it is named for; or None for all.
Pin = tuple[str, str | None]


class CatalogScope:
    """The catalog for one task. With `allow` and `deny` in `lists`, a share can be declined."""

    def __init__(
        self,
        catalog: Catalog,
        customer_id: str,
        pins: Collection[Pin],
        lists: RoutingConstraints | None = None,
        numbers: Mapping[Pin, str] | None = None,
    ) -> None:
        #: The version of each pin that names one.
        self._numbers = numbers or {}
        self._catalog = catalog
        self._customer_id = customer_id
        self._pins = pins
        self._lists = lists
        self._private: dict[str, list[Version]] = {}
        #: The offers that may be chosen for a step that is not pinned.
        self.open = catalog.index
        if hidden := catalog.hidden_offers.get(customer_id):
            self.open = _UnionIndex(catalog.index, hidden, self._may_choose)
        #: Those, and the others that the task has pinned.
        self.index = self.open
        if pins and (pinned := self._pinned_index()):
            self.index = _UnionIndex(self.open, pinned)

    def named(self, listing: str, number: str | None = None) -> Version:
        """The version with this number if the customer may pin it, or else the serving one."""
        if not (version := self._find(listing)):
            raise no_such_listing(listing)
        other = version.others.get(number) if number else None
        return other if other and other.may_be_pinned_by(self._customer_id) else version

    def private_listings(self, capability_id: str) -> list[Version]:
        """The listings that an unpinned step for this id must keep to, working or not; or none.

        They are the customer's own. Failing that, they are those of the admitted account that has
        offered the id for longest, so that a stranger cannot join in by sharing a listing too.
        """
        if capability_id not in self._private:
            self._private[capability_id] = self._find_private(capability_id)
        return self._private[capability_id]

    def displaces_rivals(self, capability_id: str) -> bool:
        """Whether the id is private only because a seller shared it after it had become public."""
        if not (private := self.private_listings(capability_id)):
            return False
        seller_id = private[0].listing.seller_id
        own = self._catalog.own_contract(capability_id, seller_id)
        return seller_id != self._customer_id and own is not None and not own.came_first

    def is_outsider(self, version: Version, capability_id: str) -> bool:
        """Whether even a conversation that began with this listing must leave it."""
        if version.offers[capability_id].quarantined:
            return True
        private = self.private_listings(capability_id)
        return bool(private) and version not in private and not self.displaces_rivals(capability_id)

    def contract(self, capability_id: str) -> Contract | None:
        """The id's contract. None unless the customer can see a listing of it, working or not."""
        shared = self._catalog.contracts.get(capability_id)
        pinned = self._pinned_for(capability_id) if self._pins else None
        if chosen := pinned or self.private_listings(capability_id):
            return chosen[0].contracts.get(capability_id, shared)
        if shared and (offers := self.index.offers(capability_id)):
            return shared.for_offer(next(iter(offers)).capability)
        offering = self._catalog.offering(capability_id)
        if not (known := [each for each in offering if each.is_offered_to(self._customer_id)]):
            return None
        first = min(known, key=self._own_first)
        if shared:
            return shared.for_offer(first.offers[capability_id].capability)
        return first.contracts.get(capability_id)

    def fields(self, capability_id: str) -> tuple[OwnField, ...]:
        """The own fields of the listing whose terms `contract` gives."""
        if capability_id not in self._catalog.ids_with_own_fields:
            return ()
        chosen = self._pinned_for(capability_id) or self.private_listings(capability_id)
        offering = sorted(self._catalog.offering(capability_id), key=self._own_first)
        offers = (
            *(version.offers[capability_id] for version in chosen),
            *self.index.offers(capability_id),
            *(
                each.offers[capability_id]
                for each in offering
                if each.is_offered_to(self._customer_id)
            ),
        )
        return (offers[0].capability.fields or ()) if offers else ()

    def contracts(self) -> Mapping[str, Contract]:
        """`contract` as a mapping, for ids that a search has just found."""
        return _Contracts(self)

    def id_of_tool(self, name: str) -> str:
        """The id that a tool's name stands for. A name that is no tool's comes back as it is."""
        ids = self._catalog.ids_by_tool.get(name, ())
        known = sorted(id for id in ids if self.contract(id))
        return min(known, key=self._precedence, default=name)

    def _precedence(self, id: str) -> tuple[bool, ...]:
        private = self.private_listings(id)
        is_own = any(each.listing.seller_id == self._customer_id for each in private)
        return not self._pinned_for(id), not is_own, not private, id not in self._catalog.contracts

    def _find(self, listing: str) -> Version | None:
        version = self._catalog.find(listing)
        return version if version and version.may_be_pinned_by(self._customer_id) else None

    def _own_first(self, version: Version) -> tuple[bool, str]:
        return version.listing.seller_id != self._customer_id, version.listing.id

    def _find_private(self, id: str) -> list[Version]:
        reached = self._catalog.private_offering(id, self._customer_id)
        if not reached or not (
            counted := [each for each in reached if self._makes_id_private(each, id)]
        ):
            return []

        def seniority(version: Version) -> tuple[bool, float, bool, str]:
            is_anothers, listing_id = self._own_first(version)
            own = self._catalog.own_contract(id, version.listing.seller_id)
            since = own.since if own else version.published_at
            return is_anothers, since.timestamp(), id in version.misfits, listing_id

        first, *others = sorted(counted, key=seniority)
        return [first] + [
            each
            for each in others
            if each.listing.seller_id == first.listing.seller_id
            and each.contracts.get(id) == first.contracts.get(id)
        ]

    def _makes_id_private(self, version: Version, id: str) -> bool:
        if version.listing.seller_id == self._customer_id:
            return True
        is_declined = self._lists is not None and self._lists.list_exclusion(version.offers[id])
        is_for_pins_only = id in version.misfits and id in version.contracts
        return version.listing.admitted and not (is_declined or is_for_pins_only)

    def _may_choose(self, offer: Offer) -> bool:
        private = self.private_listings(offer.capability.id)
        return not private or any(each.id == offer.version_id for each in private)

    def _pinned_for(self, id: str) -> list[Version]:
        pins = (pin for pin in self._pins if pin[1] in (None, id) and self._find(pin[0]))
        pinned = (self.named(pin[0], self._numbers.get(pin)) for pin in pins)
        return [version for version in pinned if id in version.offers]

    def _pinned_index(self) -> OfferIndex | None:
        index = None
        for version in filter(None, dict.fromkeys(self._find(name) for name, _ in self._pins)):
            open_ids = {offer.capability.id for offer in self.open.listed(version.listing.id)}
            if len(open_ids) < len(version.offers):
                index = index or OfferIndex()
                pinned = filter(self._is_pinned, version.pinnable_offers())
                index.put(version.listing.id, pinned, besides=open_ids)
        return index

    def _is_pinned(self, offer: Offer) -> bool:
        pins = self._pins
        return (offer.listing, None) in pins or (offer.listing, offer.capability.id) in pins


class _Contracts(dict[str, Contract]):
    def __init__(self, scope: CatalogScope) -> None:
        super().__init__()
        self._scope = scope

    def __missing__(self, id: str) -> Contract:
        if not (contract := self._scope.contract(id)):
            raise NoPlan(f"The capability {quoted(id)} has just been withdrawn. Try again.")
        self[id] = contract
        return contract


class _UnionIndex(OfferIndex):
    """A read-only union of two indexes that share no offer, filtered by `keep`."""

    def __init__(
        self, first: OfferIndex, second: OfferIndex, keep: Callable[[Offer], bool] = lambda _: True
    ) -> None:
        self._both = first, second
        self._keep = keep

    def offers(self, capability_id: str) -> Collection[Offer]:
        return self._offers_in(index.offers(capability_id) for index in self._both)

    def producers(self, field: str) -> Collection[Offer]:
        return self._offers_in(index.producers(field) for index in self._both)

    def consumers(self, field: str) -> Collection[Offer]:
        return self._offers_in(index.consumers(field) for index in self._both)

    def capability_ids(self) -> Collection[str]:
        return {id for index in self._both for id in index.capability_ids()}

    def listed(self, listing_id: str) -> list[Offer]:
        return self._offers_in(index.listed(listing_id) for index in self._both)

    def links_giving(self, item: str) -> Collection[Link]:
        return self._links_in(index.links_giving(item) for index in self._both)

    def links_needing(self, item: str) -> Collection[Link]:
        return self._links_in(index.links_needing(item) for index in self._both)

    def _offers_in(self, both: Iterable[Collection[Offer]]) -> list[Offer]:
        return [offer for offers in both for offer in offers if self._keep(offer)]

    def _links_in(self, both: Iterable[Collection[Link]]) -> list[Link]:
        return [link for links in both for link in links if self._keep(link.offer)]
