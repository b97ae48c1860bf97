"""Imports as their owners and the operator see them."""

from typing import TYPE_CHECKING

from sqlalchemy import ColumnElement, delete, true

from piecework.server.imports import records
from piecework.server.imports.credentials import endpoint_on_sale
from piecework.server.market.callers import Caller
from piecework.server.store.paging import Window, by_name
from piecework.server.store.tables.imports import imports
from piecework_schemas.errors import Conflict, NotFound, quoted
from piecework_schemas.imports import ImportedListing
from piecework_schemas.pages import Page

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace


async def page(market: "Marketplace", caller: Caller, window: Window) -> Page[ImportedListing]:
    """The account's own. The operator also sees all that are not live."""
    caller.require("read", "sell")
    own = imports.c.account_id == caller.account_id
    async with market.database.connection() as connection:
        found = await records.where(connection, own | records.NOT_LIVE if caller.operator else own)
    await market.mirror.refresh()
    return by_name(found, lambda each: each.listing, window, lambda r: r.view(market.dictionary))


async def standing(market: "Marketplace", caller: Caller, listing: str) -> ImportedListing:
    caller.require("read", "sell")
    seen = true() if caller.operator else imports.c.account_id == caller.account_id
    async with market.database.connection() as connection:
        found = await records.where(connection, _named(listing), seen)
    # Afterwards, so that a listing which is said to be live is in this process's catalog.
    await market.mirror.refresh()
    if not found:
        raise _no_import(listing)
    return found[0].view(market.dictionary)


async def withdraw(market: "Marketplace", caller: Caller, listing: str) -> None:
    """Gives up an import that is not live. A version that is on sale stays so."""
    caller.require("sell")
    own = (_named(listing), imports.c.account_id == caller.account_id)
    async with market.mirror.change() as change:
        if not (found := await records.where(change.connection, *own)):
            raise _no_import(listing)
        if found[0].status == "live":
            raise Conflict(f"{listing} is live. To take it off sale, pause it.")
        await change.connection.execute(delete(imports).where(*own))
        await market.vault.keep_only(change, listing, endpoint_on_sale(market, listing))


def _named(listing: str) -> ColumnElement[bool]:
    if not listing.isprintable():
        raise _no_import(listing)
    return imports.c.listing == listing


def _no_import(listing: str) -> NotFound:
    return NotFound(f"This account has imported no listing {quoted(listing, 130)}.")
