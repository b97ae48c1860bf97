"""The replicated in-memory cache of keys, fields, listings and settings.

A paid call reads these from memory. Every change to them takes the next revision number, and a
process catches up by reading whatever has a revision above its own.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager
from typing import Any, Literal

from msgspec import Struct
from sqlalchemy import select, text, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.bus.signals import Signals
from piecework.server.db.database import Database
from piecework.server.db.tables.market import changes, deployment
from piecework.server.jobs import BackgroundJobs

Kind = Literal[
    "account",
    "opinion",
    "cases",
    "stars",
    "key",
    "field",
    "contract",
    "listing",
    "webhook",
    "credential",
    "settings",
]
#: Reads the things with these ids again, or all of them for None.
Reload = Callable[[AsyncConnection, Collection[str] | None], Awaitable[None]]

#: Bounds how long a revoked key works on a process that missed the signal.
_POLL_SECONDS = 0.5
#: PostgreSQL's driver takes 32,767 parameters a statement.
_IDS_PER_RELOAD = 10_000
#: The latest revision, and that of one item, which can only rise.
_REVISIONS = text("""
    SELECT (SELECT max(revision) FROM changes),
           (SELECT revision FROM changes WHERE kind = :kind AND id = :id)
""")


class Change(Struct):
    """A transaction on cached data. Only one runs at a time, across all processes."""

    connection: AsyncConnection
    revision: int

    async def touch(self, kind: Kind, *ids: str) -> None:
        """Invalidates these items: every process reloads them once the change is committed."""
        if ids:
            statement = insert(changes).on_conflict_do_update(
                index_elements=["kind", "id"], set_={"revision": self.revision}
            )
            rows = [{"kind": kind, "id": id, "revision": self.revision} for id in ids]
            await self.connection.execute(statement, rows)


class ReplicatedCache:
    def __init__(self, database: Database, signals: Signals) -> None:
        self.revision = 0
        #: Set if the database has lost a change that is in the cache, as after a failover to a
        #: replica that was behind. Nothing but loading everything again puts that right.
        self.is_ahead = asyncio.Event()
        self._newest: dict[str, Any] = {"kind": "", "id": "", "revision": 0}
        self._database = database
        self._signals = signals
        self._followers: list[tuple[Kind, Reload]] = []
        self._reading = asyncio.Lock()
        self._writing = asyncio.Lock()

    def follow(self, kind: Kind, reload: Reload) -> None:
        """Registers a reload function. They are called in the order of registration."""
        self._followers.append((kind, reload))

    async def start(self, background: BackgroundJobs) -> None:
        async with self._database.snapshot() as connection:
            # Building a large catalog can outlast that limit, and reading blocks nobody.
            await connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = 0"))
            self.revision = (await connection.execute(select(deployment.c.revision))).scalar_one()
            newest = await connection.execute(
                select(changes).order_by(changes.c.revision.desc()).limit(1)
            )
            self._newest = dict(newest.mappings().first() or self._newest)
            for _, reload in self._followers:
                await reload(connection, None)
        refresh_soon = background.every(_POLL_SECONDS, self.refresh, name="Mirror.refresh")
        await self._signals.listen("market", lambda _: refresh_soon())

    async def refresh(self) -> bool:
        """Catch up, and say whether there was anything new."""
        before, newest = self.revision, self._newest
        async with self._database.connection() as connection:
            latest, of_newest = (await connection.execute(_REVISIONS, newest)).one()
        if (of_newest or 0) < newest["revision"]:
            self.is_ahead.set()
        if (latest or 0) > self.revision:
            # In one snapshot, so that no listing is newer than the fields that it names.
            async with self._reading, self._database.snapshot() as connection:
                await self._catch_up(connection)
        return self.revision != before

    async def wait_for_others(self) -> None:
        """Wait until a process that missed the last signal has had its turn to poll."""
        await asyncio.sleep(2 * _POLL_SECONDS)

    @asynccontextmanager
    async def change(self) -> AsyncIterator[Change]:
        """Opens a change. Inside it the cache equals the database, so checks cannot race."""
        count = update(deployment).values(revision=deployment.c.revision + 1)
        async with self._writing, self._database.transaction() as connection:
            counted = await connection.execute(count.returning(deployment.c.revision))
            async with self._reading:
                await self._catch_up(connection)
            yield Change(connection, counted.scalar_one())
        await self._signals.send("market")
        await self.refresh()

    async def _catch_up(self, connection: AsyncConnection) -> None:
        news = await connection.execute(select(changes).where(changes.c.revision > self.revision))
        changed: defaultdict[str, list[str]] = defaultdict(list)
        revision = self.revision
        for row in news:
            changed[row.kind].append(row.id)
            if row.revision > revision:
                revision, self._newest = row.revision, row._asdict()
        for kind, reload in self._followers:
            ids = changed[kind]
            for start in range(0, len(ids), _IDS_PER_RELOAD):
                await reload(connection, ids[start : start + _IDS_PER_RELOAD])
        self.revision = revision
