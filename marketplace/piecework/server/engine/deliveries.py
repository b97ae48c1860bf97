"""The two statements that every gateway order without an idempotency key needs, in batches.

Made one by one, they would cost more CPU than the rest of the paid call.
"""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import text

from piecework.server.db.database import Database
from piecework.server.db.group_read import GroupRead
from piecework.server.db.tables.tasks import IS_FINGERPRINT
from piecework.server.jobs import BackgroundJobs
from piecework_schemas import wire

#: How many of the latest identical orders are looked at.
EARLIER_TASKS = 50

# Each id is a `KeyRange` as JSON.
_CLAIMABLE = text(f"""
    SELECT id FROM unnest(CAST(:ids AS text[])) AS id,
    json_to_record(id::json) AS asked (
        account_id text, first_key text, last_key text,
        made_before timestamptz, finished_after timestamptz
    )
    WHERE EXISTS (
        SELECT FROM (
            SELECT delivered, abandoned_at, adoptions, created_at, finished_at FROM tasks
            WHERE account_id = asked.account_id AND {IS_FINGERPRINT}
              AND idempotency_key BETWEEN asked.first_key AND asked.last_key
            ORDER BY idempotency_key DESC LIMIT {EARLIER_TASKS}
        ) AS earlier
        WHERE NOT delivered
          AND (abandoned_at IS NOT NULL OR adoptions > 0 OR created_at <= asked.made_before)
          OR finished_at > asked.finished_after
    )
""")  # noqa: S608
_DELIVER = text("""
    UPDATE tasks SET delivered = true WHERE id = ANY(CAST(:ids AS text[])) AND NOT delivered
    RETURNING id
""")


class KeyRange(NamedTuple):
    account_id: str
    first_key: str
    last_key: str
    #: A later task that nobody has given up is taken to have a request that waits for it.
    made_before: datetime
    #: If set, a task that finished after it counts even though it was delivered.
    finished_after: datetime | None = None


class Deliveries:
    def __init__(self, database: Database, background: BackgroundJobs) -> None:
        self._claimable = GroupRead(database, _CLAIMABLE)
        self._delivered = GroupRead(database, _DELIVER)
        self._marking: set[str] = set()
        background.spawn(self._claimable.run())
        background.spawn(self._delivered.run())

    async def has_claimable(self, keys: KeyRange) -> bool:
        return await self._claimable.row_of(wire.encode(keys._asdict()).decode()) is not None

    async def mark(self, task_id: str) -> bool:
        """False if another request has had the task.

        It must have finished, or the batch could deadlock with a commit of its progress.
        """
        if task_id in self._marking:
            return False
        self._marking.add(task_id)
        try:
            return await self._delivered.row_of(task_id) is not None
        finally:
            self._marking.remove(task_id)
