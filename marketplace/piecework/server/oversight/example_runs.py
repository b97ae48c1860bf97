"""Runs each listing's own examples when its version goes live and every day, and marks failures.

Every process looks for versions that are due, and the one that moves `due_at` on runs them.
"""

from collections.abc import Awaitable, Callable, Collection
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Select, select, update
from sqlalchemy.dialects.postgresql import Insert, insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.cache import Change, ReplicatedCache
from piecework.server.catalog.availability import Availability
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.versions import ExampleResults, Version
from piecework.server.clock import Clock
from piecework.server.db.database import Database, IgnoringOutage
from piecework.server.db.tables.market import example_runs
from piecework.server.jobs import BackgroundJobs
from piecework.server.webhooks.events import Webhooks
from piecework_routing.ranking.results import Capacity
from piecework_schemas import limits, wire
from piecework_schemas.runtimes import ForeignRuntime
from piecework_schemas.webhooks import EventType, ExamplesNotice

_POLL_SECONDS = 2
_SELLERS_AT_ONCE = 8
#: If the process that took a run dies, another takes it after this long.
_CLAIM = timedelta(seconds=2 * limits.TRIAL_SECONDS)
_LONG_AGO = datetime.fromtimestamp(0, UTC)
_DAY = timedelta(days=1)
_FIRST_RETRY = timedelta(seconds=15)
#: Each call to an imported agent may cost its seller money upstream.
_IMPORTED_INTERVAL = timedelta(days=7)
_IMPORTED_FIRST_RETRY = timedelta(hours=1)
_BACK_OFF = 4
_LONGEST_BACK_OFF = 7


class ExampleRuns:
    def __init__(
        self,
        database: Database,
        cache: ReplicatedCache,
        catalog: Catalog,
        availability: Availability,
        webhooks: Webhooks,
        clock: Clock,
    ) -> None:
        self._database = database
        self._cache = cache
        self._catalog = catalog
        self._availability = availability
        self._webhooks = webhooks
        self._clock = clock
        #: By the id of each listing that has examples to run, when to look at it next.
        self._look_at: dict[str, datetime] = {}
        #: Each seller has one run at a time here, so that nobody's many listings hold up others'.
        self._busy_sellers: set[str] = set()
        cache.follow("listing", self._note_listings)

    def start(
        self, background: BackgroundJobs, run: Callable[[Version], Awaitable[object]]
    ) -> None:
        """`run` runs a version's examples, and passes what it found to `record`."""

        async def start_due() -> None:
            for version in self._due():
                seller_id = version.listing.seller_id
                if len(self._busy_sellers) == _SELLERS_AT_ONCE:
                    return
                if seller_id not in self._busy_sellers and await self._claim(version):
                    self._busy_sellers.add(seller_id)
                    background.spawn(run_once(version))

        async def run_once(version: Version) -> None:
            try:
                with IgnoringOutage():
                    await run(version)
            finally:
                self._busy_sellers.remove(version.listing.seller_id)
                look_again()

        look_again = background.every(_POLL_SECONDS, start_due, name="ExampleRuns.start_due")

    async def record(self, version: Version, found: ExampleResults) -> None:
        """Stores what a run found, and sets the time of the next. A partial run may leave that."""
        async with self._database.transaction() as connection:
            await connection.execute(self._first_row(version))
            row = (await connection.execute(_row_of(version).with_for_update())).one()
            stored = _results(row.results)
            if found.keys() >= version.tested_ids or not _has_passed(version, {**stored, **found}):
                await self._schedule(connection, version, found, row.retries)
        if {**stored, **found} != stored:
            async with self._cache.change() as change:
                await self._mark(change, version, found)
            self._webhooks.sender.wake()

    async def _note_listings(self, _: AsyncConnection, ids: Collection[str] | None) -> None:
        versions = self._catalog.all() if ids is None else map(self._catalog.of_listing, ids)
        for version in filter(None, versions):
            self._look_at.pop(version.listing.id, None)
            if version.tested_ids:
                self._look_at[version.listing.id] = self._clock.now()

    def _due(self) -> list[Version]:
        now = self._clock.now()
        due = (self._catalog.of_listing(id) for id, at in self._look_at.items() if at <= now)
        return [v for v in due if v and self._availability.of_version(v) is Capacity.FREE]

    async def _claim(self, version: Version) -> bool:
        now, run = self._clock.now(), example_runs.c
        claim = update(example_runs).where(run.version_id == version.id, run.due_at <= now)
        async with self._database.connection() as connection:
            await connection.execute(self._first_row(version))
            claimed = await connection.execute(claim.values(due_at=now + _CLAIM))
            row = (await connection.execute(_row_of(version))).one()
        # Another process may set an earlier time when its run ends.
        self._look_at[version.listing.id] = min(row.due_at, now + _CLAIM)
        return claimed.rowcount == 1

    def _first_row(self, version: Version) -> Insert:
        row = insert(example_runs).values(version_id=version.id, due_at=_LONG_AGO, retries=0)
        return row.on_conflict_do_nothing()

    async def _schedule(
        self, connection: AsyncConnection, version: Version, found: ExampleResults, retries: int
    ) -> None:
        due_at = self._clock.now() + _wait_after(version, found, retries)
        retries = 0 if _has_passed(version, found) else retries + 1
        this = update(example_runs).where(example_runs.c.version_id == version.id)
        await connection.execute(this.values(due_at=due_at, retries=retries))
        if version.listing.id in self._look_at:
            self._look_at[version.listing.id] = self._clock.now()

    async def _mark(self, change: Change, version: Version, found: ExampleResults) -> None:
        """The seller is told when a capability begins to fail, and when it passes again."""
        connection, listing = change.connection, version.listing
        stored = _results((await connection.execute(_row_of(version))).one().results)
        this = update(example_runs).where(example_runs.c.version_id == version.id)
        await connection.execute(this.values(results=wire.encode({**stored, **found})))
        await change.touch("listing", listing.id)
        news = [
            ExamplesNotice(listing.name, version.manifest.version, id, cause)
            for id, cause in found.items()
            if bool(cause) != bool(stored.get(id))
        ]
        for notice in news:
            event: EventType = (
                "listing.examples_failed" if notice.cause else "listing.examples_passed"
            )
            await self._webhooks.emit(connection, listing.seller_id, event, notice)


def _row_of(version: Version) -> Select[*tuple[Any, ...]]:
    return select(example_runs).where(example_runs.c.version_id == version.id)


def _results(stored: bytes | None) -> ExampleResults:
    return wire.load(stored or b"{}", ExampleResults)


def _has_passed(version: Version, found: ExampleResults) -> bool:
    return found.keys() >= version.tested_ids and not any(found.values())


def _wait_after(version: Version, found: ExampleResults, retries: int) -> timedelta:
    """A run that did not pass is repeated with back-off, so that a brief fault leaves no mark."""
    is_imported = isinstance(version.manifest.runtime, ForeignRuntime)
    if _has_passed(version, found):
        return _IMPORTED_INTERVAL if is_imported else _DAY
    first = _IMPORTED_FIRST_RETRY if is_imported else _FIRST_RETRY
    return min(_DAY, first * int(_BACK_OFF ** min(retries, _LONGEST_BACK_OFF)))
