"""Searching the catalog."""

from typing import get_args

from litestar import get

from piecework.server.api.calls import Call
from piecework.server.api.reference import PAGED, query, tagged
from piecework.server.market.search.queries import read_query
from piecework_schemas import limits
from piecework_schemas.pages import Page
from piecework_schemas.search import SearchHit, SearchSort

_SCORE = {"type": "number", "minimum": 0, "maximum": 1}
_QUERY = (
    query("q", "Words to look for.", maxLength=limits.SEARCH_CHARS),
    query("capability", "Only this capability."),
    query("input", "Only those that take this field."),
    query("output", "Only those that give this field."),
    query("account", "Only this account's listings."),
    query("max_price", "The highest base fee."),
    query("min_quality", "The least quality score.", **_SCORE),
    query("min_speed", "The least speed score.", **_SCORE),
    query("sort", "`relevance` by default. The best come first.", enum=get_args(SearchSort)),
)


@get("/v1/search", public=True, reads=[*_QUERY, *PAGED])
async def search_catalog(request: Call) -> Page[SearchHit]:
    """Finds listings' capabilities by words, meaning, fields, price and score."""
    account_id = request.user.account_id if request.user else None
    given = {each.name: request.query_params.get(each.name, "") for each in _QUERY}
    return await request.market.finder.search(read_query(given), request.window(), account_id)


ROUTES = tagged("Search", search_catalog)
