"""What is for sale, indexed by capability, field and fact."""

from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from piecework_schemas.manifests import Capability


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


#: Each inner dict is a set that keeps its order, so that equal offers always rank alike.
_Postings = dict[str, dict[Offer, None]]


class OfferIndex:
    """An inverted index. Look-ups return live views: copy one to keep it past the next change."""

    def __init__(self) -> None:
        self._listings: dict[str, tuple[Offer, ...]] = {}
        self._undos: dict[str, frozenset[str | None]] = {}
        self._capabilities: _Postings = {}
        self._producers: _Postings = {}
        self._consumers: _Postings = {}
        self._causes: _Postings = {}

    def put(self, listing_id: str, offers: Iterable[Offer]) -> None:
        """Replace all of a listing's offers."""
        self.remove(listing_id)
        self._listings[listing_id] = offers = tuple(offers)
        if undos := frozenset(offer.capability.undo for offer in offers) - {None}:
            self._undos[listing_id] = undos
        for offer in offers:
            for postings, key in self._entries(offer):
                postings.setdefault(key, {})[offer] = None

    def remove(self, listing_id: str) -> None:
        self._undos.pop(listing_id, None)
        for offer in self._listings.pop(listing_id, ()):
            for postings, key in self._entries(offer):
                del postings[key][offer]
                if not postings[key]:
                    del postings[key]

    def offers(self, capability_id: str) -> Collection[Offer]:
        return self._capabilities.get(capability_id, {}).keys()

    def producers(self, field: str) -> Collection[Offer]:
        """The offers that always give this field."""
        return self._producers.get(field, {}).keys()

    def consumers(self, field: str) -> Collection[Offer]:
        """The offers that take this field, as a required or an optional input."""
        return self._consumers.get(field, {}).keys()

    def causes(self, fact: str) -> Collection[Offer]:
        return self._causes.get(fact, {}).keys()

    def capability_ids(self) -> Collection[str]:
        return self._capabilities.keys()

    def is_undo(self, offer: Offer) -> bool:
        """Whether its own listing names it as the undo of another capability."""
        return offer.capability.id in self._undos.get(offer.listing_id, ())

    def _entries(self, offer: Offer) -> Iterator[tuple[_Postings, str]]:
        capability = offer.capability
        yield self._capabilities, capability.id
        yield from ((self._producers, field) for field in capability.outputs)
        yield from ((self._consumers, field) for field in capability.all_inputs)
        yield from ((self._causes, fact) for fact in set(capability.effects))
