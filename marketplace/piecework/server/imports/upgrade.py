"""A start-up step for databases in which imports still wait for the operator to approve fields."""

from datetime import datetime

from msgspec.structs import replace
from sqlalchemy import select, update

from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.publishing import Publisher
from piecework.server.db.encryption import DecryptionFailed
from piecework.server.db.tables.market import field_events, imports
from piecework.server.imports import records
from piecework.server.imports.records import ImportHistory, ImportRecord
from piecework.server.webhooks.events import Webhooks
from piecework_adapters.drafting.edits import used_fields
from piecework_schemas import wire
from piecework_schemas.errors import Conflict, PieceworkError
from piecework_schemas.fields import FieldEvent, OwnField
from piecework_schemas.webhooks import EventType


class WaitingImports:
    """Publishes each with the fields that it proposed as its own, or leaves it as a draft."""

    def __init__(
        self, catalog: Catalog, publisher: Publisher, history: ImportHistory, webhooks: Webhooks
    ) -> None:
        self._catalog = catalog
        self._publisher = publisher
        self._history = history
        self._webhooks = webhooks

    async def settle(self, cache: ReplicatedCache, now: datetime) -> None:
        """One at a time, as each must see the catalog as the one before left it."""
        has_more = True
        while has_more:
            async with cache.change() as change:
                has_more = await self._settle_next(change, now)

    async def _settle_next(self, change: Change, now: datetime) -> bool:
        if not (waiting := await records.where(change.connection, imports.c.status == "waiting")):
            return False
        record = replace(waiting[0], status="live", problem=None)
        try:
            async with change.connection.begin_nested():
                await self._publish(change, record, now)
        except (PieceworkError, DecryptionFailed) as refusal:
            problem = f"It could not be published: {refusal.detail} Import it again."
            record = replace(record, status="stalled", problem=problem)
            stalled = update(imports).filter_by(listing=record.listing)
            await change.connection.execute(stalled.values(status="stalled", problem=problem))
        event: EventType = "listing.live" if record.status == "live" else "listing.stalled"
        await self._webhooks.emit(change.connection, record.account_id, event, record.view())
        return True

    async def _publish(self, change: Change, record: ImportRecord, now: datetime) -> None:
        query = select(imports.c.awaited, imports.c.replaces_version_id)
        row = (await change.connection.execute(query.filter_by(listing=record.listing))).one()
        current = self._catalog.find(record.listing)
        if current and current.latest.id != row.replaces_version_id:
            raise Conflict("Another version was published while this one waited.")
        names = [name for name, *_ in wire.load(row.awaited, list[list[str]])]
        fields = await self._as_proposed(change, record, names)
        manifest, baseline = await self._history.contents(change.connection, record.listing)
        for outline in baseline.operations.values():
            outline.fields = used_fields(replace(outline, fields=fields))
        manifest = replace(manifest, fields=tuple(fields.values()))
        owner = Caller(
            account_id=record.account_id,
            account_name=record.listing.partition("/")[0],
            key_id="",
            scopes=frozenset({"sell"}),
            operator=False,
        )
        await self._publisher.publish(change, owner, manifest, now)
        await self._history.store(change.connection, record, manifest, baseline)

    async def _as_proposed(
        self, change: Change, record: ImportRecord, names: list[str]
    ) -> dict[str, OwnField]:
        """The account's last proposal for each name, unless the operator has approved that."""
        events = field_events.c
        query = select(events.event).where(events.field.in_(names)).order_by(events.id)
        rows = await change.connection.scalars(query.filter_by(private_to=record.account_id))
        proposed = {it.name: it for it in (wire.load(row, FieldEvent).field for row in rows)}
        entries = {name: self._catalog.dictionary.find(name) for name in proposed}
        return {
            name: OwnField(name, it.description, it.schema, it.unit, own=bool(entries[name]))
            for name, it in proposed.items()
            if not ((entry := entries[name]) and entry.proposed_by == record.account_id)
        }
