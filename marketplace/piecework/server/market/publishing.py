"""Putting a manifest in the catalog, and pausing what is there."""

from datetime import datetime

from sqlalchemy import func, select, update
from sqlalchemy.dialects.postgresql import insert

from piecework.server.market.callers import Caller
from piecework.server.market.catalog import Catalog
from piecework.server.market.contracts import Contract
from piecework.server.market.dictionary import Dictionary
from piecework.server.market.mirror import Change
from piecework.server.market.versions import Version, in_own_names, mapping_of
from piecework.server.store.tables.market import contracts, listings, versions
from piecework_adapters.outbound import AddressRefused, Outbound
from piecework_adapters.signing import new_secret
from piecework_metering.rating import ceiling
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidManifest, NotFound, TooLarge, VersionExists, quoted
from piecework_schemas.manifests import Capability, HttpRuntime, Manifest
from piecework_schemas.money import require_payable
from piecework_schemas.names import new_id

_FIELD_LISTS = ("inputs", "optional_inputs", "outputs", "optional_outputs")


class Publisher:
    def __init__(self, catalog: Catalog, dictionary: Dictionary, outbound: Outbound) -> None:
        self._catalog = catalog
        self._dictionary = dictionary
        self._outbound = outbound

    async def publish(
        self, change: Change, caller: Caller, manifest: Manifest, now: datetime
    ) -> bool:
        """Whether the version is new. The very same version again changes nothing."""
        caller.require("sell")
        current = self._catalog.find(f"{caller.account_name}/{manifest.name}")
        if current and await _was_published(change, current.listing.id, manifest):
            return False
        self._check_endpoint(manifest)
        capabilities = [self._checked(i, each) for i, each in enumerate(manifest.capabilities)]
        await self._set_contracts(change, capabilities)
        if not current:
            await _require_room(change, caller)
        await _store(change, caller, manifest, now)
        return True

    def _check_endpoint(self, manifest: Manifest) -> None:
        if isinstance(manifest.runtime, HttpRuntime):
            try:
                self._outbound.check_url(manifest.runtime.url)
            except AddressRefused as fault:
                raise InvalidManifest(f"runtime.url: {fault}") from None

    def _checked(self, index: int, capability: Capability) -> Capability:
        where = f"capabilities[{index}]"
        for key in _FIELD_LISTS:
            for name in getattr(capability, key):
                if not self._dictionary.find(name):
                    raise InvalidManifest(
                        f"{where}.{key}: {self._dictionary.explain_unknown(name)}"
                    )
        try:
            capability = in_own_names(capability, self._dictionary)
            mapping_of(capability, self._dictionary)
            require_payable("the price at its time-out and caps", ceiling(capability))
        except ValueError as fault:
            raise InvalidManifest(f"{where}: {fault}") from None
        contract = self._catalog.contracts.get(capability.id)
        if contract and (breach := contract.breach(capability)):
            raise InvalidManifest(f"{where}.{breach}, or use another capability id.")
        return capability

    async def _set_contracts(self, change: Change, capabilities: list[Capability]) -> None:
        new = [each for each in capabilities if each.id not in self._catalog.contracts]
        if new:
            _require_distinct_tools([each.id for each in new], list(self._catalog.contracts))
            rows = [
                {"capability_id": each.id, "terms": wire.encode(Contract.set_by(each))}
                for each in new
            ]
            await change.connection.execute(insert(contracts), rows)
            await change.touch("contract", *(each.id for each in new))


def own_listing(catalog: Catalog, caller: Caller, name: str) -> Version:
    caller.require("sell")
    version = catalog.named(name)
    if version.listing.seller_id != caller.account_id:
        raise NotFound(f"This account has no listing {quoted(name, 130)}.")
    return version


async def set_paused(change: Change, listing_id: str, paused: bool) -> None:
    """A paused listing gets no new tasks. Those that were accepted with it still reach it."""
    pause = update(listings).where(listings.c.id == listing_id).values(paused=paused)
    await change.connection.execute(pause)
    await change.touch("listing", listing_id)


def _require_distinct_tools(new_ids: list[str], known_ids: list[str]) -> None:
    """As a model's tool a capability is named by its id with "_" for ".", so those must differ."""
    tools = {id.replace(".", "_"): id for id in known_ids}
    for id in new_ids:
        if (holder := tools.setdefault(id.replace(".", "_"), id)) != id:
            raise InvalidManifest(
                f'capabilities: "{id}" and "{holder}" would have the same name as tools. '
                "Use another capability id."
            )


async def _was_published(change: Change, listing_id: str, manifest: Manifest) -> bool:
    stored = await change.connection.scalar(
        select(versions.c.manifest).where(
            versions.c.listing_id == listing_id, versions.c.version == manifest.version
        )
    )
    if stored and wire.load(stored, Manifest) != manifest:
        raise VersionExists(
            f'Version {manifest.version} of "{manifest.name}" is published with other content, '
            "and versions never change. Give this one a new version."
        )
    return bool(stored)


async def _require_room(change: Change, caller: Caller) -> None:
    count = select(func.count()).where(listings.c.account_id == caller.account_id)
    if (await change.connection.execute(count)).scalar_one() >= limits.LISTINGS_PER_ACCOUNT:
        raise TooLarge(f"An account may have {limits.LISTINGS_PER_ACCOUNT:,} listings.")


async def _store(change: Change, caller: Caller, manifest: Manifest, now: datetime) -> None:
    version_id = new_id("version", now)
    listing = insert(listings).values(
        id=new_id("listing", now),
        account_id=caller.account_id,
        name=manifest.name,
        current_version_id=version_id,
        signing_secret=new_secret(),
    )
    listing = listing.on_conflict_do_update(
        index_elements=["account_id", "name"], set_={"current_version_id": version_id}
    )
    listing_id = (await change.connection.execute(listing.returning(listings.c.id))).scalar_one()
    await change.connection.execute(
        insert(versions).values(
            id=version_id,
            listing_id=listing_id,
            version=manifest.version,
            manifest=wire.encode(manifest),
            published_at=now,
        )
    )
    await change.touch("listing", listing_id)
