"""The part of the catalog that is worth pricing for a request. It goes by structure alone."""

from heapq import heapify, heappop, heappush

from msgspec import Struct

from piecework_routing.offers import NOTHING, Link, OfferIndex

#: Having reached the wanted items, the walk forwards stops at this many times the shortlist's size.
_WALK_FACTOR = 4


class Shortlist(Struct, frozen=True):
    links: list[Link]
    #: Whether it has every link that could be of use.
    complete: bool


class Survey(Struct, frozen=True):
    """A request's view of the catalog."""

    index: OfferIndex
    held: frozenset[str]
    wanted: tuple[str, ...]
    effects_allowed: bool

    def shortlist(self, size: int) -> Shortlist:
        """All that leads to the wanted items or, if that is too much, the shortest routes."""
        upstream = self.upstream(size)
        if upstream.complete:
            return upstream
        depths, walked_all = self._depths(size * _WALK_FACTOR)
        if not all(item in depths for item in self.wanted):
            return Shortlist([], complete=True)
        links = self._on_short_routes(depths, size)
        return Shortlist(links, walked_all and len(links) < size)

    def upstream(self, size: int) -> Shortlist:
        """The links that lead to the wanted items, nearest first, whether or not they can run."""
        found: dict[Link, None] = {}
        items, seen = list(self.wanted), {*self.wanted, *self.held}
        for item in items:
            for link in self.index.givers(item):
                if self.effects_allowed or not link.has_effects:
                    if len(found) >= size:
                        return Shortlist(list(found), complete=False)
                    found[link] = None
                    items += [need for need in link.needs if need not in seen]
                    seen.update(link.needs)
        return Shortlist(list(found), complete=True)

    def _depths(self, enough: int) -> tuple[dict[str, int], bool]:
        """How many steps in a row each item is from the input, and whether all were reached."""
        depths = dict.fromkeys([NOTHING, *sorted(self.held)], 0)
        items, missing, walked = list(depths), set(self.wanted), 0
        done: set[str] = set()
        for item in items:
            if walked > enough and not missing:
                return depths, False
            done.add(item)
            takers = self.index.takers(item)
            walked += len(takers)
            for link in takers:
                if done.issuperset(link.needs) and (self.effects_allowed or not link.has_effects):
                    for given in link.gives:
                        if given not in depths:
                            depths[given] = depths[item] + 1
                            items.append(given)
                            missing.discard(given)
        return depths, True

    def _on_short_routes(self, depths: dict[str, int], size: int) -> list[Link]:
        """Links in order of their detour: how much longer than the shortest their route is."""
        found: dict[Link, None] = {}
        opened = {*self.wanted, *self.held}
        queue = [way for item in self.wanted for way in self._ways(item, 0, depths)]
        heapify(queue)
        while queue and len(found) < size:
            detour, *_, link = heappop(queue)
            found[link] = None
            for need in link.needs:
                if need not in opened:
                    opened.add(need)
                    for way in self._ways(need, detour, depths):
                        heappush(queue, way)
        return list(found)

    def _ways(
        self, item: str, detour: int, depths: dict[str, int]
    ) -> list[tuple[int, int, str, Link]]:
        """Items take turns, cheapest link first, so that a crowded one cannot fill the list."""
        runnable = [
            (max(map(depths.__getitem__, link.needs), default=0), link.offer.ceiling, order, link)
            for order, link in enumerate(self.index.givers(item))
            if all(map(depths.__contains__, link.needs))
            and (self.effects_allowed or not link.has_effects)
        ]
        runnable.sort()
        return [
            (detour + depth + 1 - depths[item], turn, item, link)
            for turn, (depth, _, _, link) in enumerate(runnable)
        ]
