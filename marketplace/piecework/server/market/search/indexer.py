"""Keeps the search index in step with the catalog, the dictionary and the profiles."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime, timedelta

from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.market.catalog import Catalog
from piecework.server.market.dictionary import Dictionary
from piecework.server.market.search.bitmaps import slots_in
from piecework.server.market.search.entries import Entry, tag
from piecework.server.market.search.index import SearchIndex
from piecework.server.store.tables.market import profiles
from piecework_routing.offers import Offer
from piecework_routing.profiles import Profiles
from piecework_routing.scores import scores
from piecework_schemas.records import Scores

#: Requests are served between slices. A paid call takes many turns of the loop, and so waits
#: behind as many slices while a large catalog is filed.
_ENTRIES_PER_SLICE = 4
#: A process reads a profile a little after it is saved, so each look goes a little way back.
_OVERLAP = timedelta(seconds=5)


class Indexer:
    """`on_filed` is told of each listing's entries as they go into the index."""

    def __init__(
        self,
        catalog: Catalog,
        dictionary: Dictionary,
        profiles: Profiles,
        on_filed: Callable[[list[Entry]], None],
    ) -> None:
        self.index = SearchIndex()
        self._catalog = catalog
        self._dictionary = dictionary
        self._profiles = profiles
        self._on_filed = on_filed
        self._queue: deque[str] = deque()
        self._queued: set[str] = set()
        self._filing = asyncio.Lock()
        #: The listings that have a record. Looking up any other would make an empty one.
        self._tried: set[str] = set()
        self._scored_until = datetime.fromtimestamp(0, UTC)

    def note_listings(self, ids: Iterable[str] | None) -> None:
        """They are filed again by the next `catch_up`. None stands for all."""
        for id in (version.listing.id for version in self._catalog.all()) if ids is None else ids:
            if id not in self._queued:
                self._queued.add(id)
                self._queue.append(id)

    def note_fields(self, names: Collection[str]) -> None:
        """Their aliases may have changed."""
        own = {entry.name for name in names if (entry := self._dictionary.find(name))}
        for key in (tag(side, name) for name in own.union(names) for side in ("input", "output")):
            slots = slots_in(self.index.tags[key])
            self.note_listings(self.index.entries[slot].offer.listing_id for slot in slots)

    async def catch_up(self) -> None:
        """Afterwards the index has every change that was noted before."""
        async with self._filing:
            work = 0
            for _ in range(len(self._queue)):
                self._queued.remove(listing_id := self._queue.popleft())
                if (work := work + 1 + self._file(listing_id)) >= _ENTRIES_PER_SLICE:
                    work = 0
                    await asyncio.sleep(0)

    async def rescore(self, connection: AsyncConnection) -> None:
        now = (await connection.execute(select(func.now()))).scalar_one()
        keys = select(profiles.c.listing_id, profiles.c.capability_id)
        saved = keys.where(profiles.c.saved_at > self._scored_until - _OVERLAP)
        for count, row in enumerate(await connection.execute(saved), 1):
            self._tried.add(row.listing_id)
            if (slot := self.index.slot_of(*row)) is not None:
                self.index.set_scores(slot, self.scores(self.index.entries[slot].offer))
            if not count % _ENTRIES_PER_SLICE:
                await asyncio.sleep(0)
        self._scored_until = now

    def scores(self, offer: Offer) -> Scores:
        return scores(offer, self._profiles if offer.listing_id in self._tried else Profiles())

    def _file(self, listing_id: str) -> int:
        version, entries = self._catalog.of_listing(listing_id), []
        if version:
            entries = [
                Entry.of(each, version, self._dictionary) for each in version.routable_offers()
            ]
        self.index.put(listing_id, [(entry, self.scores(entry.offer)) for entry in entries])
        self._on_filed(entries)
        return len(entries)
