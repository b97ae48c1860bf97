"""The listings' current versions, as each process holds them in memory."""

from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import Row, select, true
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.market.contracts import Contract
from piecework.server.market.dictionary import Dictionary
from piecework.server.market.mirror import Mirror
from piecework.server.market.versions import ListingRecord, Version
from piecework.server.store.tables.market import accounts, contracts, listings, versions
from piecework_routing.offers import OfferIndex
from piecework_schemas import wire
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.manifests import Manifest

_VERSIONS = select(
    versions,
    listings.c.account_id,
    listings.c.paused,
    listings.c.signing_secret,
    accounts.c.admitted,
    (accounts.c.name + "/" + listings.c.name).label("name"),
).select_from(versions.join(listings).join(accounts))


class Catalog:
    def __init__(self, mirror: Mirror, dictionary: Dictionary) -> None:
        #: The offers of every listing that is not paused.
        self.index = OfferIndex()
        self.contracts: dict[str, Contract] = {}
        self._dictionary = dictionary
        self._by_name: dict[str, Version] = {}
        self._by_id: dict[str, Version] = {}
        self._by_listing: dict[str, Version] = {}
        mirror.follow("contract", self._reload_contracts)
        mirror.follow("listing", self._reload_listings)

    def all(self) -> Iterable[Version]:
        return self._by_name.values()

    def find(self, listing: str) -> Version | None:
        return self._by_name.get(listing)

    def named(self, listing: str) -> Version:
        if not (version := self._by_name.get(listing)):
            raise NotFound(f"There is no listing {quoted(listing, 130)}.")
        return version

    def of_listing(self, listing_id: str) -> Version | None:
        return self._by_listing.get(listing_id)

    def current(self, version_id: str) -> Version | None:
        """The version with this id, unless a later one has replaced it."""
        return self._by_id.get(version_id)

    def all_current(self, ids: Iterable[str]) -> dict[str, Version]:
        """Those of these versions that no later one has replaced."""
        return {id: self._by_id[id] for id in ids if id in self._by_id}

    async def load(self, connection: AsyncConnection, ids: Collection[str]) -> dict[str, Version]:
        """These versions, current or not. Tasks keep the ones that they were accepted with."""
        found = self.all_current(ids)
        if older := [id for id in ids if id not in found]:
            rows = await connection.execute(_VERSIONS.where(versions.c.id.in_(older)))
            found |= {row.id: self._version(row) for row in rows}
        return found

    async def history(self, connection: AsyncConnection, listing_id: str) -> dict[str, str]:
        """The id of each of a listing's versions."""
        query = select(versions.c.version, versions.c.id).where(versions.c.listing_id == listing_id)
        return {row.version: row.id for row in await connection.execute(query)}

    async def _reload_contracts(
        self, connection: AsyncConnection, ids: Collection[str] | None
    ) -> None:
        wanted = true() if ids is None else contracts.c.capability_id.in_(ids)
        for row in await connection.execute(select(contracts).where(wanted)):
            self.contracts[row.capability_id] = wire.load(row.terms, Contract)

    async def _reload_listings(
        self, connection: AsyncConnection, ids: Collection[str] | None
    ) -> None:
        wanted = true() if ids is None else listings.c.id.in_(ids)
        current = _VERSIONS.where(versions.c.id == listings.c.current_version_id, wanted)
        for row in await connection.execute(current):
            self._put(self._version(row))

    def _put(self, version: Version) -> None:
        listing = version.listing
        if replaced := self._by_name.get(listing.name):
            del self._by_id[replaced.id]
        self._by_name[listing.name] = self._by_id[version.id] = version
        self._by_listing[listing.id] = version
        self.index.put(listing.id, () if listing.paused else version.offers.values())

    def _version(self, row: Row[*tuple[Any, ...]]) -> Version:
        listing = ListingRecord(
            id=row.listing_id,
            name=row.name,
            seller_id=row.account_id,
            admitted=row.admitted,
            paused=row.paused,
            signing_secret=row.signing_secret,
        )
        manifest = wire.load(row.manifest, Manifest)
        return Version(row.id, listing, manifest, row.published_at, self._dictionary)
