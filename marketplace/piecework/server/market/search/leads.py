"""The capabilities that one customer could use for one goal, most relevant first."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import reduce
from itertools import islice
from operator import or_

from piecework.server.market.search import planes
from piecework.server.market.search.entries import Entry, tag
from piecework.server.market.search.index import SearchIndex
from piecework.server.market.search.relevance import Relevance
from piecework.server.market.search.results import order_of

#: Many rivals for one job must not make its own name a common word.
_CAPABILITIES_OF_A_COMMON_TERM = 4


class Leads:
    """Each list has one entry a capability. They hold only until the caller next awaits."""

    def __init__(self, index: SearchIndex, relevance: Relevance, usable: int) -> None:
        self._index = index
        self._relevant = relevance.members
        self._usable = usable
        self._order = order_of(index, "relevance", relevance)

    def matches(self, count: int) -> list[Entry]:
        return self._first(self._relevant, count, ())

    def takers(self, fields: Iterable[str], count: int, besides: Collection[str]) -> list[Entry]:
        return self._first(self._tagged("input", fields), count, besides)

    def givers(self, fields: Iterable[str], count: int, besides: Collection[str]) -> list[Entry]:
        return self._first(self._tagged("output", fields), count, besides)

    def causes(self, facts: Iterable[str], count: int, besides: Collection[str]) -> list[Entry]:
        return self._first(self._tagged("effect", facts), count, besides)

    def bridges(
        self, taken: Iterable[str], given: Iterable[str], count: int, besides: Collection[str]
    ) -> list[Entry]:
        """Those that take one of some fields and give one of others."""
        members = self._tagged("input", taken) & self._tagged("output", given)
        return self._first(members, count, besides)

    def is_common(self, term: str) -> bool:
        """Whether most of the catalog has the term, which then tells nothing apart."""
        holders = self._usable & reduce(or_, (postings[term] for postings in self._index.terms))
        if 2 * holders.bit_count() <= self._usable.bit_count():
            return False
        enough = _CAPABILITIES_OF_A_COMMON_TERM
        return len(list(islice(self._each_capability(holders, int), enough))) == enough

    def _first(self, members: int, count: int, besides: Collection[str]) -> list[Entry]:
        members &= self._usable & ~self._tagged("capability", besides)
        best = self._each_capability(members, lambda left: planes.highest(self._order, left, 1))
        return list(islice(best, count))

    def _each_capability(self, members: int, choose: Callable[[int], int]) -> Iterator[Entry]:
        while members:
            yield (entry := self._index.entries[choose(members).bit_length() - 1])
            members &= ~self._tagged("capability", [entry.offer.capability.id])

    def _tagged(self, kind: str, names: Iterable[str]) -> int:
        return reduce(or_, (self._index.tags[tag(kind, name)] for name in names), 0)
