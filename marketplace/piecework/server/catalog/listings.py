"""What a caller may read of a listing, and do to one. The API and the web app both come here.

MERGED:
A listing as one caller may see it.
"""

from typing import TYPE_CHECKING

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.catalog import publishing
from piecework.server.catalog.catalog import Availability, no_such_listing
from piecework.server.catalog.price_changes import before_rise
from piecework.server.catalog.versions import ListingRecord, Version
from piecework.server.db.pagination import PageRequest, bad_cursor, by_name
from piecework.server.db.tables.market import versions
from piecework.server.oversight import ratings
from piecework.server.oversight.trials import TrialRun
from piecework_routing.ranking.explanations import scores, standing
from piecework_routing.ranking.router import Capacity
from piecework_routing.reputation.profiles import Profiles
from piecework_schemas import wire
from piecework_schemas.listings import (
    Listing,
    ListingStatus,
    ListingVersion,
    Standings,
    Trial,
    TrialRequest,
)
from piecework_schemas.manifests import Capability, HttpRuntime, Manifest
from piecework_schemas.names import is_id
from piecework_schemas.pages import Page
from piecework_schemas.tasks import TaskRating

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace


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
    connection: AsyncConnection, current: Version, caller: Caller | None, window: PageRequest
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


async def readable(market: "Marketplace", caller: Caller | None, name: str) -> Version:
    """Its current version, even if another process has only just published it."""
    if not (version := market.catalog.find(name)) or not version.is_readable_by(caller):
        await market.cache.refresh()
        if not (version := market.catalog.named(name)).is_readable_by(caller):
            raise no_such_listing(name)
    return version


def view(market: "Marketplace", caller: Caller | None, version: Version) -> Listing:
    return listing_view(version, caller, market.availability, market.reputation.profiles)


async def publish(
    market: "Marketplace", caller: Caller, manifest: Manifest
) -> tuple[Listing, bool]:
    """The listing, with its signing secret where it has a use; and whether the version is new."""
    current = market.catalog.find(f"{caller.account_name}/{manifest.name}")
    # An agent publishes its manifest again at every start, which stores nothing.
    if not current or current.manifest.version != manifest.version:
        await market.file_access.unfunded.require(caller.account_id, len(wire.encode(manifest)))
    await market.publisher.check_values(caller, manifest)
    async with market.cache.change() as change:
        is_new = await market.publisher.publish(
            change, caller, manifest, market.clock.now(), has_checked_values=True
        )
    version = market.catalog.named(f"{caller.account_name}/{manifest.name}")
    if is_new and manifest.visibility == "private":
        offering = (each for id in version.offers for each in market.catalog.offering(id))
        if any(each.listing.seller_id != caller.account_id for each in offering):
            # A process that does not know of it yet would send the next call to another seller.
            await market.cache.wait_for_others()
    listing = view(market, caller, version)
    if isinstance(version.manifest.runtime, HttpRuntime):
        listing.signing_secret = version.listing.signing_secret
    return listing, is_new


async def set_paused(market: "Marketplace", caller: Caller, name: str, *, paused: bool) -> Listing:
    caller.require("sell")
    async with market.cache.change() as change:
        version = publishing.own_listing(market.catalog, caller, name)
        await market.publisher.set_paused(change, version, market.clock.now(), paused=paused)
    return view(market, caller, market.catalog.named(name))


async def standings(
    market: "Marketplace", caller: Caller, name: str, window: PageRequest
) -> Page[Standings]:
    caller.require("read", "sell")
    await market.cache.refresh()
    version = publishing.own_listing(market.catalog, caller, name)
    now = market.clock.now().timestamp()

    def of_capability(id: str) -> Standings:
        if misfit := version.misfits.get(id):
            return Standings(id, [], misfit)
        rivals = market.catalog.index.offers(id)
        return Standings(id, standing(version.offers[id], rivals, market.router, now))

    return by_name(version.offers, str, window, of_capability)


async def run_trial(market: "Marketplace", caller: Caller, name: str, asked: TrialRequest) -> Trial:
    caller.require("manage" if caller.operator else "sell")
    await market.cache.refresh()
    if not caller.operator:
        publishing.own_listing(market.catalog, caller, name)
    trial = TrialRun(
        version=market.catalog.named(name),
        dictionary=market.dictionary,
        availability=market.availability,
        dispatcher=market.dispatcher,
        clock=market.clock,
    )
    return await trial.run(caller, asked)


async def rate_task(market: "Marketplace", caller: Caller, task_id: str, stars: int) -> TaskRating:
    now = market.clock.now()
    async with market.database.connection() as connection:
        marks = await ratings.rate(connection, caller, task_id, stars, now)
    for mark in marks:
        market.reputation.observe(mark)
    await market.cache.refresh()
    async with market.database.connection() as connection:
        return await ratings.of_task(connection, market.catalog, caller, task_id)
