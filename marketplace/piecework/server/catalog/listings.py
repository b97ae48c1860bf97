"""Operations on listings: reading, publishing, editing and pausing them, and their standings."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import asdict, replace
from sqlalchemy import Row, func, select

from piecework.server.accounts.callers import Caller
from piecework.server.bus.subjects import Address
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog import capabilities, checkers, example_outputs
from piecework.server.catalog.availability import Availability
from piecework.server.catalog.catalog import Catalog, no_such_listing, record_of
from piecework.server.catalog.health import health
from piecework.server.catalog.presentation import Edit
from piecework.server.catalog.price_changes import before_rise
from piecework.server.catalog.publishing import Publisher, own_listing
from piecework.server.catalog.releases import Releases
from piecework.server.catalog.versions import ListingRecord, Version
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, bad_cursor, by_name
from piecework.server.db.tables.market import icons, listings, versions
from piecework_routing.ranking.explanations import scores, standing
from piecework_routing.ranking.results import Capacity
from piecework_routing.ranking.router import Router
from piecework_schemas import wire
from piecework_schemas.catalog import CapabilityDetail
from piecework_schemas.errors import InvalidRequest, NotFound, quoted
from piecework_schemas.listings import (
    Listing,
    ListingStatus,
    ListingVersion,
    Standings,
)
from piecework_schemas.manifests import Capability, HttpRuntime, Manifest
from piecework_schemas.messages import CredentialsRequest
from piecework_schemas.names import is_id, new_id
from piecework_schemas.pages import Page
from piecework_schemas.presentation import ListingEdit, ShownExample
from piecework_schemas.prices import PriceChange
from piecework_schemas.releases import Release


@dataclass(frozen=True)
class Listings:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    catalog: Catalog
    publisher: Publisher
    releases: Releases
    availability: Availability
    router: Router
    #: Raises if an account, by id, may not store this many more bytes.
    require_storage: Callable[[str, int], Awaitable[None]]

    async def readable(self, caller: Caller | None, name: str) -> Version:
        """Its current version, even if another process has only just published it."""
        if not (version := self.catalog.find(name)) or not version.is_readable_by(caller):
            await self.cache.refresh()
            if not (version := self.catalog.named(name)).is_readable_by(caller):
                raise no_such_listing(name)
        return version

    async def own(self, caller: Caller, name: str) -> Version:
        """The current version of the caller's own listing, as the database has it now."""
        await self.cache.refresh()
        return own_listing(self.catalog, caller, name)

    async def catch_up(self) -> None:
        """For a page that reads the catalog itself, and must show what was only just published."""
        await self.cache.refresh()

    def view(self, caller: Caller | None, version: Version, *, is_brief: bool = False) -> Listing:
        listing, manifest = version.listing, version.priced_manifest
        shown = listing.presentation
        view = Listing(
            id=listing.id,
            name=listing.name,
            version=manifest.version,
            description=manifest.description,
            status=_status(listing),
            available=self.availability.of_version(version) is not Capacity.ABSENT,
            health=health(version, self.availability, self.router.profiles),
            capabilities=tuple(_at_todays_price(each, listing) for each in manifest.capabilities),
            price_rises=tuple(
                rise for id, rise in listing.price_rises.items() if id in version.offers
            ),
            published_at=version.published_at,
            visibility=manifest.visibility,
            title=shown.title,
            readme=None if is_brief else shown.readme,
            icon_url=shown.icon_url,
            categories=shown.categories,
            free_calls=shown.free_calls,
            examples={
                id: "failed" if cause else "passed" for id, cause in version.example_results.items()
            },
            checkers={
                id: [each.checker for each in named]
                for id in version.offers
                if (named := checkers.named_for(version, id, self.catalog))
            },
            scores={
                id: scores(offer, self.router.profiles) for id, offer in version.offers.items()
            },
        )
        if version.is_overseen_by(caller):
            view.shared_with, view.suspension = manifest.shared_with, listing.suspension
            view.misfits = version.misfits
            view.releases = _releases(self.catalog.of_listing(listing.id) or version)
            view.canary_percent = listing.canary_percent
            view.example_failures = {id: why for id, why in version.example_results.items() if why}
            if caller and caller.account_id == listing.seller_id:
                view.runtime = manifest.runtime
        return view

    async def publish(
        self, caller: Caller, manifest: Manifest, *, is_whole: bool = True
    ) -> tuple[Listing, bool]:
        """The listing, with its signing secret if it uses one, and whether the version is new.

        Unless the manifest `is_whole`, the parts of the presentation that it lacks are kept.
        """
        name = f"{caller.account_name}/{manifest.name}"
        current = self.catalog.find(name)
        # An agent publishes its manifest again at every start, which stores nothing.
        if not current or current.manifest.version != manifest.version:
            await self.require_storage(caller.account_id, len(wire.encode(manifest)))
        problems = await self.publisher.validator.check_values(caller, manifest)
        edit = await Edit.of(manifest.presentation)
        async with self.cache.change() as change:
            now = self.clock.now()
            is_new = await self.publisher.publish(
                change, caller, manifest, now, value_problems=problems
            )
            if is_new or self._is_latest(name, manifest.version):
                await edit.declare(change, caller.account_id, manifest.name, now, is_whole=is_whole)
        if not (is_new or manifest.is_over_nats):
            await self.releases.note_start(name, manifest.version)
        await self.releases.await_verdict(name)
        version = await self._just_published(name, manifest.version, is_new=is_new)
        if is_new and manifest.visibility == "private":
            offering = (each for id in version.offers for each in self.catalog.offering(id))
            if any(each.listing.seller_id != caller.account_id for each in offering):
                # A process that does not know of it yet would send the next call to another seller.
                await self.cache.wait_for_others()
        listing = self.view(caller, version)
        if isinstance(version.manifest.runtime, HttpRuntime):
            listing.signing_secret = version.listing.signing_secret
        return listing, is_new

    def _is_latest(self, name: str, number: str) -> bool:
        """An earlier version that is started again does not bring its words back."""
        return self.catalog.named(name).latest.manifest.version == number

    async def _just_published(self, name: str, number: str, *, is_new: bool) -> Version:
        """That version if it is new or upcoming, and otherwise the one that serves."""
        if is_new and self.catalog.lacks(name, number):
            async with self.database.connection() as connection:
                await self.catalog.load_pinned(connection, name, number)
        serving = self.catalog.named(name)
        other = serving.others.get(number)
        return other if other and (is_new or other is serving.upcoming) else serving

    async def edit(self, caller: Caller, name: str, asked: ListingEdit) -> Listing:
        caller.require("sell")
        await self.own(caller, name)
        if asked.readme or asked.icon:
            await self.require_storage(caller.account_id, len(wire.encode(asked)))
        edit = await Edit.of(asked)
        async with self.cache.change() as change:
            listing = own_listing(self.catalog, caller, name).listing
            await edit.apply(change, listing.id, listing.presentation, self.clock.now())
        return self.view(caller, self.catalog.named(name))

    async def icon(self, id: str) -> bytes:
        """Its id is unguessable, and is shown only to those who may see the listing."""
        query = select(icons.c.png).where(icons.c.id == id)
        async with self.database.connection() as connection:
            if not (png := await connection.scalar(query)):
                raise NotFound("There is no such icon.")
        return bytes(png)

    async def set_price(
        self, caller: Caller, name: str, capability_id: str, asked: PriceChange
    ) -> Listing:
        caller.require("sell")
        async with self.cache.change() as change:
            version = own_listing(self.catalog, caller, name)
            await self.publisher.set_price(change, version, capability_id, asked, self.clock.now())
        return self.view(caller, self.catalog.named(name))

    async def set_paused(self, caller: Caller, name: str, *, paused: bool) -> Listing:
        caller.require("sell")
        async with self.cache.change() as change:
            version = own_listing(self.catalog, caller, name)
            await self.publisher.set_paused(change, version, self.clock.now(), paused=paused)
        return self.view(caller, self.catalog.named(name))

    def capability(self, caller: Caller | None, id: str) -> CapabilityDetail:
        """A capability's contract, with the listings that offer it."""
        accuracy = self.router.profiles.accuracy
        return capabilities.detail(self.catalog, self.availability, accuracy, caller, id)

    async def standings(self, caller: Caller, name: str, window: PageRequest) -> Page[Standings]:
        """Where the caller's own listing ranks among its rivals, for each capability."""
        caller.require("read", "sell")
        version, now = await self.own(caller, name), self.clock.now().timestamp()

        def of_capability(id: str) -> Standings:
            if misfit := version.misfits.get(id):
                return Standings(id, [], misfit)
            rivals = self.catalog.index.offers(id)
            return Standings(id, standing(version.offers[id], rivals, self.router, now))

        return by_name(version.offers, str, window, of_capability)

    async def examples(self, version: Version, capability_id: str | None) -> list[ShownExample]:
        """Without an id, those of its first capability."""
        id = capability_id or next(iter(version.offers))
        if id not in version.offers:
            raise NotFound(f"{version.listing.name} does not offer {quoted(id)}.")
        async with self.database.connection() as connection:
            return await example_outputs.shown(connection, version, id)

    async def version_ids(self, listing_id: str) -> dict[str, str]:
        """The id of each of a listing's versions."""
        async with self.database.connection() as connection:
            return await self.catalog.history(connection, listing_id)

    async def versions(
        self, caller: Caller | None, current: Version, window: PageRequest
    ) -> Page[ListingVersion]:
        """A version that was private stays hidden if the listing opens, so pages may be short."""
        if window.cursor and not is_id(window.cursor):
            raise bad_cursor()
        query = select(versions).where(
            versions.c.listing_id == current.listing.id, versions.c.id > (window.cursor or "")
        )
        async with self.database.connection() as connection:
            rows = (
                await connection.execute(query.order_by(versions.c.id).limit(window.limit + 1))
            ).all()
        views = (_version_view(caller, current, row) for row in rows[: window.limit])
        shown = list(filter(None, views))
        return Page(shown, rows[window.limit - 1].id if rows[window.limit :] else None)

    async def version(self, caller: Caller | None, current: Version, number: str) -> ListingVersion:
        this = versions.c.listing_id == current.listing.id, versions.c.version == number
        async with self.database.connection() as connection:
            row = (await connection.execute(select(versions).where(*this))).first()
        if not (row and (view := _version_view(caller, current, row))):
            raise NotFound(f"{current.listing.name} has no version {quoted(number)}.")
        return view

    async def instance_address(
        self, caller: Caller, name: str, asked: CredentialsRequest
    ) -> Address:
        """Where one instance of a version of the caller's own listing is reached on the bus."""
        if asked.instance and (address := await self._address_if_deleted(caller, name, asked)):
            return address
        listing = (await self.own(caller, name)).listing
        ids = await self.version_ids(listing.id)
        if asked.version not in ids:
            raise NotFound(f"{listing.name} has no version {asked.version}. Publish it first.")
        if asked.instance and not is_id(asked.instance):
            raise InvalidRequest("instance: give the id that earlier credentials had, or none.")
        if not asked.instance:
            await self.releases.note_start(name, asked.version)
        instance_id = asked.instance or new_id("instance", self.clock.now())
        return Address(ids[asked.version], caller.key_id, instance_id)

    async def _address_if_deleted(
        self, caller: Caller, name: str, asked: CredentialsRequest
    ) -> Address | None:
        """An instance of a deleted listing renews its credentials while it finishes its work."""
        await self.cache.refresh()
        account, _, own_name = name.partition("/")
        if self.catalog.find(name) or account != caller.account_name:
            return None
        query = (
            select(func.max(versions.c.id))
            .select_from(versions.join(listings))
            .where(
                listings.c.account_id == caller.account_id,
                listings.c.former_name == own_name,
                versions.c.version == asked.version,
            )
        )
        async with self.database.connection() as connection:
            version_id = await connection.scalar(query)
        instance = asked.instance or ""
        return (
            Address(version_id, caller.key_id, instance) if version_id and is_id(instance) else None
        )


def _version_view(
    caller: Caller | None, serving: Version, row: Row[*tuple[Any, ...]]
) -> ListingVersion | None:
    manifest = wire.load(row.manifest, Manifest)
    release = serving.release_of(row.id, manifest.version, record_of(row))
    if not serving.is_overseen_by(caller):
        if not _was_open_to(manifest, caller):
            return None
        release = replace(release, reason=None)
    return ListingVersion(
        **asdict(release), capabilities=manifest.capabilities, published_at=row.published_at
    )


def _releases(serving: Version) -> tuple[Release, ...]:
    in_use = dict.fromkeys(filter(None, (serving, serving.upcoming, serving.standby)))
    return tuple(serving.release_of(v.id, v.manifest.version, v.record) for v in in_use)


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
