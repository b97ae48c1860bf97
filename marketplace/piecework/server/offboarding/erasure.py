"""Erases a closed account's data. It can be repeated, so a job finishes what a crash left."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import delete, exists, or_, select, update
from sqlalchemy.dialects.postgresql import insert

from piecework.server import retention
from piecework.server.accounts import keys, members
from piecework.server.billing.auto_topups.operations import AutoTopUps
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.catalog import findings
from piecework.server.catalog.catalog import Catalog
from piecework.server.clock import Clock
from piecework.server.db.database import Database, among
from piecework.server.db.tables.files import files
from piecework.server.db.tables.market import accounts, api_keys, erasures, listings, versions
from piecework.server.db.tables.opinions import cases, opinions
from piecework.server.db.tables.tasks import tasks
from piecework.server.files import file_store
from piecework.server.files.file_store import FileStore
from piecework.server.jobs import BackgroundJobs
from piecework.server.offboarding import inventory
from piecework.server.oversight.listing_deletion import ListingDeletion
from piecework.server.tasks import queries
from piecework_metering.tables import budgets

_POLL_SECONDS = 5
_TASKS_AT_ONCE = 200
#: A request that began before the closing may still store something, so a later pass is the last.
_SETTLING = timedelta(minutes=10)
_CLOSED = "Its owner has closed it."
_NO_NAMES = dict.fromkeys(("idempotency_key", "conversation", "turn", "a2a_context"))


async def mark_closed(change: Change, account_id: str, now: datetime) -> None:
    """The suspension stops its listings, and all that acts for it in the background."""
    connection, this = change.connection, accounts.c.id == account_id
    closed = {"closed_at": now, "suspension": _CLOSED, "low_balance": None, "task_defaults": None}
    if not (await connection.execute(update(accounts).where(this).values(closed))).rowcount:
        return
    due = insert(erasures).values(account_id=account_id, due_at=now)
    await connection.execute(due.on_conflict_do_nothing())
    own_keys = await connection.scalars(select(api_keys.c.id).filter_by(account_id=account_id))
    await keys.revoke_all(change, list(own_keys), now)
    await change.touch("account", account_id)
    await change.touch(
        "listing", *await connection.scalars(select(listings.c.id).filter_by(account_id=account_id))
    )


@dataclass(frozen=True, kw_only=True)
class Erasure:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    catalog: Catalog
    listing_deletion: ListingDeletion
    auto_topups: AutoTopUps
    file_store: FileStore

    def start(self, background: BackgroundJobs) -> None:
        background.every(_POLL_SECONDS, self.run_due, name="Erasure.run_due")

    async def run_due(self) -> None:
        while account_id := await self._claim():
            await self.auto_topups.forget_card(account_id)
            async with self.cache.change() as change:
                await self.clear(change, account_id)
            await self._erase_tasks(account_id)
            await self.file_store.clear(files.c.account_id == account_id)
            await self._finish(account_id)

    async def clear(self, change: Change, account_id: str) -> None:
        """All but its tasks, of which it may have too many for one transaction."""
        connection, now = change.connection, self.clock.now()
        await members.erase(change, account_id, now)
        await self._clear_listings(change, account_id)
        await _withdraw_verdicts(change, account_id, now)
        for statement in inventory.deletions(account_id):
            await connection.execute(statement)
        await file_store.discard(connection, files.c.account_id == account_id, now)
        own_keys = update(api_keys).filter_by(account_id=account_id)
        await connection.execute(own_keys.values(name="Deleted key", suffix=None, app=None))
        by_label = update(budgets).filter_by(owner_id=account_id, key_id=None)
        await connection.execute(by_label.values(label_key="", label_value=""))
        for kind in ("webhook", "cases", "opinion"):
            await change.touch(kind, account_id)

    async def _clear_listings(self, change: Change, account_id: str) -> None:
        own = select(listings.c.id).filter_by(account_id=account_id)
        for id in (await change.connection.scalars(own.filter_by(former_name=None))).all():
            if version := self.catalog.of_listing(id):
                await self.listing_deletion.remove(change, version)
        with_secrets = update(versions).where(versions.c.listing_id.in_(own))
        await change.connection.execute(with_secrets.values(sealed_url=None))

    async def _erase_tasks(self, account_id: str) -> None:
        async for ids in inventory.task_ids(self.database, account_id, _TASKS_AT_ONCE):
            async with self.database.transaction() as connection:
                traces = queries.in_traces(ids)
                erased = await retention.erase_tasks(connection, traces, self.clock.now())
                await retention.erase_labels(connection, traces)
                named = or_(*(tasks.c[name].is_not(None) for name in _NO_NAMES))
                own = update(tasks).where(
                    among(tasks.c.id, ids), tasks.c.finished_at.is_not(None), named
                )
                await connection.execute(own.values(_NO_NAMES))
            await self.file_store.clear(among(files.c.task_id, [row.id for row in erased]))

    async def _claim(self) -> str | None:
        now, row = self.clock.now(), erasures.c
        due = (
            select(row.account_id)
            .where(row.due_at <= now)
            .limit(1)
            .with_for_update(skip_locked=True)
        )
        claim = update(erasures).where(row.account_id == due.scalar_subquery())
        async with self.database.connection() as connection:
            claimed: str | None = await connection.scalar(
                claim.values(due_at=now + _SETTLING).returning(row.account_id)
            )
        return claimed

    async def _finish(self, account_id: str) -> None:
        """A task that is evidence for the operator is erased by a pass after it no longer is."""
        settled = accounts.c.id == account_id, accounts.c.closed_at <= self.clock.now() - _SETTLING
        whole = tasks.c.account_id == account_id, tasks.c.payload_month.is_not(None)
        done = delete(erasures).filter_by(account_id=account_id)
        async with self.database.connection() as connection:
            await connection.execute(done.where(exists().where(*settled), ~exists().where(*whole)))


async def _withdraw_verdicts(change: Change, account_id: str, now: datetime) -> None:
    """Its cases and its ratings are about to go, and so must all that was made from them."""
    connection = change.connection
    if ids := (await connection.scalars(select(cases.c.id).filter_by(account_id=account_id))).all():
        await retention.withdraw_probes(connection, ids, now)
        await findings.retract(connection, ids, now)
    rated = select(opinions.c.listing_id).filter_by(account_id=account_id).distinct()
    await change.touch("stars", *await connection.scalars(rated))
