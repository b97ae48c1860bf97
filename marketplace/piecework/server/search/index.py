"""The in-memory search index, and the indexer that keeps it up to date.

The indexer follows changes to the catalog, the dictionary and the listings' profiles.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from hashlib import blake2b
from typing import Self

from msgspec import Struct
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.versions import Version
from piecework.server.db.tables.market import profiles
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.search.bitmaps import Column, Postings, bitmap, slots_in
from piecework.server.search.text import terms_in
from piecework_routing.offers import Offer
from piecework_routing.ranking.explanations import MainScores, main_scores
from piecework_routing.reputation.profiles import Profiles
from piecework_schemas import limits
from piecework_schemas.money import MICROS_PER_UNIT

#: What a term counts for in a name, early in a description, and anywhere else.
PROMINENCE = (4, 3, 2)
TIE_BREAKER_BITS = 48
#: The tags of what anyone may find, and of what anyone's goal may be planned with.
LISTED = "listed"
OPEN = "open"
#: Past this many terms a description counts for less, so that length buys little.
_LEADING_TERMS = 60
#: A listing's capabilities share this many terms of its README, so that indexing it stays cheap.
_README_TERMS = 10_000
_EMBEDDED_CHARS = 1_000
#: Scores have three decimals.
SCORE_STEPS = 1_000
#: Requests are served between batches. A paid call takes many turns of the loop, and so waits
#: behind as many batches while a large catalog is indexed.
_ENTRIES_PER_BATCH = 16
#: A process reads a profile a little after it is saved, so each query overlaps the last.
_OVERLAP = timedelta(seconds=5)


class SearchEntry(Struct, frozen=True, gc=False):
    """What a search finds: one capability of one listing."""

    offer: Offer
    version: Version
    #: The names and aliases of its fields, as they were when it was indexed.
    field_names: str

    @classmethod
    def of(cls, offer: Offer, version: Version, dictionary: Dictionary) -> Self:
        fields = dictionary.for_capability(offer.capability)
        names = (_names_of(field, fields) for field in offer.capability.all_fields)
        return cls(offer, version, " ".join(names))

    def terms(self) -> tuple[set[str], set[str], set[str]]:
        """Its terms, grouped as in `PROMINENCE`. Each is only in the group that counts most."""
        capability, shown = self.offer.capability, self.version.listing.presentation
        names = (capability.id, capability.title or "", self.offer.listing, shown.title or "")
        named = set(terms_in(" ".join(names)))
        described = terms_in(f"{capability.description} {capability.use_when or ''}")
        leading = set(described[:_LEADING_TERMS]) - named
        others = (self.field_names, self.version.manifest.description, *shown.categories)
        rest = {*described[_LEADING_TERMS:], *terms_in(" ".join(others))}
        if shown.readme:
            rest.update(_distinct_terms(shown.readme)[: _README_TERMS // len(self.version.offers)])
        return named, leading, rest - leading - named

    def tags(self) -> set[str]:
        offer, capability = self.offer, self.offer.capability
        is_open = self.is_open
        names_by_kind = {
            "capability": [capability.id],
            "account": [offer.listing.partition("/")[0]],
            "category": self.version.listing.presentation.categories,
            "input": capability.all_inputs,
            "output": capability.all_outputs,
            "effect": capability.effects,
            "customer": () if is_open else self._customers(),
        }
        tags = {tag(kind, name) for kind, names in names_by_kind.items() for name in names}
        return tags.union([LISTED] if self.version.is_listed else (), [OPEN] if is_open else ())

    @property
    def is_open(self) -> bool:
        return self.version.is_listed and self.offer.admitted

    def _customers(self) -> set[str]:
        listing = self.version.listing
        return {listing.seller_id, *(listing.guest_ids if listing.admitted else ())}

    def tie_breaker(self) -> int:
        """A hash that breaks ties alike in every process, and does not favour a name like "aaa"."""
        name = f"{self.offer.listing_id} {self.offer.capability.id}"
        return int.from_bytes(blake2b(name.encode(), digest_size=TIE_BREAKER_BITS // 8).digest())

    def text(self) -> str:
        """What is embedded. It leaves out price and version, so a change to them costs nothing."""
        capability = self.offer.capability
        text = f"{capability.id}: {capability.description} {capability.use_when or ''}"
        return text.strip()[:_EMBEDDED_CHARS]


def tag(kind: str, name: str) -> str:
    return f"{kind}:{name}"


@lru_cache(maxsize=2)
def _distinct_terms(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(terms_in(text)))


def _names_of(field: str, dictionary: Dictionary) -> str:
    known = dictionary.find(field)
    return " ".join([field, *known.field.aliases]) if known else field


def digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=16).hexdigest()


class SearchIndex:
    """The entries that can be found. Each has a slot, and changing one touches no other."""

    def __init__(self) -> None:
        self.entries: dict[int, SearchEntry] = {}
        self.terms = tuple(Postings() for _ in PROMINENCE)
        self.tags = Postings()
        #: By the digest of the text that is embedded.
        self.texts = Postings()
        self.price = Column((limits.AMOUNT_UNITS * MICROS_PER_UNIT).bit_length())
        self.tie_breaker = Column(TIE_BREAKER_BITS)
        self.scores = {n: Column(SCORE_STEPS.bit_length()) for n in MainScores._fields}
        self._slots: dict[str, list[int]] = {}
        self._free: list[int] = []

    def listed(self) -> int:
        """The public entries. The others are indexed only for their own customers' goals."""
        return self.tags[LISTED]

    def of_listing(self, listing_id: str) -> int:
        return bitmap(self._slots.get(listing_id, ()))

    def put(self, listing_id: str, scored: Iterable[tuple[SearchEntry, MainScores]]) -> None:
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

    def set_scores(self, slot: int, scores: MainScores) -> None:
        for column, score in zip(self.scores.values(), scores, strict=True):
            column[slot] = round((score or 0) * SCORE_STEPS)

    def _add(self, entry: SearchEntry, scores: MainScores) -> int:
        slot = self._free.pop() if self._free else len(self.entries)
        self.entries[slot] = entry
        for postings, keys in self._postings_of(entry):
            postings.add(slot, keys)
        self.price[slot] = entry.offer.capability.price.base
        self.tie_breaker[slot] = entry.tie_breaker()
        self.set_scores(slot, scores)
        return slot

    def _remove(self, slot: int) -> None:
        for postings, keys in self._postings_of(self.entries.pop(slot)):
            postings.remove(slot, keys)
        self._free.append(slot)

    def _postings_of(self, entry: SearchEntry) -> list[tuple[Postings, set[str]]]:
        return [
            *zip(self.terms, entry.terms(), strict=True),
            (self.tags, entry.tags()),
            (self.texts, {digest(entry.text())} if entry.is_open else set()),
        ]


class Indexer:
    """Updates the index. It calls `on_indexed` with each listing's new entries."""

    def __init__(
        self,
        catalog: Catalog,
        dictionary: Dictionary,
        profiles: Profiles,
        on_indexed: Callable[[list[SearchEntry]], None],
    ) -> None:
        self.index = SearchIndex()
        self._catalog = catalog
        self._dictionary = dictionary
        self._profiles = profiles
        self._on_indexed = on_indexed
        self._queue: deque[str] = deque()
        self._queued: set[str] = set()
        self._indexing = asyncio.Lock()
        self._scored_until = datetime.fromtimestamp(0, UTC)

    def note_listings(self, ids: Iterable[str] | None) -> None:
        """Queues listings to be indexed by the next `catch_up`. None stands for all."""
        for id in (version.listing.id for version in self._catalog.all()) if ids is None else ids:
            if id not in self._queued:
                self._queued.add(id)
                self._queue.append(id)

    def note_fields(self, names: Collection[str]) -> None:
        """Queues the listings that use these fields, whose aliases may have changed."""
        own = {entry.name for name in names if (entry := self._dictionary.find(name))}
        for key in (tag(side, name) for name in own.union(names) for side in ("input", "output")):
            slots = slots_in(self.index.tags[key])
            self.note_listings(self.index.entries[slot].offer.listing_id for slot in slots)

    async def catch_up(self) -> None:
        """Afterwards the index has every change that was noted before."""
        async with self._indexing:
            work = 0
            for _ in range(len(self._queue)):
                self._queued.remove(listing_id := self._queue.popleft())
                if (work := work + 1 + self._index_listing(listing_id)) >= _ENTRIES_PER_BATCH:
                    work = 0
                    await asyncio.sleep(0)

    async def rescore(self, connection: AsyncConnection) -> None:
        now = (await connection.execute(select(func.now()))).scalar_one()
        keys = select(profiles.c.listing_id, profiles.c.capability_id)
        saved = keys.where(profiles.c.saved_at > self._scored_until - _OVERLAP)
        for count, row in enumerate(await connection.execute(saved), 1):
            if (slot := self.index.slot_of(*row)) is not None:
                offer = self.index.entries[slot].offer
                self.index.set_scores(slot, main_scores(offer, self._profiles))
            if not count % _ENTRIES_PER_BATCH:
                await asyncio.sleep(0)
        self._scored_until = now

    def _index_listing(self, listing_id: str) -> int:
        version, entries = self._catalog.of_listing(listing_id), []
        if version:
            entries = [
                SearchEntry.of(each, version, self._dictionary)
                for each in version.routable_offers()
            ]
        scored = [(entry, main_scores(entry.offer, self._profiles)) for entry in entries]
        self.index.put(listing_id, scored)
        self._on_indexed(entries)
        return len(entries)
