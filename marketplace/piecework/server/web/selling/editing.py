"""A seller's forms for a listing's store page, its prices and free calls, and for deleting it."""

from piecework.server.db.pagination import by_name
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, redirect_back
from piecework.server.web.routing import action, page
from piecework.server.web.selling.listings import LISTING, own_listing_name, render_tab
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.presentation import FreeCalls, ListingEdit, encode_icon
from piecework_schemas.prices import PriceChange

_PRICES_PER_PAGE = 10


@page(f"{LISTING}/edit")
async def edit_page(request: WebRequest, name: str) -> View:
    return await render_tab(request, name, "edit")


@action(f"{LISTING}/edit", most_bytes=limits.DOCUMENT_BYTES)
async def edit(request: WebRequest, name: str) -> View:
    form = request.posted
    asked: dict[str, object] = {key: form[key] or None for key in ("title", "readme")}
    asked["categories"] = form.all("categories")
    if upload := form.uploads.get("icon"):
        asked["icon"] = encode_icon(upload.content)
    elif form["remove_icon"]:
        asked["icon"] = None
    listing = own_listing_name(request, name)
    await request.market.listings.edit(request.caller, listing, wire.convert(asked, ListingEdit))
    return redirect_back(request, "The store page is saved.")


@page(f"{LISTING}/prices")
async def prices_page(request: WebRequest, name: str) -> View:
    version = await request.market.listings.own(request.caller, own_listing_name(request, name))
    capabilities, window = version.priced_manifest.capabilities, request.page_of(_PRICES_PER_PAGE)
    priced = by_name(capabilities, lambda each: each.id, window, lambda each: each)
    daily_default = FreeCalls(per_customer=1).per_day
    return await render_tab(request, name, "prices", priced=priced, daily_default=daily_default)


@action(f"{LISTING}/prices/{{id:str}}")
async def set_price(request: WebRequest, name: str, id: str) -> View:
    form, listings = request.posted, request.market.listings
    version = await listings.own(request.caller, own_listing_name(request, name))
    known = version.offers[id].capability.price.meters if id in version.offers else {}
    meters = {meter: typed for meter in known if (typed := form[f"meters.{meter}"])}
    asked = form.read(PriceChange, "base", "per_second", "per_tool_call", meters=meters)
    listing = await listings.set_price(request.caller, version.listing.name, id, asked)
    waits = any(rise.capability == id for rise in listing.price_rises)
    return redirect_back(request, "The rise is announced." if waits else "The new price applies.")


@action(f"{LISTING}/free-calls")
async def set_free_calls(request: WebRequest, name: str) -> View:
    form, terms = request.posted, None
    if each := form.whole_number("per_customer"):
        terms = form.read(FreeCalls, per_customer=each, per_day=form.whole_number("per_day"))
    listing = own_listing_name(request, name)
    await request.market.listings.edit(request.caller, listing, ListingEdit(free_calls=terms))
    return redirect_back(request, "Free calls are on." if terms else "Free calls are off.")


@action(f"{LISTING}/delete")
async def delete(request: WebRequest, name: str) -> View:
    if request.posted["confirmation"] != name:
        raise InvalidRequest(f"confirmation: type {name} to delete this listing.")
    await request.market.listing_deletion.delete(request.caller, own_listing_name(request, name))
    return redirect(request, "/sell/listings", f"{name} is deleted.")


ROUTES = (edit_page, edit, prices_page, set_price, set_free_calls, delete)
