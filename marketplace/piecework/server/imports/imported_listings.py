"""The status of imported listings, and publishing those whose fields have been approved."""

from collections.abc import Callable, Collection

from msgspec.structs import replace
from sqlalchemy import ColumnElement, delete, true
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.publishing import Publisher
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, by_name
from piecework.server.db.tables.market import imports
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.imports import records
from piecework.server.imports.credentials import UpstreamCredentials
from piecework.server.imports.records import ImportHistory, ImportRecord
from piecework.server.jobs import BackgroundJobs
from piecework.server.webhooks.events import Webhooks
from piecework_schemas.errors import Conflict, NotFound, PieceworkError, quoted
from piecework_schemas.imports import AwaitedField, ImportedListing
from piecework_schemas.pages import Page
from piecework_schemas.webhooks import EventType

#: Any change to the catalog or the dictionary wakes the job, so this only bounds the pause after a
#: failure.
_RETRY_SECONDS = 5
_FIELDS_NAMED = 3
_SUPERSEDED = "Another version was published while this one waited. Import again to build on it."


class ImportedListings:
    """Shows and withdraws imports, for their owners and the operator."""

    def __init__(
        self,
        *,
        database: Database,
        cache: ReplicatedCache,
        dictionary: Dictionary,
        credentials: UpstreamCredentials,
    ) -> None:
        self._database = database
        self._cache = cache
        self._dictionary = dictionary
        self._credentials = credentials

    async def page(self, caller: Caller, window: PageRequest) -> Page[ImportedListing]:
        """The account's own imports. The operator also sees all that are not live."""
        caller.require("read", "sell")
        own = imports.c.account_id == caller.account_id
        async with self._database.connection() as connection:
            found = await records.where(
                connection, own | records.NOT_LIVE if caller.operator else own
            )
        await self._cache.refresh()
        return by_name(found, lambda each: each.listing, window, lambda r: r.view(self._dictionary))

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
        return found[0].view(self._dictionary)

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


class WaitingListings:
    """A background job that publishes the imports that an earlier release left waiting."""

    def __init__(
        self,
        *,
        database: Database,
        cache: ReplicatedCache,
        catalog: Catalog,
        dictionary: Dictionary,
        publisher: Publisher,
        clock: Clock,
        webhooks: Webhooks,
        history: ImportHistory,
    ) -> None:
        self._database = database
        self._cache = cache
        self._catalog = catalog
        self._dictionary = dictionary
        self._publisher = publisher
        self._clock = clock
        self._webhooks = webhooks
        self._history = history
        self._is_due = True
        self._wake: Callable[[], None] = lambda: None
        for kind in ("field", "contract", "listing"):
            self._cache.follow(kind, self._on_change)

    def start(self, background: BackgroundJobs) -> None:
        self._wake = background.every(
            _RETRY_SECONDS, self._advance_all, name="WaitingListings._advance_all"
        )

    async def _on_change(self, _: AsyncConnection, __: Collection[str] | None) -> None:
        self._is_due = True
        self._wake()

    async def _advance_all(self) -> None:
        if not self._is_due:
            return
        self._is_due = False
        try:
            async with self._database.connection() as connection:
                waiting = await records.where(connection, records.NOT_LIVE)
            for record in waiting:
                if self._blocked(record) != record:
                    await self._advance_one(record.listing)
        except BaseException:
            self._is_due = True
            raise

    async def _advance_one(self, listing: str) -> None:
        """Reads the record again under the lock: every process tries, but only one may notify."""
        async with self._cache.change() as change:
            record = await records.find(change.connection, listing)
            if not record or record.status == "live":
                return
            moved = self._blocked(record) or await self._published(change, record)
            await records.set_status(change.connection, moved)
            if moved.status not in (record.status, "waiting"):
                view = moved.view(self._dictionary)
                event: EventType = "listing.live" if moved.status == "live" else "listing.stalled"
                await self._webhooks.emit(change.connection, record.account_id, event, view)
        self._webhooks.sender.wake()

    async def _published(self, change: Change, record: ImportRecord) -> ImportRecord:
        manifest, _ = await self._history.contents(change.connection, record.listing)
        try:
            async with change.connection.begin_nested():
                await self._publisher.publish(change, _owner(record), manifest, self._clock.now())
        except PieceworkError as refusal:
            problem = f"It cannot be published: {refusal.detail} Then import it again."
            return replace(record, status="stalled", problem=problem)
        return replace(record, status="live", problem=None, awaited=[])

    def _blocked(self, record: ImportRecord) -> ImportRecord | None:
        """The record with its waiting or stalled status, or None if it can be published."""
        current = self._catalog.find(record.listing)
        if current and current.latest.id != record.replaces_version_id:
            # Its seller may have published this very manifest by hand, which publishing checks.
            is_same = current.latest.manifest.version == record.version
            return None if is_same else replace(record, status="stalled", problem=_SUPERSEDED)
        if not (awaited := record.awaited_fields(self._dictionary)):
            return None
        if lost := [field for field in awaited if field.status != "proposed"]:
            return replace(record, status="stalled", problem=_explained(lost))
        return replace(record, status="waiting", problem=None)


def _owner(record: ImportRecord) -> Caller:
    """The import was authorized when it was made, so it does not depend on its API key any more."""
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
