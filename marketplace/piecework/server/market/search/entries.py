"""One capability of one listing, and all that it is filed under."""

from hashlib import blake2b
from typing import Self

from msgspec import Struct

from piecework.server.market.dictionary import Dictionary
from piecework.server.market.search.terms import terms_in
from piecework.server.market.versions import Version
from piecework_routing.offers import Offer

#: What a term counts for in a name, early in a description, and anywhere else.
PROMINENCE = (4, 3, 2)
LOT_DIGITS = 48
#: The tags of what anyone may find, and of what anyone's goal may be planned with.
LISTED = "listed"
OPEN = "open"
#: Past this many terms a description counts for less, so that length buys little.
_LEADING_TERMS = 60
_EMBEDDED_CHARS = 1_000


class Entry(Struct, frozen=True, gc=False):
    offer: Offer
    version: Version
    #: The names and aliases of its fields, as they were when it was filed.
    field_names: str

    @classmethod
    def of(cls, offer: Offer, version: Version, dictionary: Dictionary) -> Self:
        names = (names_of(field, dictionary) for field in offer.capability.all_fields)
        return cls(offer, version, " ".join(names))

    def terms(self) -> tuple[set[str], set[str], set[str]]:
        """In the order of `PROMINENCE`. Each term is only where it counts most."""
        capability = self.offer.capability
        named = set(terms_in(f"{capability.id} {self.offer.listing}"))
        described = terms_in(f"{capability.description} {capability.use_when or ''}")
        leading = set(described[:_LEADING_TERMS]) - named
        rest = {*described, *terms_in(f"{self.field_names} {self.version.manifest.description}")}
        return named, leading, rest - leading - named

    def tags(self) -> set[str]:
        offer, capability = self.offer, self.offer.capability
        return {
            tag("capability", capability.id),
            tag("account", offer.listing.partition("/")[0]),
            *(tag("input", field) for field in capability.all_inputs),
            *(tag("output", field) for field in capability.all_outputs),
            *(tag("effect", fact) for fact in capability.effects),
            *([LISTED] if self.version.is_listed else []),
            *([OPEN] if self.is_open else (tag("customer", id) for id in self._customers())),
        }

    @property
    def is_open(self) -> bool:
        return self.version.is_listed and self.offer.admitted

    def _customers(self) -> set[str]:
        listing = self.version.listing
        return {listing.seller_id, *(listing.guest_ids if listing.admitted else ())}

    def lot(self) -> int:
        """Breaks ties alike in every process, and does not favour a name such as "aaa"."""
        name = f"{self.offer.listing_id} {self.offer.capability.id}"
        return int.from_bytes(blake2b(name.encode(), digest_size=LOT_DIGITS // 8).digest())

    def text(self) -> str:
        """What is embedded. It leaves out price and version, so a change to them costs nothing."""
        capability = self.offer.capability
        text = f"{capability.id}: {capability.description} {capability.use_when or ''}"
        return text.strip()[:_EMBEDDED_CHARS]


def tag(kind: str, name: str) -> str:
    return f"{kind}:{name}"


def names_of(field: str, dictionary: Dictionary) -> str:
    known = dictionary.find(field)
    return " ".join([field, *known.field.aliases]) if known else field


def digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=16).hexdigest()
