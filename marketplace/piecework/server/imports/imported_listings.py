"""Imports as their owners and the operator see them.

MERGED:
Imported listings that wait for their fields, and go live once those are approved.
"""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from msgspec.structs import replace
from sqlalchemy import ColumnElement, delete, true
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.db.tables.market import imports
from piecework.server.imports import records
from piecework.server.imports.credentials import endpoint_on_sale
from piecework.server.imports.records import ImportRecord
from piecework.server.jobs import BackgroundJobs
from piecework_schemas.errors import Conflict, NotFound, PieceworkError, quoted
from piecework_schemas.imports import AwaitedField, ImportedListing
from piecework_schemas.pages import Page
from piecework_schemas.webhooks import EventType

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace

#: Any change to the market hurries it, so this only bounds the pause after a failure.
_RETRY_SECONDS = 5
_FIELDS_NAMED = 3
_SUPERSEDED = "Another version was published while this one waited. Import again to build on it."


async def list_imports(
    market: "Marketplace", caller: Caller, window: PageRequest
) -> Page[ImportedListing]:
    """The account's own. The operator also sees all that are not live."""
    caller.require("read", "sell")
    own = imports.c.account_id == caller.account_id
    async with market.database.connection() as connection:
        found = await records.where(connection, own | records.NOT_LIVE if caller.operator else own)
    await market.cache.refresh()
    return by_name(found, lambda each: each.listing, window, lambda r: r.view(market.dictionary))


async def get_import(market: "Marketplace", caller: Caller, listing: str) -> ImportedListing:
    caller.require("read", "sell")
    seen = true() if caller.operator else imports.c.account_id == caller.account_id
    async with market.database.connection() as connection:
        found = await records.where(connection, _named(listing), seen)
    # Afterwards, so that a listing which is said to be live is in this process's catalog.
    await market.cache.refresh()
    if not found:
        raise _no_import(listing)
    return found[0].view(market.dictionary)


async def withdraw(market: "Marketplace", caller: Caller, listing: str) -> None:
    """Gives up an import that is not live. A version that is on sale stays so."""
    caller.require("sell")
    own = (_named(listing), imports.c.account_id == caller.account_id)
    async with market.cache.change() as change:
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


class WaitingListings:
    def __init__(self, market: "Marketplace") -> None:
        self._market = market
        self._is_due = True
        self._hurry: Callable[[], None] = lambda: None
        for kind in ("field", "contract", "listing"):
            market.cache.follow(kind, self._notice)

    def start(self, background: BackgroundJobs) -> None:
        self._hurry = background.every(
            _RETRY_SECONDS, self._advance_all, name="WaitingListings._advance_all"
        )

    async def _notice(self, _: AsyncConnection, __: Collection[str] | None) -> None:
        self._is_due = True
        self._hurry()

    async def _advance_all(self) -> None:
        if not self._is_due:
            return
        self._is_due = False
        try:
            async with self._market.database.connection() as connection:
                waiting = await records.where(connection, records.NOT_LIVE)
            for record in waiting:
                if self._held_up(record) != record:
                    await self._advance_one(record.listing)
        except BaseException:
            self._is_due = True
            raise

    async def _advance_one(self, listing: str) -> None:
        """Read again within the change, since every process tries and only one may tell."""
        market = self._market
        async with market.cache.change() as change:
            record = await records.find(change.connection, listing)
            if not record or record.status == "live":
                return
            moved = self._held_up(record) or await self._published(change, record)
            await records.set_status(change.connection, moved)
            if moved.status not in (record.status, "waiting"):
                view = moved.view(market.dictionary)
                event: EventType = "listing.live" if moved.status == "live" else "listing.stalled"
                await market.webhooks.emit(change.connection, record.account_id, event, view)
        market.webhooks.sender.wake()

    async def _published(self, change: Change, record: ImportRecord) -> ImportRecord:
        market = self._market
        manifest, _ = await records.contents(change.connection, market.cipher, record.listing)
        try:
            async with change.connection.begin_nested():
                await market.publisher.publish(change, _owner(record), manifest, market.clock.now())
        except PieceworkError as refusal:
            problem = f"It cannot be published: {refusal.detail} Then import it again."
            return replace(record, status="stalled", problem=problem)
        return replace(record, status="live", problem=None, awaited=[])

    def _held_up(self, record: ImportRecord) -> ImportRecord | None:
        """The record as it should stand, unless it is ready to be published."""
        current = self._market.catalog.find(record.listing)
        if current and current.id != record.replaces_version_id:
            # Its seller may have published this very manifest by hand, which publishing checks.
            is_same = current.manifest.version == record.version
            return None if is_same else replace(record, status="stalled", problem=_SUPERSEDED)
        if not (awaited := record.awaited_fields(self._market.dictionary)):
            return None
        if lost := [field for field in awaited if field.status != "proposed"]:
            return replace(record, status="stalled", problem=_explained(lost))
        return replace(record, status="waiting", problem=None)


def _owner(record: ImportRecord) -> Caller:
    """The import was allowed when it was made, whatever has become of its key."""
    return Caller(
        account_id=record.account_id,
        account_name=record.listing.partition("/")[0],
        key_id="",
        scopes=frozenset({"sell"}),
        operator=False,
    )


def _explained(lost: list[AwaitedField]) -> str:
    causes = [
        f'"{field.name}" was {field.status}: {quoted(field.reason or "", 200)}.'
        for field in lost[:_FIELDS_NAMED]
    ]
    more = [f"So were {len(lost) - _FIELDS_NAMED} more."] if lost[_FIELDS_NAMED:] else []
    remedy = (
        "Import it again, with --map NAME=FIELD to use another field. Without that, a rejected "
        "field is left out, with any operation that needs it, and a displaced one is renamed."
    )
    return " ".join([*causes, *more, remedy])
