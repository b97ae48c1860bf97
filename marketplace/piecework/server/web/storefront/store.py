"""The front page: the catalog to browse, or what a search finds in it."""

import asyncio

from piecework.server.market.search.queries import read_query
from piecework.server.market.versions import Version
from piecework.server.store.paging import Window, by_name
from piecework.server.web.routing import page
from piecework.server.web.storefront.cards import Card, card_of
from piecework.server.web.views import View, show
from piecework.server.web.visits import Visit
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.pages import Page
from piecework_schemas.search import SearchQuery

_CARDS = 24
_INDEX_WAIT_SECONDS = 0.5
#: Turns an id, which sorts by time, into one that sorts the other way.
_BACKWARDS = str.maketrans("0123456789abcdef", "fedcba9876543210")


@page("/", "anyone")
async def store_page(visit: Visit) -> View:
    await visit.market.mirror.refresh()
    asked = {
        name: visit.query_params.get(name, "").strip() for name in SearchQuery.__struct_fields__
    }
    try:
        return await _results(visit, asked)
    except InvalidRequest as fault:
        return await show(visit, "storefront/store.html", 400, asked=asked, fault=fault.detail)


async def _results(visit: Visit, asked: dict[str, str]) -> View:
    query, window = read_query(asked), visit.page_of(_CARDS)
    found: dict[str, object]
    if query == SearchQuery():
        found = {"listings": _catalog(visit, window)}
    elif await _is_index_ready(visit):
        account_id = visit.user.account_id if visit.user else None
        found = {"hits": await visit.market.finder.search(query, window, account_id)}
    else:
        found = {"listings": _catalog(visit, Window(None, _CARDS)), "is_indexing": True}
    return await show(visit, "storefront/store.html", 200, asked=asked, **found)


async def _is_index_ready(visit: Visit) -> bool:
    """A search with no words waits for the index, and for nothing else."""
    try:
        async with asyncio.timeout(_INDEX_WAIT_SECONDS):
            await visit.market.finder.search(SearchQuery(), Window(None, 1), None)
    except TimeoutError:
        return False
    return True


def _catalog(visit: Visit, window: Window) -> Page[Card]:
    """It needs no index."""
    market, caller = visit.market, visit.user
    listed = (version for version in market.catalog.all() if version.is_listed_for(caller))
    return by_name(listed, _place, window, lambda version: card_of(market, version))


def _place(version: Version) -> str:
    """The newest first. Signing up must not be enough to take the front of the store."""
    listing = version.listing
    rank = "2" if listing.is_stopped else "0" if listing.admitted else "1"
    return rank + listing.id.partition("_")[2].translate(_BACKWARDS)


ROUTES = (store_page,)
