"""Persistence of the router's reputation profiles, to which every process adds its observations."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import bindparam, func, select, tuple_, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.database import Database
from piecework.server.db.tables.market import profiles
from piecework.server.jobs import BackgroundJobs
from piecework_routing.reputation.observations import Evidence
from piecework_routing.reputation.profiles import Profile, Profiles
from piecework_schemas import wire

_SHARE_SECONDS = 1
#: A row is stamped before it is committed, so each read overlaps the last.
_OVERLAP = timedelta(seconds=2)
_UNSAVED_PER_PROFILE = 10_000
_PROFILES_PER_SAVE = 2_000

_Key = tuple[str, str]
_KEY = tuple_(profiles.c.listing_id, profiles.c.capability_id)


class _Unsaved(NamedTuple):
    """What this process has seen since its last save, and its own profile with that in it."""

    observations: list[Evidence]
    profile: bytes


class Reputation:
    def __init__(self, database: Database) -> None:
        self.profiles = Profiles()
        self._database = database
        self._unsaved: defaultdict[_Key, list[Evidence]] = defaultdict(list)
        #: The hash of the stored profile that each one in memory has grown from.
        self._bases: dict[_Key, int] = {}
        self._read_until = datetime.fromtimestamp(0, UTC)

    async def start(self, background: BackgroundJobs) -> None:
        await self.share()
        background.every(_SHARE_SECONDS, self.share, name="Reputation.share")

    def observe(self, seen: Evidence) -> None:
        """Applies the observation here at once, and in other processes within a few seconds."""
        self.profiles.observe(seen)
        unsaved = self._unsaved[seen.listing_id, seen.capability_id]
        if len(unsaved) < _UNSAVED_PER_PROFILE:
            unsaved.append(seen)

    async def share(self) -> None:
        """Saves this process's observations, and loads those of the others.

        A failed save drops its observations, as they only refine estimates.
        """
        if keys := sorted(self._unsaved)[:_PROFILES_PER_SAVE]:
            due = {
                key: _Unsaved(self._unsaved.pop(key), wire.encode(self.profiles.get(*key)))
                for key in keys
            }
            async with self._database.transaction() as connection:
                stored = await _lock(connection, keys)
                await _write(connection, {k: self._merged(k, stored[k], due[k]) for k in keys})
        async with self._database.connection() as connection:
            await self._read(connection)

    def _merged(self, key: _Key, stored: bytes, due: _Unsaved) -> bytes:
        """The profile to store. If no other process has changed it, that is the one in memory."""
        if self._bases.get(key) == hash(stored):
            self._bases[key] = hash(due.profile)
            return due.profile
        return wire.encode(_with_observations(stored, due.observations))

    async def _read(self, connection: AsyncConnection) -> None:
        now = (await connection.execute(select(func.now()))).scalar_one()
        recent = select(profiles).where(profiles.c.saved_at > self._read_until - _OVERLAP)
        for listing_id, capability_id, stored, _ in await connection.execute(recent):
            if self._bases.get(key := (listing_id, capability_id)) != hash(stored):
                self._bases[key] = hash(stored)
                self.profiles.replace(*key, _with_observations(stored, self._unsaved.get(key, ())))
        self._read_until = now


def _with_observations(stored: bytes, observations: Iterable[Evidence]) -> Profile:
    profile = wire.load(stored, Profile)
    for seen in observations:
        profile.observe(seen)
    return profile


async def _lock(connection: AsyncConnection, keys: list[_Key]) -> dict[_Key, bytes]:
    blank = insert(profiles).values(profile=wire.encode(Profile()), saved_at=func.now())
    rows = [{"listing_id": listing, "capability_id": capability} for listing, capability in keys]
    await connection.execute(blank.on_conflict_do_nothing(), rows)
    locked = select(profiles).where(_KEY.in_(keys)).order_by(*_KEY.clauses).with_for_update()
    found = await connection.execute(locked)
    return {(row.listing_id, row.capability_id): row.profile for row in found}


async def _write(connection: AsyncConnection, changed: dict[_Key, bytes]) -> None:
    await connection.execute(
        update(profiles)
        .where(tuple_(bindparam("listing"), bindparam("capability")) == _KEY)
        .values(profile=bindparam("new"), saved_at=func.clock_timestamp()),
        [{"listing": key[0], "capability": key[1], "new": new} for key, new in changed.items()],
    )
