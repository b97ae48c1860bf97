"""Searching the catalog."""

from typing import get_args

import msgspec
from litestar import get

from piecework.server.api.calls import Call
from piecework.server.api.reference import PAGED, query
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.money import Money
from piecework_schemas.pages import Page
from piecework_schemas.search import SearchHit, SearchQuery, SearchSort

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
    return await request.market.finder.search(_query(request), request.window(), account_id)


def _query(request: Call) -> SearchQuery:
    paging = {each.name for each in PAGED}
    given = {k: v for k, v in request.query_params.items() if v and k not in paging}
    try:
        return msgspec.convert(given, SearchQuery, strict=False, dec_hook=_amount)
    except msgspec.ValidationError as fault:
        raise InvalidRequest(wire.explain(fault, SearchQuery)) from None


def _amount(_: type, text: object) -> Money:
    return Money.parse(text)


ROUTES = (search_catalog,)
