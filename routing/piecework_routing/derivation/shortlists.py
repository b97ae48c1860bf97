"""Shortlists the offers that are worth pricing for a request, by the catalog's structure alone."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from math import inf

from msgspec import Struct

from piecework_routing.offers import NOTHING, Link, Offer, OfferIndex

#: For each place on the shortlist, how many links are looked at once there is a route.
_LOOKS_FORWARDS, _LOOKS_BACKWARDS = 2, 10

#: How far each item is from the input, at most.
_Distances = defaultdict[str, float]


class Shortlist(Struct, frozen=True):
    links: list[Link]
    #: Whether it has every link that could be of use.
    complete: bool


class Shortlister(Struct, frozen=True):
    """Finds the links that may lead from what a request holds to what it wants."""

    index: OfferIndex
    held: frozenset[str]
    wanted: tuple[str, ...]
    effects_allowed: bool
    #: A route's length is the sum of these fees or, without them, its number of steps.
    fee: Callable[[Offer], int] | None = None

    def shortlist(self, size: int) -> Shortlist:
        """All that leads to the wanted items or, if that is too much, the shortest routes."""
        upstream = self.upstream(size)
        if upstream.complete:
            return upstream
        distances = self._distances(size * _LOOKS_FORWARDS)
        if any(distances[item] == inf for item in self.wanted):
            return Shortlist([], complete=True)
        return Shortlist(self._on_short_routes(distances, size), complete=False)

    def upstream(self, size: int) -> Shortlist:
        """The links that lead to the wanted items, nearest first, whether or not they can run."""
        found: dict[Link, None] = {}
        items, seen = list(self.wanted), {*self.wanted, *self.held}
        for item in items:
            for link in self.index.links_giving(item):
                if self.effects_allowed or not link.has_effects:
                    if len(found) >= size:
                        return Shortlist(list(found), complete=False)
                    found[link] = None
                    items += [need for need in link.needs if need not in seen]
                    seen.update(link.needs)
        return Shortlist(list(found), complete=True)

    def _distances(self, enough: int) -> _Distances:
        """Walk forwards from the input, nearest item first."""
        queue = [(0.0, item) for item in sorted([NOTHING, *self.held])]
        distances: _Distances = defaultdict(lambda: inf, {item: 0.0 for _, item in queue})
        done: set[str] = set()
        walked = 0
        while queue and (walked < enough or not self._has_arrived(distances, done)):
            if (item := heappop(queue)[1]) not in done:
                done.add(item)
                consumers = self.index.links_needing(item)
                walked += len(consumers)
                self._step(
                    [link for link in consumers if done.issuperset(link.needs)], distances, queue
                )
        return distances

    def _has_arrived(self, distances: _Distances, done: set[str]) -> bool:
        """The first route found has about the fewest steps, but may have any fees."""
        if self.fee:
            return done.issuperset(self.wanted)
        return all(distances[item] < inf for item in self.wanted)

    def _step(
        self, links: list[Link], distances: _Distances, queue: list[tuple[float, str]]
    ) -> None:
        distance_of, fee = distances.__getitem__, self.fee
        for link in links:
            if self.effects_allowed or not link.has_effects:
                distance = sum(map(distance_of, link.needs), fee(link.offer) if fee else 1.0)
                for item in link.gives:
                    if distance < distances[item]:
                        distances[item] = distance
                        heappush(queue, (distance, item))

    def _on_short_routes(self, distances: _Distances, size: int) -> list[Link]:
        """Links in order of their detour: how much longer than the shortest their route is.

        Items take turns, cheapest link first, so that an item with many links cannot fill the list.
        """
        found: dict[Link, None] = {}
        ways: dict[str, list[tuple[float, int, int, Link]]] = {}
        queue: list[tuple[float, int, str, float]] = []
        looks = size * _LOOKS_BACKWARDS

        def open_items(items: Sequence[str], detour: float) -> int:
            for item in items:
                ways[item] = self._ways(item, distances)
                heappush(queue, (detour, 0, item, detour - ways[item][0][0]))
            return sum(len(ways[item]) for item in items)

        open_items(self.wanted, 0)
        while queue and len(found) < size:
            detour, turn, item, shift = heappop(queue)
            link = ways[item][turn][3]
            unopened = [need for need in link.needs if need not in ways and need not in self.held]
            if looks > 0 or not (turn and unopened):
                found[link] = None
                looks -= open_items(unopened, detour)
            if turn + 1 < len(ways[item]):
                heappush(queue, (shift + ways[item][turn + 1][0], turn + 1, item, shift))
        return list(found)

    def _ways(self, item: str, distances: _Distances) -> list[tuple[float, int, int, Link]]:
        distance_of, fee = distances.__getitem__, self.fee
        return sorted(
            [
                (distance, link.offer.ceiling, order, link)
                for order, link in enumerate(self.index.links_giving(item))
                if (distance := sum(map(distance_of, link.needs), fee(link.offer) if fee else 1))
                < inf
                and (self.effects_allowed or not link.has_effects)
            ]
        )
