"""The in-memory catalog: every listing's current version, its offers and their contracts."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Row, func, select, true
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import prefixes
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog import presentation, price_changes, quarantined, set_prices
from piecework.server.catalog.access import Access
from piecework.server.catalog.contracts import Contract, OwnContract, tool_name
from piecework.server.catalog.quarantined import QuarantineScope
from piecework.server.catalog.versions import ExampleResults, ListingRecord, ReleaseRecord, Version
from piecework.server.db import encryption
from piecework.server.db.database import among
from piecework.server.db.encryption import Cipher, DecryptionFailed
from piecework.server.db.tables.market import (
    accounts,
    contracts,
    example_runs,
    listings,
    own_contracts,
    versions,
)
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.processes import gc_paused
from piecework_routing.offers import Offer, OfferIndex
from piecework_schemas import wire
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.manifests import Capability, Manifest
from piecework_schemas.prices import PriceRise
from piecework_schemas.tasks import Step

log = logging.getLogger(__name__)

_OTHERS_PER_LISTING = 20
_VERSIONS = select(
    versions,
    listings.c.account_id,
    listings.c.paused,
    listings.c.upcoming_version_id,
    listings.c.standby_version_id,
    listings.c.canary_percent,
    listings.c.access,
    listings.c.signing_secret,
    listings.c.presentation,
    listings.c.prices,
    listings.c.former_name,
    example_runs.c.results.label("example_results"),
    accounts.c.admitted,
    accounts.c.take_basis_points,
    func.coalesce(listings.c.suspension, accounts.c.suspension).label("suspension"),
    (accounts.c.name + "/" + listings.c.name).label("name"),
).select_from(
    versions.join(listings)
    .join(accounts)
    .outerjoin(example_runs, example_runs.c.version_id == versions.c.id)
)


class Catalog:
    def __init__(self, cache: ReplicatedCache, dictionary: Dictionary, cipher: Cipher) -> None:
        self.cipher = cipher
        #: The public offers that may be routed to.
        self.index = OfferIndex()
        #: By account, the unlisted and private ones that may be chosen for it as well.
        self.hidden_offers: defaultdict[str, OfferIndex] = defaultdict(OfferIndex)
        #: The shared ones, which the operator or an admitted seller's public listing has set.
        self.contracts: dict[str, Contract] = {}
        #: By capability id and account id.
        self.own_contracts: dict[str, dict[str, OwnContract]] = {}
        #: Every id that has a contract of either kind, by its name as a tool.
        self.ids_by_tool: dict[str, set[str]] = {}
        #: The ids that some version has offered with own fields.
        self.ids_with_own_fields: set[str] = set()
        self.dictionary = dictionary
        #: By listing id, the serving versions that have an upcoming one or one on standby.
        self.with_other_versions: dict[str, Version] = {}
        self._by_name: dict[str, Version] = {}
        #: By id, the `others` of every serving version.
        self._others: dict[str, Version] = {}
        self._by_id: dict[str, Version] = {}
        self._by_listing: dict[str, Version] = {}
        self._by_capability: defaultdict[str, set[Version]] = defaultdict(set)
        self._by_field: defaultdict[str, set[Version]] = defaultdict(set)
        #: The private listings, by capability id and an account that may use them.
        self._private: dict[tuple[str, str], set[Version]] = {}
        #: By account id.
        self._quarantines: dict[str, tuple[QuarantineScope, ...]] = {}
        cache.follow("contract", self._reload_contracts)
        cache.follow("listing", self._reload_listings)

    def all(self) -> Iterable[Version]:
        """Like every look-up here, it includes private listings. `CatalogScope` filters them.

        A deleted listing is found only by its id or its new name, for the sake of its records.
        """
        return (each for each in self._by_name.values() if not each.listing.is_deleted)

    def offering(self, capability_id: str) -> Collection[Version]:
        return self._by_capability.get(capability_id, ())

    def has_rival(self, offer: Offer) -> bool:
        """Whether another account offers the capability in public."""
        rivals = self.index.offers(offer.capability.id)
        return any(each.seller_id != offer.seller_id for each in rivals)

    def private_offering(self, capability_id: str, account_id: str) -> Collection[Version]:
        """The private listings that this account owns or that are shared with it."""
        return self._private.get((capability_id, account_id), ())

    def own_contract(self, capability_id: str, account_id: str) -> OwnContract | None:
        return self.own_contracts.get(capability_id, {}).get(account_id)

    def all_contracts(self) -> Iterator[tuple[str, Contract]]:
        yield from self.contracts.items()
        for id, by_account in self.own_contracts.items():
            yield from ((id, own.contract) for own in by_account.values())

    def kept_own_contract(
        self, capability: Capability, account_id: str, account_name: str
    ) -> Contract | None:
        """The account's own contract, if the capability fits it. The operator's overrides it."""
        shared = self.contracts.get(capability.id)
        own = self.own_contract(capability.id, account_id)
        if not own or (shared and shared.set_by_operator):
            return None
        return None if own.contract.breach(capability, account_name) else own.contract

    def prefix_breach(
        self, id: str, owners: prefixes.Owners, account_id: str, account_name: str
    ) -> str | None:
        """An account that the contract's `reserved_for` names may use another account's id."""
        if (shared := self.contracts.get(id)) and account_name in (shared.reserved_for or ()):
            return None
        return prefixes.breach(id, owners, account_id, account_name)

    def is_own_id(self, id: str, account_name: str) -> bool:
        """Whether only this account can offer the id, and on terms of its own choice."""
        shared = self.contracts.get(id)
        return prefixes.is_own(id, account_name) and not (shared and shared.set_by_operator)

    def fields_of(self, steps: Iterable[Step]) -> Dictionary:
        """For showing a task's values: the fields as its steps' listings now have them."""
        return self.fields_in((step.agent, step.capability) for step in steps)

    def fields_in(self, offers: Iterable[tuple[str | None, str]]) -> Dictionary:
        """The same, for pairs of a listing's name and a capability's id."""
        served = ((self.find(name or ""), id) for name, id in dict.fromkeys(offers))
        return self.dictionary.for_all(
            each.offers[id].capability for each, id in served if each and id in each.offers
        )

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

    def callable(self, version_id: str) -> Version | None:
        """The version with this id, if it serves or a task may pin it."""
        return self._by_id.get(version_id) or self._others.get(version_id)

    def all_callable(self, ids: Iterable[str]) -> dict[str, Version]:
        return {id: version for id in ids if (version := self.callable(id))}

    def lacks(self, listing: str, number: str) -> bool:
        """Whether `load_pinned` is due before a task can be pinned to this version."""
        serving = self._by_name.get(listing)
        return bool(serving and number != serving.manifest.version and number not in serving.others)

    async def load_pinned(self, connection: AsyncConnection, listing: str, number: str) -> None:
        row, serving = versions.c, self.named(listing)
        this = (row.listing_id == serving.listing.id) & (row.version == number)
        wanted = this & row.withdrawal.is_distinct_from("retired")
        for found in await self._read_others(connection, wanted):
            if self._by_name.get(listing) is serving:
                self._attach(*found)

    async def load(self, connection: AsyncConnection, ids: Collection[str]) -> dict[str, Version]:
        """These versions, current or not. Tasks keep the ones that they were accepted with."""
        found = self.all_current(ids)
        if older := [id for id in ids if id not in found]:
            rows = await connection.execute(_VERSIONS.where(versions.c.id.in_(older)))
            found |= {row.id: self._version(row, self._manifest(row)) for row in rows}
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
            self.contracts[row.capability_id] = contract.in_own_names(self.dictionary)
            self._note_tool(row.capability_id)
        wanted = true() if ids is None else own_contracts.c.capability_id.in_(ids)
        for row in await connection.execute(select(own_contracts).where(wanted)):
            contract = wire.load(row.terms, Contract).in_own_names(self.dictionary)
            own = OwnContract(contract, row.since, row.came_first)
            self.own_contracts.setdefault(row.capability_id, {})[row.account_id] = own
            self._note_tool(row.capability_id)

    def _note_tool(self, capability_id: str) -> None:
        self.ids_by_tool.setdefault(tool_name(capability_id), set()).add(capability_id)

    async def _reload_listings(
        self, connection: AsyncConnection, ids: Collection[str] | None
    ) -> None:
        wanted = true() if ids is None else listings.c.id.in_(ids)
        current = _VERSIONS.where(versions.c.id == listings.c.current_version_id, wanted)
        stored = await connection.execute(current)
        with gc_paused():
            rows = [(row, self._served_manifest(row)) for row in stored.all()]
        guests = await _ids_of(connection, {name for _, each in rows for name in each.shared_with})
        rises = await price_changes.pending(connection, ids)
        self._quarantines |= await quarantined.scopes_of(
            connection, {row.account_id for row, _ in rows}
        )
        offered = (each.id for _, manifest in rows for each in manifest.capabilities)
        owners = await prefixes.owners_of(connection, offered)
        other_ids = [
            id for row, _ in rows for id in (row.upcoming_version_id, row.standby_version_id) if id
        ]
        others = (
            await self._read_others(connection, among(versions.c.id, other_ids))
            if other_ids
            else []
        )
        with gc_paused():
            for row, manifest in rows:
                guest_ids = map(guests.__getitem__, manifest.shared_with)
                version = self._version(row, manifest, guest_ids, rises.get(row.listing_id))
                self._add(version, owners)
        for found in others:
            self._attach(*found)

    async def _read_others(
        self, connection: AsyncConnection, wanted: ColumnElement[bool]
    ) -> list[tuple[Row[*tuple[Any, ...]], Version]]:
        """Versions that do not serve, with their guests and their contracts."""
        found = await connection.execute(_VERSIONS.where(wanted))
        if not (rows := [(row, self._manifest(row)) for row in found]):
            return []
        guests = await _ids_of(connection, {name for _, each in rows for name in each.shared_with})
        rises = await price_changes.pending(connection, {row.listing_id for row, _ in rows})
        offered = (each.id for _, manifest in rows for each in manifest.capabilities)
        owners, others = await prefixes.owners_of(connection, offered), []
        for row, manifest in rows:
            guest_ids = filter(None, map(guests.get, manifest.shared_with))
            other = self._version(row, manifest, guest_ids, rises.get(row.listing_id))
            for id in other.offers:
                self._match_contract(other, id, owners)
            others.append((row, other))
        return others

    def _attach(self, row: Row[*tuple[Any, ...]], other: Version) -> None:
        serving = self._by_listing.get(other.listing.id)
        if not serving or serving.id == other.id or other.id in self._others:
            return
        other.keep_to_prices_of(serving)
        if other.id == row.upcoming_version_id:
            serving.upcoming = other
        if other.id == row.standby_version_id and not other.shares_endpoint_with(serving):
            serving.standby = other
        if serving.upcoming or serving.standby:
            self.with_other_versions[serving.listing.id] = serving
        if len(serving.others) >= _OTHERS_PER_LISTING:
            kept = (serving.upcoming, serving.standby)
            oldest = next(each for each in serving.others.values() if each not in kept)
            del serving.others[oldest.manifest.version], self._others[oldest.id]
        serving.others[other.manifest.version] = self._others[other.id] = other

    def _add(self, version: Version, owners: prefixes.Owners) -> None:
        listing = version.listing
        if replaced := self._by_listing.get(listing.id):
            self._remove(replaced)
        self._by_name[listing.name] = self._by_id[version.id] = version
        self._by_listing[listing.id] = version
        for id in version.offers:
            self._match_contract(version, id, owners)
        for index in self._indexes_of(version):
            index.put(listing.id, version.routable_offers())
        for postings in self._postings_of(version):
            postings.add(version)

    def _remove(self, version: Version) -> None:
        del self._by_id[version.id]
        if self._by_name.get(version.listing.name) is version:
            del self._by_name[version.listing.name]
        self.with_other_versions.pop(version.listing.id, None)
        for other in version.others.values():
            del self._others[other.id]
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
        for id, offer in () if version.listing.is_deleted else version.offers.items():
            yield self._by_capability[id]
            shared = set(offer.capability.all_fields) - offer.capability.own_names
            shared.update(each.same_as for each in offer.capability.fields or () if each.same_as)
            yield from (self._by_field[field] for field in shared)
            if version.manifest.visibility == "private":
                for account_id in (version.listing.seller_id, *version.listing.guest_ids):
                    yield self._private.setdefault((id, account_id), set())

    def _match_contract(self, version: Version, id: str, owners: prefixes.Owners) -> None:
        """Records which contract the offer fits, or why it is a misfit.

        An offer that fits only its account's own contract has no rivals, but can be pinned.
        """
        capability, shared = version.offers[id].capability, self.contracts.get(id)
        seller = version.listing.seller_id, version.listing.name.partition("/")[0]
        own = self.kept_own_contract(capability, *seller)
        breach = self.prefix_breach(id, owners, *seller)
        if not breach and not (own and version.manifest.visibility == "private"):
            if shared and not (breach := shared.breach(capability, seller[1])):
                version.contracts[id] = shared.for_offer(capability)
                return
            if not shared and version.is_open_to_all:
                breach = "id: as a tool it would have the name of another capability"
        if own:
            version.contracts[id] = own.for_offer(capability)
        if breach:
            version.misfits[id] = f"{breach}, or use another capability id."

    def _manifest(self, row: Row[*tuple[Any, ...]]) -> Manifest:
        try:
            stored = encryption.whole_manifest(self.cipher, row.id, row.manifest, row.sealed_url)
        except DecryptionFailed:
            stored = row.manifest
        return wire.load(stored, Manifest)

    def _served_manifest(self, row: Row[*tuple[Any, ...]]) -> Manifest:
        manifest = self._manifest(row)
        if row.former_name:
            return replace(manifest, visibility="private", shared_with=())
        return wire.load(row.access, Access).restrict(manifest) if row.access else manifest

    def _signing_secret(self, row: Row[*tuple[Any, ...]]) -> tuple[str, str | None]:
        """The secret and the suspension. A listing that cannot be decrypted counts as suspended."""
        try:
            if row.sealed_url:
                self.cipher.decrypt(row.sealed_url, row.id)
            return self.cipher.decrypt(row.signing_secret, row.listing_id).decode(), row.suspension
        except DecryptionFailed as fault:
            log.warning("%s is not served here. %s", row.name, fault.detail)
            return "", row.suspension or fault.detail

    def _version(
        self,
        row: Row[*tuple[Any, ...]],
        manifest: Manifest,
        guest_ids: Iterable[str] = (),
        rises: dict[str, PriceRise] | None = None,
    ) -> Version:
        signing_secret, suspension = self._signing_secret(row)
        self.ids_with_own_fields.update(each.id for each in manifest.capabilities if each.fields)
        listing = ListingRecord(
            id=row.listing_id,
            name=row.name,
            seller_id=row.account_id,
            admitted=row.admitted,
            paused=row.paused or row.former_name is not None,
            is_deleted=row.former_name is not None,
            presentation=presentation.load(row.presentation),
            set_prices=set_prices.load(row.prices),
            signing_secret=signing_secret,
            suspension=suspension,
            guest_ids=frozenset(guest_ids),
            take_basis_points=row.take_basis_points,
            canary_percent=row.canary_percent,
            quarantines=self._quarantines.get(row.account_id, ()),
            price_rises={id: replace(rise, agent=row.name) for id, rise in (rises or {}).items()},
        )
        results = wire.load(row.example_results or b"{}", ExampleResults)
        version = Version(row.id, listing, manifest, row.published_at, self.dictionary, results)
        version.record = record_of(row)
        return version


def record_of(row: Row[*tuple[Any, ...]]) -> ReleaseRecord:
    return ReleaseRecord(row.live_at, row.canary_at, row.withdrawal, row.reason)


def no_such_listing(name: str) -> NotFound:
    return NotFound(f"There is no listing {quoted(name, 130)}.")


async def _ids_of(connection: AsyncConnection, names: Collection[str]) -> dict[str, str]:
    if not names:
        return {}
    named = among(accounts.c.name, names)
    return {row.name: row.id for row in await connection.execute(select(accounts).where(named))}
