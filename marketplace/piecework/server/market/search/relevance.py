"""How well each entry answers a query, by its words and by its meaning."""

from collections import defaultdict
from collections.abc import Mapping
from functools import reduce
from math import log
from operator import or_

from piecework.server.market.search import planes
from piecework.server.market.search.entries import PROMINENCE
from piecework.server.market.search.index import SearchIndex
from piecework.server.market.search.terms import terms_asked
from piecework_schemas import limits

#: Likeness counts in so many steps, the last of which is worth a match on every term.
_LIKENESS_STEPS = 16


class Relevance:
    """`likeness` has, by digest, how near the nearest texts are in meaning, from 0 to 1."""

    def __init__(self, index: SearchIndex, text: str, likeness: Mapping[str, float]) -> None:
        self.planes: planes.Planes = []
        #: The entries that answer it at all.
        self.members = 0
        self._index = index
        self._listed = index.listed()
        known = [term for term in terms_asked(text) if any(term in each for each in index.terms)]
        rarities = [self._add_term(term) for term in known[: limits.QUERY_TERMS]]
        self._add_meaning(likeness, max(sum(rarities) * PROMINENCE[0], _LIKENESS_STEPS))

    def _add_term(self, term: str) -> int:
        """A term counts once however often a seller repeats it, and for more the rarer it is."""
        holders = [postings[term] for postings in self._index.terms]
        rarity = _rarity(
            (reduce(or_, holders) & self._listed).bit_count(), self._listed.bit_count()
        )
        for members, prominence in zip(holders, PROMINENCE, strict=True):
            self._add(members, rarity * prominence)
        return rarity

    def _add_meaning(self, likeness: Mapping[str, float], most: int) -> None:
        by_step: defaultdict[int, int] = defaultdict(int)
        for digest, nearness in likeness.items():
            by_step[round(nearness * _LIKENESS_STEPS)] |= self._index.texts[digest]
        for step, members in by_step.items():
            self._add(members, most * step // _LIKENESS_STEPS)

    def _add(self, members: int, amount: int) -> None:
        if members:
            planes.add(self.planes, members, amount)
            self.members |= members


def _rarity(holders: int, entries: int) -> int:
    """BM25's inverse document frequency, in quarters."""
    return 1 + round(4 * log(1 + (entries - holders + 0.5) / (holders + 0.5)))
