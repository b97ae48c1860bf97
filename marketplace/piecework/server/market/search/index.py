"""The entries that can be found. Each has a slot, and changing one touches no other."""

from collections.abc import Iterable

from piecework.server.market.search.bitmaps import Postings, bitmap
from piecework.server.market.search.entries import LISTED, LOT_DIGITS, PROMINENCE, Entry, digest
from piecework.server.market.search.planes import Column
from piecework_schemas import limits
from piecework_schemas.money import MICROS_PER_UNIT
from piecework_schemas.records import Scores

#: Scores have three decimals.
SCORE_STEPS = 1_000


class SearchIndex:
    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}
        self.terms = tuple(Postings() for _ in PROMINENCE)
        self.tags = Postings()
        #: By the digest of the text that is embedded.
        self.texts = Postings()
        self.price = Column((limits.AMOUNT_UNITS * MICROS_PER_UNIT).bit_length())
        self.lot = Column(LOT_DIGITS)
        self.scores = {n: Column(SCORE_STEPS.bit_length()) for n in ("quality", "speed", "cost")}
        self._slots: dict[str, list[int]] = {}
        self._free: list[int] = []

    def listed(self) -> int:
        """What anyone may find. The rest is here only for its own customers' goals."""
        return self.tags[LISTED]

    def of_listing(self, listing_id: str) -> int:
        return bitmap(self._slots.get(listing_id, ()))

    def put(self, listing_id: str, scored: Iterable[tuple[Entry, Scores]]) -> None:
        """Replace all of a listing's entries."""
        for slot in self._slots.pop(listing_id, ()):
            self._remove(slot)
        if slots := [self._add(entry, scores) for entry, scores in scored]:
            self._slots[listing_id] = slots

    def slot_of(self, listing_id: str, capability_id: str) -> int | None:
        slots = self._slots.get(listing_id, ())
        return next(
            (s for s in slots if self.entries[s].offer.capability.id == capability_id), None
        )

    def set_scores(self, slot: int, scores: Scores) -> None:
        for name, column in self.scores.items():
            column[slot] = round((getattr(scores, name) or 0) * SCORE_STEPS)

    def _add(self, entry: Entry, scores: Scores) -> int:
        slot = self._free.pop() if self._free else len(self.entries)
        self.entries[slot] = entry
        for postings, keys in self._filings(entry):
            postings.add(slot, keys)
        self.price[slot] = entry.offer.capability.price.base
        self.lot[slot] = entry.lot()
        self.set_scores(slot, scores)
        return slot

    def _remove(self, slot: int) -> None:
        for postings, keys in self._filings(self.entries.pop(slot)):
            postings.remove(slot, keys)
        self._free.append(slot)

    def _filings(self, entry: Entry) -> list[tuple[Postings, set[str]]]:
        return [
            *zip(self.terms, entry.terms(), strict=True),
            (self.tags, entry.tags()),
            (self.texts, {digest(entry.text())} if entry.is_open else set()),
        ]
