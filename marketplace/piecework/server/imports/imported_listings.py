"""The status of imported listings."""

from sqlalchemy import ColumnElement, delete, true

from piecework.server.accounts.callers import Caller
from piecework.server.cache import ReplicatedCache
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.db.tables.market import imports
from piecework.server.imports import records
from piecework.server.imports.credentials import UpstreamCredentials
from piecework.server.imports.records import ImportRecord
from piecework_schemas.errors import Conflict, NotFound, quoted
from piecework_schemas.imports import ImportedListing
from piecework_schemas.pages import Page


class ImportedListings:
    """Shows and withdraws imports, for their owners and the operator."""

    def __init__(
        self,
        *,
        database: Database,
        cache: ReplicatedCache,
        credentials: UpstreamCredentials,
    ) -> None:
        self._database = database
        self._cache = cache
        self._credentials = credentials

    async def page(self, caller: Caller, window: PageRequest) -> Page[ImportedListing]:
        """The account's own imports."""
        caller.require("read", "sell")
        own = imports.c.account_id == caller.account_id
        async with self._database.connection() as connection:
            found = await records.where(connection, own)
        await self._cache.refresh()
        return by_name(found, lambda each: each.listing, window, ImportRecord.view)

    async def get(self, caller: Caller, listing: str) -> ImportedListing:
        caller.require("read", "sell")
        seen = true() if caller.operator else imports.c.account_id == caller.account_id
        async with self._database.connection() as connection:
            found = await records.where(connection, _named(listing), seen)
        # Refreshed after the query, so that a listing reported as live is in this process's
        # catalog.
        await self._cache.refresh()
        if not found:
            raise _no_import(listing)
        return found[0].view()

    async def withdraw(self, caller: Caller, listing: str) -> None:
        """Deletes an import that is not live. A version that is on sale stays on sale."""
        caller.require("sell")
        own = (_named(listing), imports.c.account_id == caller.account_id)
        async with self._cache.change() as change:
            if not (found := await records.where(change.connection, *own)):
                raise _no_import(listing)
            if found[0].status == "live":
                raise Conflict(f"{listing} is live. To take it off sale, pause it.")
            await change.connection.execute(delete(imports).where(*own))
            await self._credentials.keep_on_sale(change, listing)


def _named(listing: str) -> ColumnElement[bool]:
    if not listing.isprintable():
        raise _no_import(listing)
    return imports.c.listing == listing


def _no_import(listing: str) -> NotFound:
    return NotFound(f"This account has imported no listing {quoted(listing, 130)}.")
