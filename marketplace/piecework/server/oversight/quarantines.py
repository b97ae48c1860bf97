"""Quarantines: their start, the seller's appeal or requalifying, and the operator's decisions.

A quarantine stops a listing's unpinned tasks (`catalog/quarantined.py`) and freezes its earnings
(`billing/payouts/withholding.py`). Requalifying wins back the tasks. Only the operator's release
frees what was frozen, or a cheat could keep its gains by behaving for a while.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Row, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import OPERATOR
from piecework.server.accounts.callers import Caller
from piecework.server.billing.context import BillingContext
from piecework.server.billing.payouts import withholding
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.catalog import findings
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.publishing import own_listing
from piecework.server.catalog.versions import Version
from piecework.server.db import recovery_log
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.market import listings
from piecework.server.db.tables.quarantines import quarantines
from piecework.server.oversight.moderation import operator_change
from piecework.server.webhooks.letters import review_letter
from piecework_metering.payouts import records as payout_records
from piecework_routing.accuracy.evidence import Action, Ruling
from piecework_schemas import limits, wire
from piecework_schemas.errors import Conflict
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page
from piecework_schemas.quarantines import (
    Actor,
    Quarantine,
    QuarantineAction,
    QuarantineEvent,
    QuarantineStatus,
)
from piecework_schemas.webhooks import EventType

_UNRELEASED = quarantines.c.status != "released"
_MEMORY = timedelta(days=limits.REQUALIFY_MEMORY_DAYS)
#: The status that each action leads to, and whether the operator then has something to decide.
#: None leaves either as it was.
_AFTER: dict[QuarantineAction, tuple[QuarantineStatus | None, bool | None]] = {
    "quarantined": ("quarantined", True),
    "appealed": (None, True),
    "upheld": (None, False),
    "requalifying": ("requalifying", None),
    "requalified": ("requalified", None),
    "released": ("released", False),
}
_RULINGS: dict[QuarantineAction, Action] = {
    "quarantined": "quarantine",
    "requalifying": "requalify",
    "released": "clear",
}


class QuarantineRecord(Struct, kw_only=True):
    """A row of `quarantines`."""

    id: str
    listing_id: str
    account_id: str
    capability_ids: list[str] = []
    inputs: list[str] = []
    outputs: list[str] = []
    status: QuarantineStatus = "quarantined"
    needs_decision: bool = False
    history: list[QuarantineEvent] = []
    started_at: datetime
    wrong_since: datetime | None = None
    frozen_until: datetime | None = None

    def latest(self, *actions: QuarantineAction) -> QuarantineEvent:
        return next(event for event in reversed(self.history) if event.action in actions)

    def times_of(self, action: QuarantineAction) -> list[datetime]:
        return [event.at for event in self.history if event.action == action]

    def add(self, event: QuarantineEvent) -> None:
        status, needs_decision = _AFTER[event.action]
        self.history.append(event)
        self.status = status or self.status
        if needs_decision is not None:
            self.needs_decision = needs_decision and event.by != "operator"
        if event.action in ("quarantined", "requalified"):
            is_over = event.action == "requalified"
            self.frozen_until = self.latest("requalifying").at if is_over else None

    def cover(self, version: Version, capability_ids: Iterable[str]) -> None:
        offers = [version.offers[id].capability for id in capability_ids if id in version.offers]
        self.capability_ids = sorted({*self.capability_ids, *capability_ids})
        self.inputs = sorted({*self.inputs, *(name for each in offers for name in each.inputs)})
        self.outputs = sorted({*self.outputs, *(name for each in offers for name in each.outputs)})

    def appeal_obstacle(self) -> str | None:
        if self.status == "released":
            return "This quarantine has been released."
        if self.needs_decision and self.latest("appealed", "quarantined").action == "appealed":
            return "Your last appeal still waits for the operator."
        if len(self.times_of("appealed")) >= limits.APPEALS_PER_QUARANTINE:
            return f"A quarantine can be appealed {limits.APPEALS_PER_QUARANTINE} times."
        return None


class DueChange(NamedTuple):
    """What the records of accuracy call for."""

    listing_id: str
    #: The listing's latest quarantine when that was worked out.
    seen: QuarantineRecord | None
    action: QuarantineAction
    text: str
    #: These two are set where it has been caught.
    capability_id: str | None = None
    wrong_since: datetime | None = None


class Quarantines:
    def __init__(self, context: BillingContext, cache: ReplicatedCache, catalog: Catalog) -> None:
        self._context = context
        self._cache = cache
        self._catalog = catalog

    async def impose(self, caller: Caller, name: str, reason: str) -> Quarantine:
        """The operator's own quarantine, which the seller can appeal but not requalify from."""
        async with operator_change(self._cache, self._context.clock, caller) as decision:
            version = self._catalog.named(name)
            record = await self._opened(decision.change, version, list(version.offers))
            if record.history and record.status == "quarantined":
                raise Conflict(f"{name} is in quarantine already. Uphold that, or release it.")
            await decision.record("quarantine", name, reason)
            shown = await self._add(decision.change, record, "quarantined", "operator", reason)
        return self._told(shown)

    async def decide(self, caller: Caller, name: str, reason: str, *, release: bool) -> Quarantine:
        async with operator_change(self._cache, self._context.clock, caller) as decision:
            record = await _required(decision.change.connection, self._catalog.named(name))
            await decision.record("release" if release else "uphold_quarantine", name, reason)
            action: QuarantineAction = "released" if release else "upheld"
            shown = await self._add(decision.change, record, action, "operator", reason)
        return self._told(shown)

    async def appeal(self, caller: Caller, name: str, message: str) -> Quarantine:
        caller.require("sell")
        async with self._cache.change() as change:
            version = own_listing(self._catalog, caller, name, or_deleted=True)
            record = await _required(change.connection, version)
            if obstacle := record.appeal_obstacle():
                raise Conflict(obstacle)
            shown = await self._add(change, record, "appealed", "seller", message)
        return self._told(shown)

    async def requalify(self, caller: Caller, name: str) -> Quarantine:
        caller.require("sell")
        async with self._cache.change() as change:
            record = await _required(change.connection, own_listing(self._catalog, caller, name))
            if record.status != "quarantined":
                raise Conflict(f"{name} gets tasks again already: it is {record.status}.")
            allowed = await self._requalify_from(change.connection, record)
            if not allowed:
                raise Conflict(f"Only the operator can end this quarantine of {name}. Appeal.")
            if allowed > self._context.clock.now():
                raise Conflict(
                    f"This account has requalified before, so it must wait until "
                    f"{allowed:%FT%TZ}. Until then it can appeal."
                )
            text = "It is on probation again, and its results are checked before delivery."
            shown = await self._add(change, record, "requalifying", "seller", text)
        return self._told(shown)

    async def apply(self, due: DueChange) -> None:
        """Does nothing if the quarantine has changed meanwhile, as by another process."""
        async with self._cache.change() as change:
            stored = await find(change.connection, quarantines.c.listing_id == due.listing_id)
            version = self._catalog.of_listing(due.listing_id)
            if not version or due.seen != (stored[-1] if stored else None):
                return
            caught_at = [due.capability_id] if due.capability_id else []
            record = await self._opened(change, version, caught_at)
            record.wrong_since = record.wrong_since or due.wrong_since
            shown = await self._add(change, record, due.action, "marketplace", due.text)
        self._told(shown)

    async def page(
        self, caller: Caller, window: PageRequest, agent: str | None = None
    ) -> Page[Quarantine]:
        """A seller's own, or for the operator everyone's. Newest first, released ones too."""
        caller.require("read", "sell")
        query = select(quarantines)
        if not caller.operator:
            query = query.where(quarantines.c.account_id == caller.account_id)
        if agent:
            version = self._catalog.find(agent)
            query = query.where(quarantines.c.listing_id == (version and version.listing.id))
        async with self._context.database.snapshot() as connection:
            found = await newest_first(connection, query, quarantines.c.id, window, _record)
            return Page([await self.view(connection, each) for each in found.items], found.next)

    async def view(self, connection: AsyncConnection, record: QuarantineRecord) -> Quarantine:
        version, now = self._catalog.of_listing(record.listing_id), self._context.clock.now()
        frozen = await withholding.frozen_by_quarantine(connection, record.account_id, now)
        return Quarantine(
            id=record.id,
            agent=version.listing.name if version else record.listing_id,
            capabilities=record.capability_ids,
            status=record.status,
            reason=record.latest("quarantined").text,
            needs_decision=record.needs_decision,
            frozen=Money(frozen[record.id].total if record.id in frozen else 0),
            can_appeal=not record.appeal_obstacle(),
            requalify_from=await self._requalify_from(connection, record),
            started_at=record.started_at,
            wrong_since=record.wrong_since,
            history=record.history,
        )

    async def _requalify_from(
        self, connection: AsyncConnection, record: QuarantineRecord
    ) -> datetime | None:
        """The wait grows with each try by any of the account's listings, until none is left."""
        caught = record.latest("quarantined")
        if record.status != "quarantined" or caught.by == "operator":
            return None
        own = await find(connection, quarantines.c.account_id == record.account_id)
        since = self._context.clock.now() - _MEMORY
        tries = sum(at > since for each in own for at in each.times_of("requalifying"))
        wait = timedelta(days=tries * limits.REQUALIFY_WAIT_DAYS)
        return caught.at + wait if tries < limits.REQUALIFY_TRIES else None

    async def _opened(
        self, change: Change, version: Version, capability_ids: list[str]
    ) -> QuarantineRecord:
        """The listing's quarantine, or a new one. No payout of its seller is half made."""
        listing = version.listing
        await payout_records.lock(change.connection, listing.seller_id)
        now = self._context.clock.now()
        record = await _unreleased(change.connection, version) or QuarantineRecord(
            id=new_id("quarantine", now),
            listing_id=listing.id,
            account_id=listing.seller_id,
            started_at=now,
        )
        record.cover(version, capability_ids)
        return record

    async def _add(
        self,
        change: Change,
        record: QuarantineRecord,
        action: QuarantineAction,
        by: Actor,
        text: str,
    ) -> Quarantine:
        """Stores the event, and tells every process, the seller and the operator."""
        connection = change.connection
        record.add(QuarantineEvent(action, by, text, self._context.clock.now()))
        await _store(change, record)
        await recovery_log.note(connection, "quarantine", [record.id], wire.encode(record).decode())
        if by != "marketplace":
            await _pass_on(connection, record)
        shown = await self.view(connection, record)
        event: EventType = (
            "listing.quarantined" if action == "quarantined" else "quarantine.updated"
        )
        for account_id in {record.account_id, OPERATOR.account_id}:
            is_seller = account_id == record.account_id
            await self._context.webhooks.emit(
                connection, account_id, event, shown, may_mail=is_seller
            )
        if letter := review_letter(shown):
            await self._context.webhooks.add_letter(connection, OPERATOR.account_id, letter)
        return shown

    def _told(self, shown: Quarantine) -> Quarantine:
        """Call it after the commit."""
        self._context.webhooks.sender.wake()
        return shown


async def find(connection: AsyncConnection, *which: ColumnElement[bool]) -> list[QuarantineRecord]:
    """Oldest first."""
    query = select(quarantines).where(*which).order_by(quarantines.c.id)
    return [_record(row) for row in await connection.execute(query)]


async def replay(change: Change, logged: str) -> None:
    """Repeats a change that a restore has undone, so that frozen earnings stay frozen."""
    record = wire.load(logged.encode(), QuarantineRecord)
    if await change.connection.scalar(select(listings.c.id).filter_by(id=record.listing_id)):
        await _store(change, record)
        await _pass_on(change.connection, record)


async def _unreleased(connection: AsyncConnection, version: Version) -> QuarantineRecord | None:
    found = await find(connection, _UNRELEASED, quarantines.c.listing_id == version.listing.id)
    return found[0] if found else None


async def _required(connection: AsyncConnection, version: Version) -> QuarantineRecord:
    if not (record := await _unreleased(connection, version)):
        raise Conflict(
            f"{version.listing.name} has no quarantine of its own. To see the account's, run: "
            "piecework quarantines list"
        )
    return record


def _record(row: Row[*tuple[Any, ...]]) -> QuarantineRecord:
    columns = row._asdict()
    columns["history"] = wire.load(row.history, list[QuarantineEvent])
    return QuarantineRecord(**columns)


async def _store(change: Change, record: QuarantineRecord) -> None:
    values = asdict(record) | {"history": wire.encode(record.history)}
    row = insert(quarantines).values(values)
    await change.connection.execute(row.on_conflict_do_update(index_elements=["id"], set_=values))
    owned = select(listings.c.id).where(listings.c.account_id == record.account_id)
    await change.touch("listing", *await change.connection.scalars(owned))


async def _pass_on(connection: AsyncConnection, record: QuarantineRecord) -> None:
    """Gives the latest event to the records of accuracy, if it concerns them."""
    event = record.history[-1]
    for capability_id in record.capability_ids if event.action in _RULINGS else ():
        ruling = Ruling(
            capability_id=capability_id,
            listing_id=record.listing_id,
            seller_id=record.account_id,
            version_id="",
            at=event.at.timestamp(),
            action=_RULINGS[event.action],
        )
        await findings.add(connection, ruling)
