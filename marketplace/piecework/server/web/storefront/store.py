"""The front page: the catalog or a search's results, as cards of a fixed cost."""

import asyncio
from collections import Counter
from functools import partial
from itertools import islice

from msgspec import Struct

from piecework.server.catalog.versions import Version
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.marketplace import Marketplace
from piecework.server.search.query import read_query
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, render_page
from piecework.server.web.routing import page
from piecework.server.web.storefront.workflows import workflow_cards
from piecework_routing.ranking.explanations import scores
from piecework_schemas.catalog import SearchQuery
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.listings import ListingStatus, Scores
from piecework_schemas.manifests import Capability, Visibility
from piecework_schemas.pages import Page
from piecework_schemas.presentation import Category

_CAPABILITIES_PER_CARD = 2
_CARDS = 24
_WORKFLOWS = 3
_INDEX_WAIT_SECONDS = 0.5
#: Turns an id, which sorts by time, into one that sorts the other way.
_BACKWARDS = str.maketrans("0123456789abcdef", "fedcba9876543210")


class Card(Struct, frozen=True, kw_only=True):
    name: str
    icon_url: str | None
    categories: tuple[Category, ...]
    has_free_calls: bool
    description: str
    status: ListingStatus
    visibility: Visibility
    capabilities: list[Capability]
    #: How many capabilities are left out.
    more: int
    #: The scores of the most used capability among those shown.
    scores: Scores


def card_of(market: Marketplace, version: Version) -> Card:
    listing, offers = version.listing, list(islice(version.offers.values(), _CAPABILITIES_PER_CARD))
    records = (scores(offer, market.reputation.profiles) for offer in offers)
    shown, may_be_free = listing.presentation, market.intake.free_calls.may_be_free
    return Card(
        name=listing.name,
        icon_url=shown.icon_url,
        categories=shown.categories,
        has_free_calls=bool(shown.free_calls)
        and any(may_be_free(version, each.capability.id) for each in offers),
        description=version.manifest.description,
        status="suspended" if listing.suspension else "paused" if listing.paused else "active",
        visibility=version.manifest.visibility,
        capabilities=[offer.capability for offer in offers],
        more=len(version.offers) - len(offers),
        scores=max(records, key=lambda record: record.samples),
    )


@page("/", "anyone")
async def store_page(request: WebRequest) -> View:
    await request.market.listings.catch_up()
    asked = {
        name: request.query_params.get(name, "").strip() for name in SearchQuery.__struct_fields__
    }
    try:
        return await _results(request, asked)
    except InvalidRequest as fault:
        return await render_page(
            request, "storefront/store.html", 400, asked=asked, counts={}, fault=fault.detail
        )


async def _results(request: WebRequest, asked: dict[str, str]) -> View:
    query, window = read_query(asked), request.page_of(_CARDS)
    listed = [each for each in request.market.catalog.all() if each.is_listed_for(request.user)]
    counts = Counter(name for each in listed for name in each.listing.presentation.categories)
    found: dict[str, object]
    if query == SearchQuery(category=query.category):
        found = {"listings": _catalog(request, listed, window, query.category)}
        if not (query.category or window.cursor):
            found["workflows"] = workflow_cards(request, _WORKFLOWS)
    elif await _is_index_ready(request):
        account_id = request.user.account_id if request.user else None
        found = {"hits": await request.market.search.search(query, window, account_id)}
    else:
        found = {
            "listings": _catalog(request, listed, PageRequest(None, _CARDS)),
            "is_indexing": True,
        }
    return await render_page(
        request, "storefront/store.html", 200, asked=asked, counts=counts, **found
    )


async def _is_index_ready(request: WebRequest) -> bool:
    """A search with no words waits for the index, and for nothing else."""
    try:
        async with asyncio.timeout(_INDEX_WAIT_SECONDS):
            await request.market.search.search(SearchQuery(), PageRequest(None, 1), None)
    except TimeoutError:
        return False
    return True


def _catalog(
    request: WebRequest,
    listed: list[Version],
    window: PageRequest,
    category: Category | None = None,
) -> Page[Card]:
    """Lists the catalog without the search index."""
    if category:
        listed = [each for each in listed if category in each.listing.presentation.categories]
    return by_name(listed, _sort_key, window, partial(card_of, request.market))


def _sort_key(version: Version) -> str:
    """Admitted sellers first, then the newest, so that signing up cannot take the front page."""
    listing = version.listing
    is_out = listing.is_stopped or (listing.quarantines and version.is_quarantined)
    rank = "2" if is_out else "0" if listing.admitted else "1"
    return rank + listing.id.partition("_")[2].translate(_BACKWARDS)


ROUTES = (store_page,)
