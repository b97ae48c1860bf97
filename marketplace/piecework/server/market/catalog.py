"""The listings' current versions, as each process holds them in memory."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Row, func, select, true
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.market import held_prices
from piecework.server.market.contracts import Contract
from piecework.server.market.dictionary import Dictionary
from piecework.server.market.mirror import Mirror
from piecework.server.market.versions import ListingRecord, Version
from piecework.server.store.arrays import among
from piecework.server.store.tables.market import accounts, contracts, listings, versions
from piecework_routing.offers import OfferIndex
from piecework_schemas import wire
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.manifests import Manifest
from piecework_schemas.prices import PriceRise

_VERSIONS = select(
    versions,
    listings.c.account_id,
    listings.c.paused,
    listings.c.signing_secret,
    accounts.c.admitted,
    accounts.c.take_basis_points,
    func.coalesce(listings.c.suspension, accounts.c.suspension).label("suspension"),
    (accounts.c.name + "/" + listings.c.name).label("name"),
).select_from(versions.join(listings).join(accounts))


class Catalog:
    def __init__(self, mirror: Mirror, dictionary: Dictionary) -> None:
        #: The public offers that may be routed to.
        self.index = OfferIndex()
        #: By account, the unlisted and private ones that may be chosen for it as well.
        self.hidden_offers: defaultdict[str, OfferIndex] = defaultdict(OfferIndex)
        self.contracts: dict[str, Contract] = {}
        self._dictionary = dictionary
        self._by_name: dict[str, Version] = {}
        self._by_id: dict[str, Version] = {}
        self._by_listing: dict[str, Version] = {}
        self._by_capability: defaultdict[str, set[Version]] = defaultdict(set)
        self._by_field: defaultdict[str, set[Version]] = defaultdict(set)
        mirror.follow("contract", self._reload_contracts)
        mirror.follow("listing", self._reload_listings)

    def all(self) -> Iterable[Version]:
        """Like every look-up here, it includes what is private. See `Shelf` and `Version`."""
        return self._by_name.values()

    def offering(self, capability_id: str) -> Collection[Version]:
        return self._by_capability.get(capability_id, ())

    def hides_contract(self, capability_id: str, account_id: str) -> bool:
        """Whether only private listings that this account cannot see have the capability."""
        offering = self.offering(capability_id)
        if not offering or self.contracts[capability_id].set_by_operator:
            return False
        return not any(version.may_be_pinned_by(account_id) for version in offering)

    def using(self, field: str) -> Collection[Version]:
        return self._by_field.get(field, ())

    def find(self, listing: str) -> Version | None:
        return self._by_name.get(listing)

    def named(self, listing: str) -> Version:
        if not (version := self._by_name.get(listing)):
            raise no_such_listing(listing)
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
            found |= {row.id: self._version(row, wire.load(row.manifest, Manifest)) for row in rows}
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
            contract = wire.load(row.terms, Contract)
            self.contracts[row.capability_id] = contract.in_own_names(self._dictionary)

    async def _reload_listings(
        self, connection: AsyncConnection, ids: Collection[str] | None
    ) -> None:
        wanted = true() if ids is None else listings.c.id.in_(ids)
        current = _VERSIONS.where(versions.c.id == listings.c.current_version_id, wanted)
        rows = [
            (row, wire.load(row.manifest, Manifest)) for row in await connection.execute(current)
        ]
        guests = await _ids_of(connection, {name for _, each in rows for name in each.shared_with})
        rises = await held_prices.pending(connection, ids)
        for row, manifest in rows:
            guest_ids = map(guests.__getitem__, manifest.shared_with)
            self._put(self._version(row, manifest, guest_ids, rises.get(row.listing_id)))

    def _put(self, version: Version) -> None:
        listing = version.listing
        if replaced := self._by_name.get(listing.name):
            self._take_out(replaced)
        self._by_name[listing.name] = self._by_id[version.id] = version
        self._by_listing[listing.id] = version
        version.misfits = self._misfits(version)
        for index in self._indexes_of(version):
            index.put(listing.id, version.routable_offers())
        for postings in self._postings_of(version):
            postings.add(version)

    def _take_out(self, version: Version) -> None:
        del self._by_id[version.id]
        for index in self._indexes_of(version):
            index.remove(version.listing.id)
        for postings in self._postings_of(version):
            postings.discard(version)

    def _indexes_of(self, version: Version) -> list[OfferIndex]:
        if version.manifest.visibility == "public":
            return [self.index]
        listing = version.listing
        return [self.hidden_offers[id] for id in {listing.seller_id, *listing.guest_ids}]

    def _postings_of(self, version: Version) -> Iterator[set[Version]]:
        for id, offer in version.offers.items():
            yield self._by_capability[id]
            yield from (self._by_field[field] for field in offer.capability.all_fields)

    def _misfits(self, version: Version) -> dict[str, str]:
        seller = version.listing.name.partition("/")[0]
        return {
            id: f"{breach}, or use another capability id."
            for id, offer in version.offers.items()
            if (contract := self.contracts.get(id))
            and (breach := contract.breach(offer.capability, seller))
        }

    def _version(
        self,
        row: Row[*tuple[Any, ...]],
        manifest: Manifest,
        guest_ids: Iterable[str] = (),
        rises: dict[str, PriceRise] | None = None,
    ) -> Version:
        listing = ListingRecord(
            id=row.listing_id,
            name=row.name,
            seller_id=row.account_id,
            admitted=row.admitted,
            paused=row.paused,
            signing_secret=row.signing_secret,
            suspension=row.suspension,
            guest_ids=frozenset(guest_ids),
            take_basis_points=row.take_basis_points,
            price_rises={id: replace(rise, agent=row.name) for id, rise in (rises or {}).items()},
        )
        return Version(row.id, listing, manifest, row.published_at, self._dictionary)


def no_such_listing(name: str) -> NotFound:
    return NotFound(f"There is no listing {quoted(name, 130)}.")


async def _ids_of(connection: AsyncConnection, names: Collection[str]) -> dict[str, str]:
    if not names:
        return {}
    named = among(accounts.c.name, names)
    return {row.name: row.id for row in await connection.execute(select(accounts).where(named))}
