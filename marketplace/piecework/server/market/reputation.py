"""Keeps the router's profiles in the database, where every process adds to them."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta

from sqlalchemy import bindparam, func, select, tuple_, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.background import Background
from piecework.server.store.database import Database
from piecework.server.store.tables.market import profiles
from piecework_routing.observations import Observation, Rating
from piecework_routing.profiles import Profile, Profiles
from piecework_schemas import wire

_SHARE_SECONDS = 1
#: A row is stamped before it is committed, so each read goes a little way back.
_OVERLAP = timedelta(seconds=2)
_UNSAVED_PER_PROFILE = 10_000
_PROFILES_PER_SAVE = 2_000

_Key = tuple[str, str]


class Reputation:
    def __init__(self, database: Database) -> None:
        self.profiles = Profiles()
        self._database = database
        self._unsaved: defaultdict[_Key, list[Observation | Rating]] = defaultdict(list)
        self._read_until = datetime.fromtimestamp(0, UTC)

    async def start(self, background: Background) -> None:
        await self.share()
        background.every(_SHARE_SECONDS, self.share)

    def observe(self, seen: Observation | Rating) -> None:
        """Counts here at once, and in other processes within a couple of seconds."""
        self.profiles.observe(seen)
        unsaved = self._unsaved[seen.listing_id, seen.capability_id]
        if len(unsaved) < _UNSAVED_PER_PROFILE:
            unsaved.append(seen)

    async def share(self) -> None:
        """A failed save drops its observations: they only refine estimates."""
        if keys := sorted(self._unsaved)[:_PROFILES_PER_SAVE]:
            async with self._database.transaction() as connection:
                await _save(connection, {key: self._unsaved.pop(key) for key in keys})
        async with self._database.connection() as connection:
            await self._read(connection)

    async def _read(self, connection: AsyncConnection) -> None:
        now = (await connection.execute(select(func.now()))).scalar_one()
        recent = select(profiles).where(profiles.c.saved_at > self._read_until - _OVERLAP)
        for row in await connection.execute(recent):
            profile = wire.load(row.profile, Profile)
            for seen in self._unsaved.get((row.listing_id, row.capability_id), ()):
                profile.observe(seen)
            self.profiles.replace(row.listing_id, row.capability_id, profile)
        self._read_until = now


async def _save(connection: AsyncConnection, due: dict[_Key, list[Observation | Rating]]) -> None:
    blank = insert(profiles).values(profile=wire.encode(Profile()), saved_at=func.now())
    keys = [{"listing_id": listing, "capability_id": capability} for listing, capability in due]
    await connection.execute(blank.on_conflict_do_nothing(), keys)
    key = tuple_(profiles.c.listing_id, profiles.c.capability_id)
    locked = select(profiles).where(key.in_(list(due))).order_by(*key.clauses).with_for_update()
    changed = []
    for listing, capability, stored, _ in await connection.execute(locked):
        profile = wire.load(stored, Profile)
        for seen in due[listing, capability]:
            profile.observe(seen)
        changed.append({"listing": listing, "capability": capability, "new": wire.encode(profile)})
    await connection.execute(
        update(profiles)
        .where(key == tuple_(bindparam("listing"), bindparam("capability")))
        .values(profile=bindparam("new"), saved_at=func.clock_timestamp()),
        changed,
    )
