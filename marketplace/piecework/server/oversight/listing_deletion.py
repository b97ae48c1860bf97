"""Deleting a listing.

Its rows stay, under a name that no manifest can have, because tasks, statements, disputes and
quarantines refer to them. Its own name is then free for a new listing.
"""

from dataclasses import dataclass

from sqlalchemy import delete, func, select, update

from piecework.server.accounts.callers import Caller
from piecework.server.billing.subscriptions.renewals import Renewals
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.credentials import CredentialVault
from piecework.server.catalog.publishing import Publisher, own_listing
from piecework.server.catalog.releases import set_listing
from piecework.server.catalog.versions import Version
from piecework.server.clock import Clock
from piecework.server.db.tables.market import example_outputs, icons, imports, listings, versions
from piecework_metering.subscriptions.tables import plans
from piecework_schemas import limits
from piecework_schemas.errors import Conflict, TooLarge


@dataclass(frozen=True)
class ListingDeletion:
    cache: ReplicatedCache
    clock: Clock
    catalog: Catalog
    publisher: Publisher
    vault: CredentialVault
    renewals: Renewals

    async def delete(self, caller: Caller, name: str) -> None:
        """Accepted tasks still reach it. After a crash, the renewals job makes the refunds."""
        caller.require("sell")
        async with self.cache.change() as change:
            version = own_listing(self.catalog, caller, name)
            if version.listing.suspension:
                raise Conflict(f"{name} is suspended. Ask the operator to reinstate it first.")
            await self.publisher.set_paused(change, version, self.clock.now(), paused=True)
            await _require_few_deleted(change, caller)
            await self.remove(change, version)
        await self.renewals.end_those_of_deleted_listings()

    async def remove(self, change: Change, version: Version) -> None:
        listing = version.listing
        await _rename(change, version)
        await self.vault.keep_only(change, listing.name)
        own_versions = select(versions.c.id).filter_by(listing_id=listing.id)
        on_sale = update(plans).filter_by(listing_id=listing.id, retired_at=None)
        for statement in (
            delete(imports).filter_by(listing=listing.name),
            delete(icons).filter_by(listing_id=listing.id),
            delete(example_outputs).where(example_outputs.c.version_id.in_(own_versions)),
            on_sale.values(retired_at=self.clock.now()),
        ):
            await change.connection.execute(statement)


async def _require_few_deleted(change: Change, caller: Caller) -> None:
    deleted = select(func.count(listings.c.former_name)).where(
        listings.c.account_id == caller.account_id
    )
    if (await change.connection.scalar(deleted) or 0) >= (
        most := limits.DELETED_LISTINGS_PER_ACCOUNT
    ):
        raise TooLarge(f"An account may delete {most:,} listings. Pause this one instead.")


async def _rename(change: Change, version: Version) -> None:
    name, row = version.listing.name.partition("/")[2], listings.c
    same = select(func.count()).where(
        row.account_id == version.listing.seller_id, row.former_name == name
    )
    namesakes = await change.connection.scalar(same) or 0
    await set_listing(
        change,
        version,
        name=f"{name}~deleted-{namesakes + 1}",
        former_name=name,
        paused=True,
        presentation=None,
        upcoming_version_id=None,
        standby_version_id=None,
    )
