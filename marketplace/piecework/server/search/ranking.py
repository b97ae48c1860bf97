"""Ranking: relevance scores, sorted pages of results, and the candidates for a goal."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import reduce
from itertools import islice
from math import ceil, log
from operator import or_

from piecework.server.db.pagination import PageRequest
from piecework.server.search import bitmaps
from piecework.server.search.index import PROMINENCE, SCORE_STEPS, SearchEntry, SearchIndex, tag
from piecework.server.search.text import query_terms
from piecework_schemas import limits
from piecework_schemas.catalog import SearchQuery, SearchSort
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.pages import Page

#: Similarity is rounded to this many steps. The highest is worth a match on every term.
_SIMILARITY_STEPS = 16
#: A common term must occur in this many capabilities, or many rivals would make a name common.
_CAPABILITIES_OF_A_COMMON_TERM = 4


class Relevance:
    """How well each entry matches a query, by keywords and by embeddings.

    `similarity` has the cosines of the nearest texts, from 0 to 1, by digest.
    """

    def __init__(self, index: SearchIndex, text: str, similarity: Mapping[str, float]) -> None:
        self.slices: bitmaps.BitSlices = []
        #: The entries that match at all.
        self.members = 0
        self._index = index
        self._listed = index.listed()
        known = [term for term in query_terms(text) if any(term in each for each in index.terms)]
        idfs = [self._add_term(term) for term in known[: limits.QUERY_TERMS]]
        self._add_similarity(similarity, max(sum(idfs) * PROMINENCE[0], _SIMILARITY_STEPS))

    def _add_term(self, term: str) -> int:
        """A term counts once however often a seller repeats it, and for more the rarer it is."""
        holders = [postings[term] for postings in self._index.terms]
        idf = _idf((reduce(or_, holders) & self._listed).bit_count(), self._listed.bit_count())
        for members, prominence in zip(holders, PROMINENCE, strict=True):
            self._add(members, idf * prominence)
        return idf

    def _add_similarity(self, similarity: Mapping[str, float], most: int) -> None:
        by_step: defaultdict[int, int] = defaultdict(int)
        for digest, cosine in similarity.items():
            by_step[round(cosine * _SIMILARITY_STEPS)] |= self._index.texts[digest]
        for step, members in by_step.items():
            self._add(members, most * step // _SIMILARITY_STEPS)

    def _add(self, members: int, amount: int) -> None:
        if members:
            bitmaps.add(self.slices, members, amount)
            self.members |= members


def _idf(holders: int, entries: int) -> int:
    """BM25's inverse document frequency, in quarters."""
    return 1 + round(4 * log(1 + (entries - holders + 0.5) / (holders + 0.5)))


def page_of(
    index: SearchIndex, query: SearchQuery, relevance: Relevance | None, window: PageRequest
) -> Page[SearchEntry]:
    """One page of the entries that pass the filters. A cursor is the last entry's sort key.

    The query must use fields' own names, not aliases.
    """
    members = _filtered(index, query)
    if relevance:
        members = _relevant(relevance, members, query.sort)
    order = _order_of(index, query.sort, relevance)
    if window.cursor:
        members = bitmaps.below(order, members, _decode_cursor(window.cursor, query.sort))
    sort_keys = bitmaps.numbers(order, bitmaps.highest(order, members, window.limit + 1))
    slots = sorted(sort_keys, key=sort_keys.__getitem__, reverse=True)[: window.limit]
    cursor = f"{query.sort}-{sort_keys[slots[-1]]:x}" if len(sort_keys) > window.limit else None
    return Page([index.entries[slot] for slot in slots], cursor)


def _order_of(
    index: SearchIndex, sort: SearchSort, relevance: Relevance | None
) -> bitmaps.BitSlices:
    """The sort keys, highest first. Ties go to the better quality, and then by a hash."""
    ties = index.tie_breaker.slices() + index.scores["quality"].slices()
    if sort == "relevance":
        return ties + (relevance.slices if relevance else [])
    if sort == "price":
        listed = index.listed()
        return ties + [listed ^ bit_slice for bit_slice in index.price.slices()]
    return ties + index.scores[sort].slices()


def _filtered(index: SearchIndex, query: SearchQuery) -> int:
    members = index.listed()
    for kind in ("capability", "input", "output", "account", "category"):
        if name := getattr(query, kind):
            members &= index.tags[tag(kind, name)]
    if query.max_price is not None:
        members = bitmaps.below(index.price.slices(), members, query.max_price + 1)
    for score, least in (("quality", query.min_quality), ("speed", query.min_speed)):
        if least:
            steps = ceil(round(least * SCORE_STEPS, 6))
            members = bitmaps.at_least(index.scores[score].slices(), members, steps)
    return members


def _relevant(relevance: Relevance, members: int, sort: SearchSort) -> int:
    """The matches. In other orders a weak one could lead, so it needs half the top relevance."""
    members &= relevance.members
    if sort == "relevance":
        return members
    half = (bitmaps.greatest(relevance.slices, members) + 1) // 2
    return bitmaps.at_least(relevance.slices, members, half)


def _decode_cursor(cursor: str, sort: SearchSort) -> int:
    if not (place := re.fullmatch(f"{sort}-([0-9a-f]{{1,40}})", cursor)):
        raise InvalidRequest("cursor must be the `next` of the page before, with the same sort.")
    return int(place[1], 16)


class Candidates:
    """The capabilities that one customer could use for one goal, most relevant first.

    Each list has one entry a capability, and is valid only until the caller next awaits.
    """

    def __init__(self, index: SearchIndex, relevance: Relevance, usable: int) -> None:
        self._index = index
        self._relevant = relevance.members
        self._usable = usable
        self._order = _order_of(index, "relevance", relevance)

    def matches(self, count: int) -> list[SearchEntry]:
        return self._first(self._relevant, count, ())

    def consumers(
        self, fields: Iterable[str], count: int, besides: Collection[str]
    ) -> list[SearchEntry]:
        return self._first(self._tagged("input", fields), count, besides)

    def producers(
        self, fields: Iterable[str], count: int, besides: Collection[str]
    ) -> list[SearchEntry]:
        return self._first(self._tagged("output", fields), count, besides)

    def with_effects(
        self, facts: Iterable[str], count: int, besides: Collection[str]
    ) -> list[SearchEntry]:
        return self._first(self._tagged("effect", facts), count, besides)

    def connecting(
        self, taken: Iterable[str], given: Iterable[str], count: int, besides: Collection[str]
    ) -> list[SearchEntry]:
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

    def _first(self, members: int, count: int, besides: Collection[str]) -> list[SearchEntry]:
        members &= self._usable & ~self._tagged("capability", besides)
        best = self._each_capability(members, lambda left: bitmaps.highest(self._order, left, 1))
        return list(islice(best, count))

    def _each_capability(self, members: int, choose: Callable[[int], int]) -> Iterator[SearchEntry]:
        while members:
            yield (entry := self._index.entries[choose(members).bit_length() - 1])
            members &= ~self._tagged("capability", [entry.offer.capability.id])

    def _tagged(self, kind: str, names: Iterable[str]) -> int:
        return reduce(or_, (self._index.tags[tag(kind, name)] for name in names), 0)
