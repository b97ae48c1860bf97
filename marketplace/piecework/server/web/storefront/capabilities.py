"""Pages that list capabilities and compare the listings that offer one."""

from collections.abc import Callable
from functools import partial
from math import inf

from msgspec import Struct

from piecework.server.catalog import capabilities
from piecework.server.db.pagination import by_name
from piecework.server.marketplace import Marketplace
from piecework.server.web.charts import Axis, Plot, Point, plot_of, ratio_axis, score_axis
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, render_page
from piecework.server.web.routing import page
from piecework.server.web.storefront.schema_summaries import sides_of
from piecework_routing.ranking.explanations import scores
from piecework_schemas.catalog import Rival
from piecework_schemas.errors import InvalidRequest, choose_one_of
from piecework_schemas.listings import Scores

_ROWS = 25
_LEAST_SECONDS = 0.001


class ComparedListing(Struct, frozen=True):
    rival: Rival
    scores: Scores
    is_admitted: bool

    @property
    def cost(self) -> int:
        """The mean charge, or the base fee if nothing has been charged yet."""
        return self.rival.base if self.scores.mean_charge is None else self.scores.mean_charge


#: The best first, and what has not been measured last.
_ORDERS: dict[str, Callable[[ComparedListing], float]] = {
    "price": lambda each: each.rival.base,
    "quality": lambda each: -each.scores.quality if each.scores.samples else inf,
    "speed": lambda each: inf if each.scores.p50_seconds is None else each.scores.p50_seconds,
    "cost": lambda each: inf if each.scores.mean_charge is None else each.scores.mean_charge,
}


@page("/capabilities", "anyone")
async def capabilities_page(request: WebRequest) -> View:
    market, caller = request.market, request.user
    await market.listings.catch_up()
    found = capabilities.page(market.catalog, caller, request.page_of(_ROWS))
    details = [market.listings.capability(caller, each.id) for each in found.items]
    return await render_page(request, "storefront/capabilities.html", page=found, details=details)


@page("/capabilities/{id:str}", "anyone")
async def capability_page(request: WebRequest, id: str) -> View:
    market, sort = request.market, request.query_params.get("sort") or "price"
    if sort not in _ORDERS:
        raise InvalidRequest(f"There is no such order.{choose_one_of(_ORDERS)}")
    await market.listings.catch_up()
    detail = market.listings.capability(request.user, id)
    ranked = sorted((_compared(market, id, each) for each in detail.rivals), key=_ORDERS[sort])
    numbered = enumerate(ranked, 1)
    rows = by_name(numbered, lambda row: f"{row[0]:04}", request.page_of(_ROWS), lambda row: row)
    return await render_page(
        request,
        "storefront/capability.html",
        detail=detail,
        sort=sort,
        rows=rows,
        by_quality=_by_quality(rows.items),
        by_time=_by_time(rows.items),
        sides=sides_of(detail.contract, market.dictionary.with_fields(detail.fields)),
    )


def _compared(market: Marketplace, id: str, rival: Rival) -> ComparedListing:
    offer = market.catalog.named(rival.agent).offers[id]
    return ComparedListing(rival, scores(offer, market.reputation.profiles), offer.admitted)


def _by_quality(rows: list[tuple[int, ComparedListing]]) -> Plot | None:
    points = [
        Point(number, each.rival.agent, each.cost, each.scores.quality, each.scores.samples > 0)
        for number, each in rows
    ]
    return _against_cost(points, score_axis) if points else None


def _by_time(rows: list[tuple[int, ComparedListing]]) -> Plot | None:
    points = [
        Point(number, each.rival.agent, each.cost, each.scores.p50_seconds, is_measured=True)
        for number, each in rows
        if each.scores.p50_seconds is not None
    ]
    return _against_cost(points, partial(ratio_axis, least=_LEAST_SECONDS)) if points else None


def _against_cost(points: list[Point], axis_of: Callable[[list[float]], Axis]) -> Plot:
    across = ratio_axis([point.across for point in points], least=1)
    return plot_of(points, across, axis_of([point.up for point in points]))


ROUTES = (capabilities_page, capability_page)
