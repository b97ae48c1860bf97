"""A listing as one caller may see it."""

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.market.availability import Availability
from piecework.server.market.callers import Caller
from piecework.server.market.held_prices import before_rise
from piecework.server.market.versions import ListingRecord, Version
from piecework.server.store.paging import Window, bad_cursor
from piecework.server.store.tables.market import versions
from piecework_routing.profiles import Profiles
from piecework_routing.router import Capacity
from piecework_routing.scores import scores
from piecework_schemas import wire
from piecework_schemas.listings import Listing, ListingStatus, ListingVersion
from piecework_schemas.manifests import Capability, Manifest
from piecework_schemas.names import is_id
from piecework_schemas.pages import Page


def listing_view(
    version: Version, caller: Caller | None, availability: Availability, profiles: Profiles
) -> Listing:
    listing, manifest = version.listing, version.manifest
    view = Listing(
        id=listing.id,
        name=listing.name,
        version=manifest.version,
        description=manifest.description,
        status=_status(listing),
        available=availability.of_version(version) is not Capacity.ABSENT,
        capabilities=tuple(_at_todays_price(each, listing) for each in manifest.capabilities),
        price_rises=tuple(rise for id, rise in listing.price_rises.items() if id in version.offers),
        published_at=version.published_at,
        visibility=manifest.visibility,
        scores={id: scores(offer, profiles) for id, offer in version.offers.items()},
    )
    if version.is_overseen_by(caller):
        view.shared_with, view.suspension = manifest.shared_with, listing.suspension
        view.misfits = version.misfits
    if caller and caller.account_id == listing.seller_id:
        view.runtime = manifest.runtime
    return view


async def versions_page(
    connection: AsyncConnection, current: Version, caller: Caller | None, window: Window
) -> Page[ListingVersion]:
    """A version that was private stays so, whatever the listing has become. Pages may be short."""
    if window.cursor and not is_id(window.cursor):
        raise bad_cursor()
    query = select(versions).where(
        versions.c.listing_id == current.listing.id, versions.c.id > (window.cursor or "")
    )
    rows = (await connection.execute(query.order_by(versions.c.id).limit(window.limit + 1))).all()
    shown = []
    for row in rows[: window.limit]:
        manifest = wire.load(row.manifest, Manifest)
        if current.is_overseen_by(caller) or _was_open_to(manifest, caller):
            shown.append(ListingVersion(manifest.version, manifest.capabilities, row.published_at))
    return Page(shown, rows[window.limit - 1].id if rows[window.limit :] else None)


def _at_todays_price(capability: Capability, listing: ListingRecord) -> Capability:
    rise = listing.price_rises.get(capability.id)
    return before_rise(capability, rise) if rise and not rise.unpinned_only else capability


def _was_open_to(manifest: Manifest, caller: Caller | None) -> bool:
    is_guest = caller is not None and caller.account_name in manifest.shared_with
    return is_guest or manifest.visibility != "private"


def _status(listing: ListingRecord) -> ListingStatus:
    if listing.suspension:
        return "suspended"
    return "paused" if listing.paused else "active"
