"""A listing's public pages: one capability in depth, with price examples, and its versions."""

from msgspec import Struct

from piecework.server.catalog.versions import Version
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.web import markdown
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, render_page
from piecework.server.web.routing import page
from piecework.server.web.storefront.examples import examples_of
from piecework.server.web.storefront.schema_summaries import sides_of
from piecework.server.web.storefront.snippets import snippets_for
from piecework_metering.rating import Usage, full_allowance, rate
from piecework_routing.offers import Offer
from piecework_schemas.errors import NotFound, did_you_mean, quoted
from piecework_schemas.listings import ListingVersion
from piecework_schemas.manifests import Capability
from piecework_schemas.prices import Charge
from piecework_schemas.subscriptions import Plan

#: The middle example uses a quarter of what is allowed beyond the base fee.
_PART = 4
_CAPABILITIES = 20
_LATEST_VERSIONS = 3
_VERSIONS = 10


class PriceExample(Struct, frozen=True):
    title: str
    usage: Usage
    charge: Charge


def price_examples(capability: Capability) -> list[PriceExample]:
    """Examples from the least charge to the ceiling, or just one if the price is fixed."""
    price, full = capability.price, full_allowance(capability)
    units = {name: max(meter.included, 1) for name, meter in price.meters.items()}
    short = Usage(max(price.included_seconds, 1) * 1000, price.included_tool_calls, units).within(
        full
    )
    usages = {
        "A short job": short,
        "A longer job": short + _part_of(full.less(short)),
        "The most it can cost": full,
    }
    worked = [PriceExample(title, usage, rate(price, usage)) for title, usage in usages.items()]
    return list({each.charge.total: each for each in worked}.values())


def _part_of(usage: Usage) -> Usage:
    meters = {name: units // _PART for name, units in usage.meters.items()}
    return Usage(usage.elapsed_ms // _PART // 1000 * 1000, usage.tool_calls // _PART, meters)


@page("/agents/{account:str}/{name:str}", "anyone")
async def listing_page(request: WebRequest, account: str, name: str) -> View:
    market = request.market
    version = await market.listings.readable(request.user, f"{account}/{name}")
    offer, offers = _chosen(request, version), version.offers
    readme, me = version.listing.presentation.readme, request.user
    is_customer = me and me.account_id != version.listing.seller_id
    free_calls = market.intake.free_calls
    return await render_page(
        request,
        "storefront/listing.html",
        listing=market.listings.view(request.user, version),
        offers=by_name(offers, str, request.page_of(_CAPABILITIES), offers.__getitem__),
        offer=offer,
        readme=readme and await markdown.render(request, readme, top_level=2),
        examples=await examples_of(request, version, offer.capability.id),
        may_be_free=free_calls.may_be_free(version, offer.capability.id),
        free_left=await free_calls.left_for(me.account_id, offer) if me and is_customer else None,
        sides=sides_of(offer.capability, market.dictionary.for_capability(offer.capability)),
        worked=price_examples(offer.capability),
        snippets=snippets_for(version, offer, market.dictionary, request.origin),
        is_compared=version.is_listed_for(request.user)
        and offer.capability.id not in version.misfits,
        plans=await _plans(request, version),
        versions=await _latest_versions(request, version),
    )


@page("/agents/{account:str}/{name:str}/versions", "anyone")
async def versions_of_listing(request: WebRequest, account: str, name: str) -> View:
    current = await request.market.listings.readable(request.user, f"{account}/{name}")
    window = request.page_of(_VERSIONS)
    versions = await request.market.listings.versions(request.user, current, window)
    return await render_page(
        request,
        "storefront/versions.html",
        name=current.listing.name,
        current=current.manifest.version,
        versions=versions,
    )


def _chosen(request: WebRequest, version: Version) -> Offer:
    id = request.query_params.get("capability") or next(iter(version.offers))
    if id not in version.offers:
        hint = did_you_mean(id, version.offers)
        raise NotFound(f"{version.listing.name} does not offer {quoted(id)}.{hint}")
    return version.offers[id]


async def _plans(request: WebRequest, version: Version) -> list[Plan]:
    found = await request.market.plans.on_sale(request.user, version.listing.name)
    return sorted(found, key=lambda plan: plan.price)


async def _latest_versions(request: WebRequest, current: Version) -> list[ListingVersion]:
    listings = request.market.listings
    earlier = sorted((await listings.version_ids(current.listing.id)).values())[:-_LATEST_VERSIONS]
    window = PageRequest(earlier[-1] if earlier else None, _LATEST_VERSIONS)
    return (await listings.versions(request.user, current, window)).items[::-1]


ROUTES = (
    listing_page,
    versions_of_listing,
)
