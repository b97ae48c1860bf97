"""Putting a manifest in the catalog, and pausing what is there."""

from datetime import datetime, timedelta

from sqlalchemy import func, select, update
from sqlalchemy.dialects.postgresql import insert

from piecework.server.market import accounts, held_prices
from piecework.server.market.callers import Caller
from piecework.server.market.catalog import Catalog
from piecework.server.market.contracts import FIELD_LISTS, HIDDEN_BREACH, Contract, tool_name_clash
from piecework.server.market.dictionary import Dictionary
from piecework.server.market.examples import checked_example
from piecework.server.market.mirror import Change
from piecework.server.market.shared_settings import SettingsStore
from piecework.server.market.versions import Version, in_own_names, mapping_of
from piecework.server.store.tables.market import contracts, listings, versions
from piecework_adapters.outbound import AddressRefused, Outbound
from piecework_adapters.signing import new_secret
from piecework_metering.rating import ceiling
from piecework_schemas import limits, wire
from piecework_schemas.errors import (
    InvalidInput,
    InvalidManifest,
    NotFound,
    TooLarge,
    VersionExists,
    quoted,
)
from piecework_schemas.field_schemas import TOO_COSTLY
from piecework_schemas.manifests import Capability, Manifest, NatsRuntime
from piecework_schemas.money import require_payable
from piecework_schemas.names import new_id


class Publisher:
    def __init__(
        self, catalog: Catalog, dictionary: Dictionary, outbound: Outbound, shared: SettingsStore
    ) -> None:
        self._shared = shared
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
        if unknown := await accounts.first_unknown(change.connection, manifest.shared_with):
            raise InvalidManifest(f'shared_with: there is no account "{unknown}".')
        self._require_checkable(manifest)
        capabilities = [
            self._checked(f"capabilities[{index}]", capability, caller)
            for index, capability in enumerate(manifest.capabilities)
        ]
        await self._set_contracts(change, capabilities)
        if current:
            listing_id = current.listing.id
            notice = timedelta(days=self._shared.current.price_notice_days)
            await held_prices.note_rises(change.connection, listing_id, manifest, notice, now)
        else:
            await _require_room(change, caller)
        await _store(change, caller, manifest, now)
        return True

    def _check_endpoint(self, manifest: Manifest) -> None:
        if isinstance(manifest.runtime, NatsRuntime) or manifest.is_over_nats:
            return
        if not manifest.runtime.url:
            raise InvalidManifest("runtime.url is missing. Set it to the agent's endpoint.")
        try:
            self._outbound.check_url(manifest.runtime.url)
        except AddressRefused as fault:
            raise InvalidManifest(f"runtime.url: {fault}") from None

    def _require_checkable(self, manifest: Manifest) -> None:
        examples = (example for each in manifest.capabilities for example in each.examples)
        values = (fields for example in examples for fields in (example.input, example.output))
        if not self._dictionary.can_check(values):
            raise InvalidManifest(f"examples: all together, what they hold {TOO_COSTLY}.")

    def _checked(self, where: str, capability: Capability, seller: Caller) -> Capability:
        for key in FIELD_LISTS:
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
        self._check_contract(where, capability, seller)
        self._check_examples(where, capability)
        return capability

    def _check_contract(self, where: str, capability: Capability, seller: Caller) -> None:
        contract = self._catalog.contracts.get(capability.id)
        if contract and (breach := contract.breach(capability, seller.account_name)):
            if self._catalog.hides_contract(capability.id, seller.account_id):
                breach = HIDDEN_BREACH
            raise InvalidManifest(f"{where}.{breach}, or use another capability id.")

    def _check_examples(self, where: str, capability: Capability) -> None:
        for index, example in enumerate(capability.examples):
            try:
                checked_example(example, capability, self._dictionary)
            except InvalidInput as fault:
                raise InvalidManifest(f"{where}.examples[{index}].{fault.detail}") from None

    async def _set_contracts(self, change: Change, capabilities: list[Capability]) -> None:
        new = [each for each in capabilities if each.id not in self._catalog.contracts]
        if new:
            if clash := tool_name_clash([each.id for each in new], self._catalog.contracts):
                raise InvalidManifest(f"capabilities: {clash}")
            rows = [
                {"capability_id": each.id, "terms": wire.encode(Contract.set_by(each))}
                for each in new
            ]
            await change.connection.execute(insert(contracts), rows)
            await change.touch("contract", *(each.id for each in new))


def own_listing(catalog: Catalog, caller: Caller, name: str) -> Version:
    version = catalog.find(name)
    if not version or version.listing.seller_id != caller.account_id:
        raise NotFound(f"This account has no listing {quoted(name, 130)}.")
    return version


async def set_paused(change: Change, listing_id: str, paused: bool) -> None:
    """A paused listing gets no new tasks. Those that were accepted with it still reach it."""
    pause = update(listings).where(listings.c.id == listing_id).values(paused=paused)
    await change.connection.execute(pause)
    await change.touch("listing", listing_id)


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
