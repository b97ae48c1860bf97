"""One page of a search: the entries that pass its filters, in its order."""

import re
from math import ceil

from piecework.server.market.search import planes
from piecework.server.market.search.entries import Entry, tag
from piecework.server.market.search.index import SCORE_STEPS, SearchIndex
from piecework.server.market.search.relevance import Relevance
from piecework.server.store.paging import Window
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.pages import Page
from piecework_schemas.search import SearchQuery, SearchSort


def page_of(
    index: SearchIndex, query: SearchQuery, relevance: Relevance | None, window: Window
) -> Page[Entry]:
    """The query has its fields' own names. A cursor is the last entry's place in the order."""
    members = _filtered(index, query)
    if relevance:
        members = _relevant(relevance, members, query.sort)
    order = order_of(index, query.sort, relevance)
    if window.cursor:
        members = planes.below(order, members, _place(window.cursor, query.sort))
    places = planes.numbers(order, planes.highest(order, members, window.limit + 1))
    slots = sorted(places, key=places.__getitem__, reverse=True)[: window.limit]
    cursor = f"{query.sort}-{places[slots[-1]]:x}" if len(places) > window.limit else None
    return Page([index.entries[slot] for slot in slots], cursor)


def order_of(index: SearchIndex, sort: SearchSort, relevance: Relevance | None) -> planes.Planes:
    """Highest first. Ties go to the better quality, and then by lot."""
    ties = index.lot.planes() + index.scores["quality"].planes()
    if sort == "relevance":
        return ties + (relevance.planes if relevance else [])
    if sort == "price":
        listed = index.listed()
        return ties + [listed ^ plane for plane in index.price.planes()]
    return ties + index.scores[sort].planes()


def _filtered(index: SearchIndex, query: SearchQuery) -> int:
    members = index.listed()
    for kind in ("capability", "input", "output", "account"):
        if name := getattr(query, kind):
            members &= index.tags[tag(kind, name)]
    if query.max_price is not None:
        members = planes.below(index.price.planes(), members, query.max_price + 1)
    for score, least in (("quality", query.min_quality), ("speed", query.min_speed)):
        if least:
            steps = ceil(round(least * SCORE_STEPS, 6))
            members = planes.at_least(index.scores[score].planes(), members, steps)
    return members


def _relevant(relevance: Relevance, members: int, sort: SearchSort) -> int:
    """In any other order a faint match could lead, so it needs half the best one's relevance."""
    members &= relevance.members
    if sort == "relevance":
        return members
    half = (planes.greatest(relevance.planes, members) + 1) // 2
    return planes.at_least(relevance.planes, members, half)


def _place(cursor: str, sort: SearchSort) -> int:
    if not (place := re.fullmatch(f"{sort}-([0-9a-f]{{1,40}})", cursor)):
        raise InvalidRequest("cursor must be the `next` of the page before, with the same sort.")
    return int(place[1], 16)
