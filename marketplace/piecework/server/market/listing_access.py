"""What a caller may read of a listing, and do to one. The API and the web app both come here."""

from typing import TYPE_CHECKING

from piecework.server.market import publishing, ratings
from piecework.server.market.callers import Caller
from piecework.server.market.catalog import no_such_listing
from piecework.server.market.listing_views import listing_view
from piecework.server.market.trials import TrialRun
from piecework.server.market.versions import Version
from piecework.server.store.paging import Window, by_name
from piecework_routing.standings import standing
from piecework_schemas import wire
from piecework_schemas.listings import Listing, Standings
from piecework_schemas.manifests import HttpRuntime, Manifest
from piecework_schemas.pages import Page
from piecework_schemas.ratings import TaskRating
from piecework_schemas.trials import Trial, TrialRequest

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace


async def readable(market: "Marketplace", caller: Caller | None, name: str) -> Version:
    """Its current version, even if another process has only just published it."""
    if not (version := market.catalog.find(name)) or not version.is_readable_by(caller):
        await market.mirror.refresh()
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
        await market.locker.unfunded.require(caller.account_id, len(wire.encode(manifest)))
    await market.publisher.check_values(caller, manifest)
    async with market.mirror.change() as change:
        is_new = await market.publisher.publish(
            change, caller, manifest, market.clock.now(), has_checked_values=True
        )
    version = market.catalog.named(f"{caller.account_name}/{manifest.name}")
    if is_new and manifest.visibility == "private":
        offering = (each for id in version.offers for each in market.catalog.offering(id))
        if any(each.listing.seller_id != caller.account_id for each in offering):
            # A process that does not know of it yet would send the next call to another seller.
            await market.mirror.wait_for_others()
    listing = view(market, caller, version)
    if isinstance(version.manifest.runtime, HttpRuntime):
        listing.signing_secret = version.listing.signing_secret
    return listing, is_new


async def set_paused(market: "Marketplace", caller: Caller, name: str, *, paused: bool) -> Listing:
    caller.require("sell")
    async with market.mirror.change() as change:
        version = publishing.own_listing(market.catalog, caller, name)
        await market.publisher.set_paused(change, version, market.clock.now(), paused=paused)
    return view(market, caller, market.catalog.named(name))


async def standings(
    market: "Marketplace", caller: Caller, name: str, window: Window
) -> Page[Standings]:
    caller.require("read", "sell")
    await market.mirror.refresh()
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
    await market.mirror.refresh()
    if not caller.operator:
        publishing.own_listing(market.catalog, caller, name)
    trial = TrialRun(
        version=market.catalog.named(name),
        dictionary=market.dictionary,
        availability=market.availability,
        courier=market.courier,
        clock=market.clock,
    )
    return await trial.run(caller, asked)


async def rate_task(market: "Marketplace", caller: Caller, task_id: str, stars: int) -> TaskRating:
    now = market.clock.now()
    async with market.database.connection() as connection:
        marks = await ratings.rate(connection, caller, task_id, stars, now)
    for mark in marks:
        market.reputation.observe(mark)
    await market.mirror.refresh()
    async with market.database.connection() as connection:
        return await ratings.of_task(connection, market.catalog, caller, task_id)
