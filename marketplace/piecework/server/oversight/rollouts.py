"""Rollouts: releases a version once it is ready, and goes back if it fails or stops.

Every process watches. A move is made inside a change to the cache, and only if the listing's
versions are still as they were when it was decided, so it happens once.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

from sqlalchemy import or_, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.bus.instances import Instances
from piecework.server.cache import Change
from piecework.server.catalog.releases import Releases, set_listing, set_version
from piecework.server.catalog.versions import Version
from piecework.server.clock import loop_seconds
from piecework.server.db.database import IgnoringOutage
from piecework.server.db.tables.market import versions
from piecework.server.engine.executor.stand_ins import StandIns
from piecework.server.jobs import BackgroundJobs
from piecework.server.oversight.regressions import find_regression
from piecework.server.oversight.trials import OUT_OF_TIME, Trials
from piecework.server.webhooks.events import Webhooks
from piecework_schemas import limits
from piecework_schemas.releases import ReleaseNotice, VersionState

_POLL_SECONDS = 1
#: The least time between two looks at the same matter, for one listing in one process.
_PROBE_SECONDS, _REGRESSION_SECONDS = 5, 0.5
#: After this long, another process takes over a check whose own process has died.
_CHECK_TIME = timedelta(seconds=limits.TRIAL_SECONDS + 60)
#: An address that its seller has given up must not be sent customers' inputs for ever.
_ENDPOINT_TIME = timedelta(hours=limits.STANDBY_ENDPOINT_HOURS)
_UNREACHABLE = "Its endpoint does not accept connections."

_Review = Callable[[Version], Awaitable[None]]


class _Overtaken(Exception):
    """Another process, or the seller, has changed the listing's versions meanwhile."""


class Rollouts:
    def __init__(
        self,
        *,
        releases: Releases,
        trials: Trials,
        stand_ins: StandIns,
        instances: Instances,
        webhooks: Webhooks,
        heartbeat_seconds: float,
    ) -> None:
        self._releases = releases
        self._catalog = releases.catalog
        self._clock = releases.clock
        self._trials = trials
        self._suspects = stand_ins.suspects
        self._instances = instances
        self._webhooks = webhooks
        #: A version that is only restarting, or has yet to answer a roll call, is back by then.
        self._absence_seconds = 2 * heartbeat_seconds
        self._reviewing: set[str] = set()
        #: Both are by serving version, so a change to the listing resets them.
        self._not_before: dict[Version, float] = {}
        self._absent_since: dict[Version, float] = {}

    def start(self, background: BackgroundJobs) -> None:
        self._background = background
        self._look_soon = background.every(_POLL_SECONDS, self._look, name="Rollouts.look")
        self._instances.on_first_instance = self._look_soon
        self._releases.cache.follow("listing", self._on_change)

    async def _on_change(self, _: AsyncConnection, ids: Collection[str] | None) -> None:
        if not self._catalog.with_other_versions.keys().isdisjoint(ids or ()):
            self._look_soon()

    async def _look(self) -> None:
        now, watched = loop_seconds(), self._catalog.with_other_versions
        self._suspects.intersection_update(watched)
        self._not_before = {each: at for each, at in self._not_before.items() if at > now}
        self._absent_since = {
            each: self._absent_since.get(each, now)
            for each in watched.values()
            if self._successor(each)
        }
        for id, current in watched.items():
            is_free = id not in self._reviewing and current not in self._not_before
            if is_free and (review := self._review_due(current, now)):
                self._reviewing.add(id)
                self._background.spawn(self._run(review, current))

    def _review_due(self, current: Version, now: float) -> _Review | None:
        if current.listing.id in self._suspects:
            return self._roll_back_if_worse
        waiting = None if current.canary else current.upcoming
        if waiting and self._releases.availability.may_be_running(waiting):
            return self._release_if_ready
        if now - self._absent_since.get(current, now) >= self._absence_seconds:
            return self._replace_absent
        if current.standby and current.standby.endpoint and self._is_settled(current):
            return self._dismiss_standby
        return None

    async def _run(self, review: _Review, current: Version) -> None:
        is_regression = review == self._roll_back_if_worse
        try:
            with suppress(_Overtaken), IgnoringOutage():
                await review(current)
        finally:
            pause_seconds = _REGRESSION_SECONDS if is_regression else _PROBE_SECONDS
            self._not_before[current] = loop_seconds() + pause_seconds
            self._reviewing.discard(current.listing.id)
            self._look_soon()

    async def _release_if_ready(self, current: Version) -> None:
        if not (new := current.upcoming) or not await self._claim(new):
            return
        try:
            if not await self._is_on_sale(current):
                await self._release(current, new, is_gradual=False)
            elif not await self._releases.is_running(new):
                await self._keep_waiting(current, new)
            elif not new.record.live_at and (failure := await self._failed_example(new)):
                await self._fail(current, new, failure)
            else:
                is_gradual = not (new.record.live_at or new.shares_endpoint_with(current))
                await self._release(current, new, is_gradual=is_gradual)
        finally:
            async with self._releases.database.connection() as connection:
                this = update(versions).where(versions.c.id == new.id)
                await connection.execute(this.values(checked_until=None))

    async def _is_on_sale(self, current: Version) -> bool:
        """Whether the serving version runs, or its standby does its work."""
        is_running, standby = self._releases.is_running, current.standby
        return await is_running(current) or bool(standby and await is_running(standby))

    async def _failed_example(self, version: Version) -> str | None:
        """Long work may outlast a trial, which is no failure."""
        if version.listing.suspension or not version.tested_ids:
            return None
        for result in (await self._trials.run_version(version)).results:
            if result.status == "failed" and result.detail != OUT_OF_TIME:
                example = f'examples[{result.example}] of "{result.capability}"'
                return f"It failed {example}. {result.detail}"
        return None

    async def _claim(self, version: Version) -> bool:
        now, until = self._clock.now(), versions.c.checked_until
        free = update(versions).where(
            versions.c.id == version.id, or_(until.is_(None), until < now)
        )
        async with self._releases.database.connection() as connection:
            claimed = await connection.execute(free.values(checked_until=now + _CHECK_TIME))
        return bool(claimed.rowcount)

    async def _release(self, current: Version, new: Version, *, is_gradual: bool) -> None:
        async with self._moving(current) as change:
            if is_gradual and self._catalog.named(new.listing.name).listing.canary_percent:
                await set_version(change, new, canary_at=self._clock.now(), reason=None)
                await self._tell(change, new, "canary", current)
            else:
                await self._releases.serve(change, new)
                await self._tell(change, new, "serving", new)

    async def _keep_waiting(self, current: Version, new: Version) -> None:
        if not new.endpoint:
            return
        if not new.record.reason:
            async with self._moving(current) as change:
                await set_version(change, new, reason=_UNREACHABLE)
        elif self._clock.now() - new.published_at > _ENDPOINT_TIME:
            await self._fail(current, new, _UNREACHABLE)

    async def _fail(self, current: Version, new: Version, reason: str) -> None:
        async with self._moving(current) as change:
            await self._releases.withdraw(change, new, "failed", reason)
            await self._tell(change, new, "failed", current, reason)

    async def _roll_back_if_worse(self, current: Version) -> None:
        self._suspects.discard(current.listing.id)
        for new, last in ((current.canary, current), (current, current.standby)):
            if new and last and new.id > last.id:
                async with self._releases.database.connection() as connection:
                    reason = await find_regression(connection, new, last)
                if reason and await self._releases.is_running(last):
                    return await self._roll_back(current, new, last, reason)
        return None

    async def _roll_back(self, current: Version, new: Version, last: Version, reason: str) -> None:
        async with self._moving(current) as change:
            if new is current:
                await self._releases.serve(change, last)
            await self._releases.withdraw(change, new, "rolled_back", reason)
            await self._tell(change, new, "rolled_back", last, reason)

    def _successor(self, current: Version) -> Version | None:
        """The version to take over, if the serving one is not running."""
        may_be_running = self._releases.availability.may_be_running
        if may_be_running(current):
            return None
        return next(filter(may_be_running, filter(None, (current.canary, current.standby))), None)

    async def _replace_absent(self, current: Version) -> None:
        successor = self._successor(current)
        if successor and await self._releases.is_running(successor):
            async with self._moving(current) as change:
                await self._releases.take_over(change, successor)
                reason = f"{current.manifest.version} has stopped running."
                await self._tell(change, successor, "serving", successor, reason)

    def _is_settled(self, current: Version) -> bool:
        return self._clock.now() - (current.record.live_at or current.published_at) > _ENDPOINT_TIME

    async def _dismiss_standby(self, current: Version) -> None:
        async with self._moving(current) as change:
            await set_listing(change, current, standby_version_id=None)

    @asynccontextmanager
    async def _moving(self, current: Version) -> AsyncIterator[Change]:
        async with self._releases.cache.change() as change:
            if not current.has_same_releases(self._catalog.find(current.listing.name)):
                raise _Overtaken
            yield change
        self._webhooks.sender.wake()

    async def _tell(
        self,
        change: Change,
        version: Version,
        state: VersionState,
        serving: Version,
        reason: str | None = None,
    ) -> None:
        listing, number = version.listing, version.manifest.version
        notice = ReleaseNotice(listing.name, number, state, serving.manifest.version, reason)
        if state in ("serving", "canary"):
            await self._webhooks.emit(change.connection, listing.seller_id, "version.live", notice)
        else:
            await self._webhooks.emit(
                change.connection, listing.seller_id, "version.withdrawn", notice
            )
