"""A listing's page, which shows one of its capabilities in depth, and its versions."""

from piecework.server.billing import plans
from piecework.server.market import listing_access
from piecework.server.market.listing_views import versions_page
from piecework.server.market.versions import Version
from piecework.server.store.paging import Window, by_name
from piecework.server.web.routing import page
from piecework.server.web.storefront.field_rows import sides_of
from piecework.server.web.storefront.snippets import snippets_for
from piecework.server.web.storefront.worked_prices import worked_prices
from piecework.server.web.views import View, show
from piecework.server.web.visits import Visit
from piecework_routing.offers import Offer
from piecework_schemas import limits
from piecework_schemas.errors import NotFound, did_you_mean, quoted
from piecework_schemas.listings import ListingVersion
from piecework_schemas.subscriptions import Plan

_CAPABILITIES = 20
_LATEST_VERSIONS = 3
_VERSIONS = 10


@page("/agents/{account:str}/{name:str}", "anyone")
async def listing_page(visit: Visit, account: str, name: str) -> View:
    market = visit.market
    version = await listing_access.readable(market, visit.user, f"{account}/{name}")
    offer, offers = _chosen(visit, version), version.offers
    return await show(
        visit,
        "storefront/listing.html",
        listing=listing_access.view(market, visit.user, version),
        offers=by_name(offers, str, visit.page_of(_CAPABILITIES), offers.__getitem__),
        offer=offer,
        sides=sides_of(offer.capability, market.dictionary),
        worked=worked_prices(offer.capability),
        snippets=snippets_for(offer, market.dictionary, visit.origin),
        is_compared=version.is_listed_for(visit.user)
        and offer.capability.id not in version.misfits,
        plans=await _plans(visit, version),
        versions=await _latest_versions(visit, version),
    )


@page("/agents/{account:str}/{name:str}/versions", "anyone")
async def versions_of_listing(visit: Visit, account: str, name: str) -> View:
    current = await listing_access.readable(visit.market, visit.user, f"{account}/{name}")
    window = visit.page_of(_VERSIONS)
    async with visit.market.database.connection() as connection:
        versions = await versions_page(connection, current, visit.user, window)
    return await show(
        visit,
        "storefront/versions.html",
        name=current.listing.name,
        current=current.manifest.version,
        versions=versions,
    )


def _chosen(visit: Visit, version: Version) -> Offer:
    id = visit.query_params.get("capability") or next(iter(version.offers))
    if id not in version.offers:
        hint = did_you_mean(id, version.offers)
        raise NotFound(f"{version.listing.name} does not offer {quoted(id)}.{hint}")
    return version.offers[id]


async def _plans(visit: Visit, version: Version) -> list[Plan]:
    market, window = visit.market, Window(None, limits.PLANS_PER_LISTING)
    async with market.database.connection() as connection:
        found = await plans.page(
            connection, market.catalog, visit.user, version.listing.name, window
        )
    return sorted(found.items, key=lambda plan: plan.price)


async def _latest_versions(visit: Visit, current: Version) -> list[ListingVersion]:
    async with visit.market.database.connection() as connection:
        history = await visit.market.catalog.history(connection, current.listing.id)
        earlier = sorted(history.values())[:-_LATEST_VERSIONS]
        window = Window(earlier[-1] if earlier else None, _LATEST_VERSIONS)
        return (await versions_page(connection, current, visit.user, window)).items[::-1]


ROUTES = (listing_page, versions_of_listing)
