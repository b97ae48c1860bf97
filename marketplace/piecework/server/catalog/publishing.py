"""Publishing: stores a manifest as a version, and changes what a listing serves and charges."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import replace
from sqlalchemy import case, func, select, update
from sqlalchemy.dialects.postgresql import insert

from piecework.rules.own_fields import FieldResolver
from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change
from piecework.server.catalog import price_changes, set_prices
from piecework.server.catalog.access import Access
from piecework.server.catalog.availability import Availability
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.validation import ManifestValidator
from piecework.server.catalog.versions import Version
from piecework.server.db import encryption
from piecework.server.db.encryption import Cipher
from piecework.server.db.tables.market import listings, versions
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.shared_settings import SettingsStore
from piecework_adapters.net.signing import new_secret
from piecework_schemas import limits, wire
from piecework_schemas.errors import (
    InvalidRequest,
    NotFound,
    TooLarge,
    VersionExists,
    did_you_mean,
    quoted,
)
from piecework_schemas.manifests import DEFAULT_TIMEOUT_SECONDS, Capability, Manifest
from piecework_schemas.names import new_id
from piecework_schemas.prices import PriceChange

_SHORT_TIMEOUT_SECONDS = 10


class Publisher:
    def __init__(
        self,
        catalog: Catalog,
        availability: Availability,
        dictionary: Dictionary,
        validator: ManifestValidator,
        shared: SettingsStore,
    ) -> None:
        self._availability = availability
        self._shared = shared
        self._catalog = catalog
        self._dictionary = dictionary
        self.validator = validator

    async def publish(
        self,
        change: Change,
        caller: Caller,
        manifest: Manifest,
        now: datetime,
        *,
        value_problems: list[str] | None = None,
    ) -> bool:
        """Returns whether the version is new. The very same version again changes nothing.

        `value_problems` is what `validator.check_values` found, if it has been called.
        """
        caller.require("sell")
        manifest = manifest.without_presentation()
        current = self._catalog.find(f"{caller.account_name}/{manifest.name}")
        resolver = self.validator.resolver(caller, manifest)
        if current and await _was_published(
            change, self._catalog.cipher, current.listing.id, manifest, resolver
        ):
            return False
        manifest = await self.validator.admit(change, caller, manifest, now, value_problems)
        if not current:
            await _require_room(change, caller)
        listing_id, version_id = await _store(change, self._catalog.cipher, caller, manifest, now)
        if not current:
            await price_changes.inherit(change.connection, listing_id)
        elif prices := current.listing.set_prices:
            kept = set_prices.kept_by(manifest, current.latest.manifest, prices)
            await set_prices.store(change.connection, listing_id, kept)
        if current and self._must_wait(manifest, current):
            await self._stage(change, current, version_id, manifest, now)
        else:
            await self.serve(change, caller.account_id, listing_id, version_id, manifest, now)
        return True

    async def serve(
        self,
        change: Change,
        seller_id: str,
        listing_id: str,
        version_id: str,
        manifest: Manifest,
        now: datetime,
    ) -> None:
        """Gives a version its listing's tasks. Notice of a higher price runs from this moment."""
        current, access = self._catalog.of_listing(listing_id), None
        later = select(versions.c.id).where(
            versions.c.listing_id == listing_id, versions.c.id > version_id
        )
        if current and await change.connection.scalar(later.limit(1)):
            access = Access.of(current.manifest)
            manifest = access.restrict(manifest)
        standby_id = self._next_standby(current, version_id) if current else None
        await _point_at(change, listing_id, version_id, standby_id, access, now)
        kept = {each.id for each in manifest.capabilities if manifest.visibility == "public"}
        can_replace = partial(self._can_replace, seller_id, listing_id, kept)
        prices = await change.connection.scalar(select(listings.c.prices).filter_by(id=listing_id))
        manifest = set_prices.all_priced(manifest, set_prices.load(prices))
        check = self._rise_check(change, seller_id, listing_id, manifest, now, can_replace)
        await check.after_release(current.manifest if current else None)
        if current:
            await self._note_withdrawal(change, current, kept, now)
            if kept:
                await check.after_withdrawal(current.offers.keys() - kept)

    def _must_wait(self, manifest: Manifest, current: Version) -> bool:
        """Whether there is a running version to protect, and anything to check the new one by."""
        if current.endpoint and current.endpoint == getattr(manifest.runtime, "url", None):
            is_other_code = manifest.runtime != current.manifest.runtime
            return bool(is_other_code and current.listing.canary_percent) or any(
                each.examples and not manifest.effects_of(each) for each in manifest.capabilities
            )
        return any(map(self._availability.may_be_running, filter(None, (current, current.standby))))

    async def _stage(
        self, change: Change, current: Version, version_id: str, manifest: Manifest, now: datetime
    ) -> None:
        """The version waits until it is ready, but a narrower visibility applies at once."""
        narrowed = Access.of(manifest).restrict(current.manifest)
        this = update(listings).where(listings.c.id == current.listing.id)
        access = wire.encode(Access.of(narrowed))
        await change.connection.execute(this.values(upcoming_version_id=version_id, access=access))
        if narrowed.visibility != "public":
            await self._note_withdrawal(change, current, set(), now)

    def _next_standby(self, outgoing: Version, incoming_id: str) -> str | None:
        """The outgoing version, unless it has stopped and its own standby still runs."""
        fit = [
            each
            for each in (outgoing, outgoing.standby)
            if each and each.id < incoming_id and not each.record.withdrawal
        ]
        running = filter(self._availability.may_be_running, fit)
        return next((each.id for each in (*running, *fit)), None)

    async def set_price(
        self, change: Change, version: Version, id: str, asked: PriceChange, now: datetime
    ) -> None:
        """A lower price applies at once. A higher one waits out its notice, as a version's does."""
        listing = version.listing
        if not (published := next((c for c in version.manifest.capabilities if c.id == id), None)):
            hint = did_you_mean(id, version.offers)
            raise NotFound(f"{listing.name} does not offer {quoted(id)}.{hint}")
        old = set_prices.priced(published, listing.set_prices)
        new = replace(old, price=set_prices.changed(old.price, asked))
        try:
            self.validator.require_affordable(new, listing.name.partition("/")[0])
        except ValueError as fault:
            raise InvalidRequest(str(fault)) from None
        prices = {**listing.set_prices, id: set_prices.SetPrice(new.price, published.price)}
        await set_prices.store(change.connection, listing.id, prices)
        await change.touch("listing", listing.id)
        kept = set(version.offers if version.manifest.visibility == "public" else ())
        can_replace = partial(self._can_replace, listing.seller_id, listing.id, kept)
        manifest = set_prices.all_priced(version.manifest, prices)
        check = self._rise_check(change, listing.seller_id, listing.id, manifest, now, can_replace)
        await check.after_repricing(old, new)

    async def set_paused(
        self, change: Change, version: Version, now: datetime, *, paused: bool
    ) -> None:
        """A paused listing gets no new tasks. Those that were accepted with it still reach it."""
        pause = update(listings).where(listings.c.id == version.listing.id).values(paused=paused)
        await change.connection.execute(pause)
        await change.touch("listing", version.listing.id)
        if paused:
            await self._note_withdrawal(change, version, set(), now)

    async def _note_withdrawal(
        self, change: Change, version: Version, kept: set[str], now: datetime
    ) -> None:
        """Gives notice where its customers may fall to a dearer listing of the same seller."""
        if version.manifest.visibility != "public" or version.listing.paused:
            return
        seller_id, ids = version.listing.seller_id, version.offers.keys() - kept
        can_replace = partial(self._can_replace, seller_id, version.listing.id, kept)
        outputs = {field for id in ids for field in version.offers[id].capability.all_outputs}
        for other in {each for field in outputs for each in self._catalog.using(field)} - {version}:
            if other.listing.seller_id == seller_id:
                check = self._rise_check(
                    change, seller_id, other.listing.id, other.priced_manifest, now, can_replace
                )
                await check.after_withdrawal(ids)
                await change.touch("listing", other.listing.id)

    def _rise_check(
        self,
        change: Change,
        seller_id: str,
        listing_id: str,
        manifest: Manifest,
        now: datetime,
        can_replace: Callable[[Capability, str], bool],
    ) -> price_changes.RiseCheck:
        notice = timedelta(days=self._shared.current.price_notice_days)
        return price_changes.RiseCheck(
            change.connection, seller_id, listing_id, manifest, notice, now, can_replace
        )

    def _can_replace(
        self, seller_id: str, changed_id: str, kept: set[str], capability: Capability, other_id: str
    ) -> bool:
        """Whether the other id is withdrawn, and this gives one of its outputs from its inputs.

        The catalog has yet to see that the listing `changed_id` now offers only the ids in `kept`.
        """
        if other_id in kept or not (other := self._catalog.contracts.get(other_id)):
            return False
        for version in self._catalog.offering(other_id):
            listing = version.listing
            is_sellers_other = listing.seller_id == seller_id and listing.id != changed_id
            if is_sellers_other and version.is_listed and not listing.paused:
                return False
        fields = self._dictionary.for_capability(capability)
        needs = {fields[name].name for name in capability.inputs}
        gives = {fields[name].name for name in capability.all_outputs}
        return needs <= {*other.inputs, *other.optional_inputs} and not gives.isdisjoint(
            other.outputs + other.optional_outputs
        )


def own_listing(
    catalog: Catalog, caller: Caller, name: str, *, or_deleted: bool = False
) -> Version:
    version = catalog.find(name)
    is_gone = version and version.listing.is_deleted and not or_deleted
    if not version or is_gone or version.listing.seller_id != caller.account_id:
        raise NotFound(f"This account has no listing {quoted(name, 130)}.")
    return version


async def _was_published(
    change: Change, cipher: Cipher, listing_id: str, manifest: Manifest, resolver: FieldResolver
) -> bool:
    same = versions.c.listing_id == listing_id, versions.c.version == manifest.version
    query = select(versions).where(*same)
    if not (row := (await change.connection.execute(query)).first()):
        return False
    whole = encryption.whole_manifest(cipher, row.id, row.manifest, row.sealed_url)
    stored = wire.load(whole, Manifest)
    manifest = resolver.as_in(stored, manifest)
    if row.had_short_default_timeout:
        _match_default_timeouts(stored, manifest)
    if stored != manifest:
        raise VersionExists(
            f'Version {manifest.version} of "{manifest.name}" is published with other content, '
            "and versions never change. Give this one a new version, or leave the version out."
        )
    return True


def _match_default_timeouts(stored: Manifest, given: Manifest) -> None:
    """A manifest with no time-out has not changed just because the default has."""
    for old, new in zip(stored.capabilities, given.capabilities, strict=False):
        timeouts = old.timeout_seconds, new.timeout_seconds
        if (
            timeouts == (_SHORT_TIMEOUT_SECONDS, DEFAULT_TIMEOUT_SECONDS)
            and not old.price.per_second
        ):
            old.timeout_seconds = new.timeout_seconds


async def _require_room(change: Change, caller: Caller) -> None:
    count = select(func.count()).where(
        listings.c.account_id == caller.account_id, listings.c.former_name.is_(None)
    )
    if (await change.connection.execute(count)).scalar_one() >= limits.LISTINGS_PER_ACCOUNT:
        raise TooLarge(f"An account may have {limits.LISTINGS_PER_ACCOUNT:,} listings.")


async def _store(
    change: Change, cipher: Cipher, caller: Caller, manifest: Manifest, now: datetime
) -> tuple[str, str]:
    """Returns the ids of the listing and of the version."""
    version_id, new_listing_id = new_id("version", now), new_id("listing", now)
    listing = insert(listings).values(
        id=new_listing_id,
        account_id=caller.account_id,
        name=manifest.name,
        current_version_id=version_id,
        signing_secret=cipher.encrypt(new_secret().encode(), new_listing_id),
    )
    listing = listing.on_conflict_do_update(
        index_elements=["account_id", "name"], set_={"upcoming_version_id": version_id}
    )
    listing_id = (await change.connection.execute(listing.returning(listings.c.id))).scalar_one()
    await change.connection.execute(
        insert(versions).values(
            id=version_id,
            listing_id=listing_id,
            version=manifest.version,
            published_at=now,
            **encryption.version_columns(cipher, version_id, wire.encode(manifest)),
        )
    )
    await change.touch("listing", listing_id)
    return str(listing_id), version_id


async def _point_at(
    change: Change,
    listing_id: str,
    version_id: str,
    standby_id: str | None,
    access: Access | None,
    now: datetime,
) -> None:
    """An upcoming version stays so only if it is newer than the one that now serves."""
    upcoming, row = listings.c.upcoming_version_id, versions.c
    await change.connection.execute(
        update(listings)
        .where(listings.c.id == listing_id)
        .values(
            current_version_id=version_id,
            upcoming_version_id=case((upcoming > version_id, upcoming)),
            standby_version_id=standby_id,
            access=access and wire.encode(access),
        )
    )
    reason = case((row.withdrawal.is_not(None), row.reason))
    this = update(versions).where(row.id == version_id)
    await change.connection.execute(this.values(live_at=now, canary_at=None, reason=reason))
    await change.touch("listing", listing_id)
