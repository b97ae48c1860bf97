"""Leases: which process owns which task. When a lease expires, any process may adopt its tasks."""

import asyncio
import logging
import threading
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Row, and_, delete, exists, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.database import Database, IgnoringOutage
from piecework.server.db.tables.tasks import leases, tasks
from piecework_adapters.net.loop_stalls import Stalls

log = logging.getLogger(__name__)

ADOPTIONS_AT_ONCE = 200

_BEATS = 5
#: A process whose loop is blocked for longer than this counts as hung, and loses its tasks.
_LONGEST_STALL_SECONDS = 120
_EXTEND = "UPDATE leases SET expires_at = now() + $2 WHERE process_id = $1"
_NEVER = datetime.fromtimestamp(0, UTC)
_UNFINISHED = tasks.c.finished_at.is_(None)


class Lease:
    """One process's lease. It is timed by the database's clock, which all processes share."""

    def __init__(self, process_id: str, seconds: float) -> None:
        self.length = timedelta(seconds=seconds)
        self.beat = self.length / _BEATS
        #: A lease that expired before this time is really lost: its process had the chance to renew
        #: it.
        self.horizon = _NEVER
        self._process_id = process_id
        self._renewed_at: datetime | None = None
        self._grace_ends_at = _NEVER

    async def renew(self, connection: AsyncConnection) -> None:
        """After a gap the database may have been down, so others get extra time to renew."""
        lease = {"expires_at": func.now() + self.length}
        renewal = insert(leases).values(process_id=self._process_id, **lease)
        renewal = renewal.on_conflict_do_update(index_elements=["process_id"], set_=lease)
        now = (await connection.execute(renewal.returning(func.now()))).scalar_one()
        if self._renewed_at and now - self._renewed_at > 3 * self.beat:
            self._grace_ends_at = now + 2 * self.beat
        if now >= self._grace_ends_at:
            self.horizon = now
        self._renewed_at = now

    async def keep_through_stalls(self, database: Database, stalls: Stalls) -> None:
        """Renew from a thread while the event loop is blocked, until this is cancelled.

        Otherwise a task that blocks its owner's loop would be adopted, and would block the next
        process too. A process that is paused or dead renews nothing either way.
        """
        stopped = threading.Event()

        def watch() -> None:
            beat_seconds = self.beat.total_seconds()
            while not stopped.wait(beat_seconds):
                if beat_seconds / 2 < stalls.current_seconds() < _LONGEST_STALL_SECONDS:
                    asyncio.run(self._extend(database))

        threading.Thread(target=watch, name="lease", daemon=True).start()
        try:
            await asyncio.Future()
        finally:
            stopped.set()

    async def _extend(self, database: Database) -> None:
        log.warning("The event loop is held up. The process keeps its tasks meanwhile.")
        with IgnoringOutage():
            connection = await database.primary.connect_unwatched()
            try:
                await connection.execute(
                    _EXTEND, self._process_id, self.length, timeout=self.length.total_seconds()
                )
            finally:
                connection.terminate()


async def surrender(connection: AsyncConnection, process_id: str) -> None:
    """Give up the process's tasks. An orderly handover does not count as an adoption."""
    mine = update(tasks).where(_owned_by(process_id))
    await connection.execute(mine.values(owner=None, adoptions=tasks.c.adoptions - 1))
    await connection.execute(delete(leases).where(leases.c.process_id == process_id))


async def living(connection: AsyncConnection) -> int:
    """How many server processes there are."""
    alive = select(func.count()).where(leases.c.expires_at > func.now())
    return (await connection.execute(alive)).scalar_one()


async def clear_expired(connection: AsyncConnection, horizon: datetime) -> None:
    await connection.execute(delete(leases).where(leases.c.expires_at < horizon))


async def adopt(
    connection: AsyncConnection, process_id: str, horizon: datetime, only: Collection[str] | None
) -> Sequence[Row[*tuple[Any, ...]]]:
    """Take over tasks that have no live owner: those in `only`, or any.

    The revision is a fencing token. It jumps by two, so that a write still in flight from the old
    owner can never apply. Each row also has `expired_for`, if its owner's lease has run out.
    """
    owned = exists().where(leases.c.process_id == tasks.c.owner, leases.c.expires_at >= horizon)
    expired_for = select(func.now() - leases.c.expires_at).where(
        leases.c.process_id == tasks.c.owner
    )
    orphans = select(tasks.c.id, expired_for.scalar_subquery().label("expired_for")).where(
        _UNFINISHED, ~owned, tasks.c.owner.is_distinct_from(process_id)
    )
    if only is not None:
        orphans = orphans.where(tasks.c.id.in_(only))
    claimed = orphans.limit(ADOPTIONS_AT_ONCE).with_for_update(skip_locked=True).cte("claimed")
    adopted = await connection.execute(
        update(tasks)
        .where(tasks.c.id == claimed.c.id)
        .values(owner=process_id, adoptions=tasks.c.adoptions + 1, revision=tasks.c.revision + 2)
        .returning(tasks, claimed.c.expired_for)
    )
    return adopted.all()


async def owned(connection: AsyncConnection, process_id: str) -> dict[str, Row[*tuple[Any, ...]]]:
    """The process's unfinished tasks, with the columns that say whether each is to be cancelled."""
    query = select(*tasks.c["id", "cancel_requested", "abandoned_at"]).where(_owned_by(process_id))
    return {row.id: row for row in await connection.execute(query)}


async def disown(connection: AsyncConnection, process_id: str, task_ids: Collection[str]) -> None:
    mine = update(tasks).where(_owned_by(process_id), tasks.c.id.in_(task_ids))
    await connection.execute(mine.values(owner=None))


async def request_cancel(connection: AsyncConnection, which: ColumnElement[bool]) -> Sequence[str]:
    """Returns the ids of the unfinished tasks that it found."""
    request = update(tasks).where(which, _UNFINISHED).values(cancel_requested=True)
    return (await connection.scalars(request.returning(tasks.c.id))).all()


def _owned_by(process_id: str) -> ColumnElement[bool]:
    return and_(tasks.c.owner == process_id, _UNFINISHED)
