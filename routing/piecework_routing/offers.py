"""Offers (one capability of one listing), and their index by capability, field and fact."""

from collections.abc import Collection, Iterable
from typing import Generic, TypeVar

from msgspec import Struct

from piecework_schemas.manifests import Capability
from piecework_schemas.prices import Price

#: Derivation treats fields and facts alike, as "items". This prefix marks a fact, and no field's
#: name has it.
FACT_MARK = "!"
#: The index key of offers that need no input.
NOTHING = ""

_Entry = TypeVar("_Entry")


class Offer(Struct, frozen=True, eq=False, kw_only=True):
    """One capability of one version of a listing."""

    listing_id: str
    #: ACCOUNT/NAME
    listing: str
    seller_id: str
    version_id: str
    version: str
    capability: Capability
    #: The most that one attempt can cost, in micro-units.
    ceiling: int
    admitted: bool
    #: Whether a quarantine, of its listing or of one like it, keeps it to pinned tasks.
    quarantined: bool = False
    #: Whether its price is not its manifest's, so that the same version may not keep it.
    will_rise: bool = False
    #: The manifest's price, which holds for a task that was accepted before any other did.
    published_price: Price | None = None
    #: Whether an import named its fields, rather than its seller.
    is_imported: bool = False
    #: Whether it failed its own examples when they were last run.
    fails_examples: bool = False


class Link(Struct, frozen=True, eq=False, gc=False):
    """An offer as derivation sees it: the items that it must have, and those that it gives."""

    offer: Offer
    needs: tuple[str, ...]
    gives: tuple[str, ...]
    has_effects: bool


def fact_items(facts: Iterable[str]) -> tuple[str, ...]:
    return tuple(map(FACT_MARK.__add__, dict.fromkeys(facts)))


class _Postings(Generic[_Entry]):
    def __init__(self) -> None:
        # Each inner dict is a set that keeps its order, so that equal offers always rank alike.
        self.by_key: dict[str, dict[_Entry, None]] = {}

    def get(self, key: str) -> Collection[_Entry]:
        entries = self.by_key.get(key)
        return entries.keys() if entries else ()

    def add(self, entry: _Entry, keys: Iterable[str]) -> None:
        for key in keys:
            self.by_key.setdefault(key, {})[entry] = None

    def discard(self, entry: _Entry, keys: Iterable[str]) -> None:
        for key in keys:
            entries = self.by_key.get(key, {})
            entries.pop(entry, None)
            if not entries:
                self.by_key.pop(key, None)


class OfferIndex:
    """An inverted index. Look-ups return live views: copy one to keep it past the next change."""

    def __init__(self) -> None:
        self._listings: dict[str, list[Link]] = {}
        self._offers = _Postings[Offer]()
        self._producers = _Postings[Offer]()
        self._consumers = _Postings[Offer]()
        self._links_giving = _Postings[Link]()
        self._links_needing = _Postings[Link]()

    def put(self, listing_id: str, offers: Iterable[Offer], besides: Collection[str] = ()) -> None:
        """Replace all of a listing's offers. The ids in `besides` are left out."""
        links = [_link(offer) for offer in offers]
        undos = {link.offer.capability.undo for link in links}
        links = [link for link in links if link.offer.capability.id not in besides]
        self.remove(listing_id)
        self._listings[listing_id] = links
        for link in links:
            offer, capability = link.offer, link.offer.capability
            self._offers.add(offer, [capability.id])
            self._producers.add(offer, capability.outputs)
            self._consumers.add(offer, capability.all_inputs)
            # Only its own listing can make an offer an undo, or a seller could bar any rival.
            if capability.id not in undos and capability.own_names.isdisjoint(capability.inputs):
                self._links_giving.add(link, link.gives)
                self._links_needing.add(link, link.needs or [NOTHING])

    def remove(self, listing_id: str) -> None:
        for link in self._listings.pop(listing_id, ()):
            offer, capability = link.offer, link.offer.capability
            self._offers.discard(offer, [capability.id])
            self._producers.discard(offer, capability.outputs)
            self._consumers.discard(offer, capability.all_inputs)
            self._links_giving.discard(link, link.gives)
            self._links_needing.discard(link, link.needs or [NOTHING])

    def offers(self, capability_id: str) -> Collection[Offer]:
        return self._offers.get(capability_id)

    def producers(self, field: str) -> Collection[Offer]:
        """The offers that always give this field."""
        return self._producers.get(field)

    def consumers(self, field: str) -> Collection[Offer]:
        """The offers that take this field, as a required or an optional input."""
        return self._consumers.get(field)

    def capability_ids(self) -> Collection[str]:
        return self._offers.by_key.keys()

    def listed(self, listing_id: str) -> list[Offer]:
        return [link.offer for link in self._listings.get(listing_id, ())]

    def links_giving(self, item: str) -> Collection[Link]:
        """The links that give an item, without undo capabilities."""
        return self._links_giving.get(item)

    def links_needing(self, item: str) -> Collection[Link]:
        """The links that need an item, without undo capabilities."""
        return self._links_needing.get(item)


def _link(offer: Offer) -> Link:
    """A seller's own fields mean nothing to other agents, so no workflow is derived by them."""
    capability, own = offer.capability, offer.capability.own_names
    needs = (*capability.inputs, *fact_items(capability.requires))
    gives = (
        *(name for name in capability.outputs if name not in own),
        *fact_items(capability.effects),
    )
    return Link(offer, needs, gives, bool(capability.effects))
