"""The two statements that every gateway order without an idempotency key needs, in batches.

Made one by one, they would cost more CPU than the rest of the paid call.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

from piecework.server.counters import BatchCounts
from piecework.server.db.database import Database
from piecework.server.db.group_commit import CommitLock, GroupCommit
from piecework.server.db.tables.tasks import IS_FINGERPRINT
from piecework.server.jobs import BackgroundJobs

if TYPE_CHECKING:
    from piecework.server.db.database import Driver

#: How many of the latest identical orders are looked at.
EARLIER_TASKS = 50

_HAS_CLAIMABLE = f"""
    SELECT EXISTS (
        SELECT FROM (
            SELECT delivered, abandoned_at, adoptions, created_at, finished_at FROM tasks
            WHERE account_id = asked.account_id AND {IS_FINGERPRINT}
              AND idempotency_key BETWEEN asked.first_key AND asked.last_key
            ORDER BY idempotency_key DESC LIMIT $6
        ) AS earlier
        WHERE NOT delivered
          AND (abandoned_at IS NOT NULL OR adoptions > 0 OR created_at <= asked.made_before)
          OR finished_at > asked.finished_after
    )
    FROM unnest($1::text[], $2::text[], $3::text[], $4::timestamptz[], $5::timestamptz[])
        WITH ORDINALITY AS asked (account_id, first_key, last_key, made_before, finished_after)
    ORDER BY ordinality
"""  # noqa: S608
_DELIVER = "UPDATE tasks SET delivered = true WHERE id = ANY($1) AND NOT delivered RETURNING id"


class KeyRange(NamedTuple):
    account_id: str
    first_key: str
    last_key: str
    #: A later task that nobody has given up is taken to have a request that waits for it.
    made_before: datetime
    #: If set, a task that finished after it counts even though it was delivered.
    finished_after: datetime | None = None


@dataclass(slots=True)
class _Delivery:
    task_id: str
    tries: int = 0


class Deliveries:
    def __init__(self, database: Database, background: BackgroundJobs) -> None:
        self._lookups = GroupCommit(database, _look_up, CommitLock(), BatchCounts())
        self._marks = GroupCommit(database, _mark, CommitLock(), BatchCounts())
        background.spawn(self._lookups.run())
        background.spawn(self._marks.run())

    async def has_claimable(self, keys: KeyRange) -> bool:
        return await self._lookups.submit(keys, 0)

    async def mark(self, task_id: str) -> bool:
        """False if another request has had the task.

        It must have finished, or the batch could deadlock with a commit of its progress.
        """
        return await self._marks.submit(_Delivery(task_id), 0)


async def _look_up(connection: "Driver", batch: list[KeyRange]) -> list[bool]:
    rows = await connection.fetch(_HAS_CLAIMABLE, *zip(*batch, strict=True), EARLIER_TASKS)
    return [row[0] for row in rows]


async def _mark(connection: "Driver", batch: list[_Delivery]) -> list[bool]:
    """After a lost answer, a mark that is already there may be this request's own."""
    for delivery in batch:
        delivery.tries += 1
    rows = await connection.fetch(_DELIVER, [delivery.task_id for delivery in batch])
    marked = {row[0]: True for row in rows}
    return [marked.pop(delivery.task_id, delivery.tries > 1) for delivery in batch]
