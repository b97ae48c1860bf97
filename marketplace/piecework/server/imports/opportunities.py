"""What a live listing could compete for, feed or adopt, and accepting that as a new version."""

import asyncio
from dataclasses import dataclass, field

from msgspec.structs import replace

from piecework.server.accounts.callers import Caller
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.listings import Listings
from piecework.server.catalog.publishing import own_listing
from piecework.server.db.database import Database
from piecework.server.imports.importer import unused_version
from piecework.server.imports.matching import MatchingContexts
from piecework_adapters.drafting.opportunities import Opportunities, as_foreign
from piecework_schemas.errors import Conflict
from piecework_schemas.listings import Listing
from piecework_schemas.manifests import Manifest
from piecework_schemas.opportunities import Acceptance, Opportunity

_SERVED_BY_ITS_SELLER = (
    "runs on your own machine, which publishes its manifest. For a bridged server, import it "
    "again with --manifest and --accept, and restart the bridge. For any other agent, set "
    'same_as on the field (in Python, same_as={"NAME": "FIELD"}).'
)


@dataclass(frozen=True)
class ListingOpportunities:
    database: Database
    cache: ReplicatedCache
    catalog: Catalog
    listings: Listings
    contexts: MatchingContexts
    #: One search at a time, since each competes with paid calls for the GIL.
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def of(self, caller: Caller, listing: str) -> list[Opportunity]:
        caller.require("read", "sell")
        _, opportunities = await self._find(caller, listing)
        async with self.lock:
            return await asyncio.to_thread(opportunities.all)

    async def accept(self, caller: Caller, listing: str, acceptance: Acceptance) -> Listing:
        caller.require("sell")
        before, opportunities = await self._find(caller, listing)
        if before.is_over_nats:
            raise Conflict(f"{listing} {_SERVED_BY_ITS_SELLER}")
        async with self.lock:
            manifest = await asyncio.to_thread(opportunities.accept, acceptance.accept)
        current = own_listing(self.catalog, caller, listing)
        if current.latest.manifest != before:
            raise Conflict(f"{listing} has just changed. Look at what it is offered again.")
        if manifest == before:
            return self.listings.view(caller, current)
        async with self.database.connection() as connection:
            used = await self.catalog.history(connection, current.listing.id)
        manifest = replace(manifest, version=unused_version(manifest.version, used))
        return (await self.listings.publish(caller, manifest, is_whole=False))[0]

    async def _find(self, caller: Caller, listing: str) -> tuple[Manifest, Opportunities]:
        await self.cache.refresh()
        manifest = own_listing(self.catalog, caller, listing).latest.manifest
        own = (as_foreign(it) for each in manifest.capabilities for it in each.fields or ())
        return manifest, Opportunities(manifest, await self.contexts.of(caller, own))
