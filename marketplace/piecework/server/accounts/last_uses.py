"""When each key was last used. A request only notes it in memory, and a periodic job saves it."""

from datetime import datetime

from sqlalchemy import text

from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.jobs import BackgroundJobs

_SAVE_SECONDS = 30
# Skipping locked rows rules out a deadlock with another process that saves or revokes many keys.
_SAVE = text("""
    UPDATE api_keys SET last_used_at = greatest(last_used_at, used.at)
    FROM unnest(CAST(:ids AS text[]), CAST(:moments AS timestamptz[])) AS used (id, at)
    WHERE api_keys.id = used.id AND used.id IN (
        SELECT id FROM api_keys WHERE id = ANY(:ids) FOR NO KEY UPDATE SKIP LOCKED
    )
""")


class LastUses:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._unsaved: dict[str, datetime] = {}

    def start(self, background: BackgroundJobs) -> None:
        background.every(_SAVE_SECONDS, self.save, name="LastUses.save")

    def note(self, key_id: str) -> None:
        self._unsaved[key_id] = self._clock.now()

    async def save(self) -> None:
        if not self._unsaved:
            return
        async with self._database.connection() as connection:
            uses, self._unsaved = self._unsaved, {}
            await connection.execute(_SAVE, {"ids": list(uses), "moments": list(uses.values())})
