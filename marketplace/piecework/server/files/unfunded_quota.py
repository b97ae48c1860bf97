"""The storage quota of accounts that have never had money.

Anyone can open such an account, so its files and its rows in the database count together against
a small quota. Rows are measured rather than counted as they are written, so every way to store
something is covered, and whatever is deleted or erased is given back.
"""

import asyncio
from dataclasses import dataclass, field

from sqlalchemy import TextClause, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import OPERATOR
from piecework.server.clock import loop_seconds
from piecework.server.db.database import Database
from piecework.server.files.storage import UNFUNDED, Disk
from piecework_schemas import limits
from piecework_schemas.errors import RateLimited, TooLarge

#: What a row counts beside its large columns, for the other columns and its indexes.
ROW_BYTES = limits.KIB
_FRESH_SECONDS = 1.0
_REMEMBERED_ACCOUNTS = 100_000
#: Set aside for the results of each unfinished task, which are not known yet.
_TASK_BYTES = 256 * limits.KIB

_HAS_HAD_MONEY = """(
    EXISTS (SELECT FROM entries WHERE to_owner = {id})
    OR EXISTS (SELECT FROM entries WHERE from_owner = {id})
    OR EXISTS (SELECT FROM tallies WHERE owner_id = {id} AND amount <> 0)
)"""
_IS_FUNDED = text("SELECT " + _HAS_HAD_MONEY.format(id=":id"))
# `octet_length` reads no value.
_MEASURE = text(f"""
    SELECT coalesce(sum({ROW_BYTES} + coalesce(size, 0)), 0)::bigint,
           (SELECT count(*) FROM tasks WHERE account_id = :id AND finished_at IS NULL)
    FROM (
        SELECT coalesce(octet_length("order"), 0) + octet_length(state)
        FROM tasks WHERE account_id = :id
        UNION ALL SELECT coalesce(octet_length(input), 0) + coalesce(octet_length(output), 0)
        FROM full_attempts JOIN tasks ON tasks.id = task_id WHERE account_id = :id
        UNION ALL SELECT octet_length(proposal) FROM quotes WHERE account_id = :id
        UNION ALL SELECT octet_length(content) FROM notes WHERE customer_id = :id
        UNION ALL SELECT octet_length(state) FROM conversations WHERE customer_id = :id
        UNION ALL SELECT octet_length(body)
        FROM deliveries JOIN webhooks ON webhooks.id = webhook_id WHERE account_id = :id
        UNION ALL SELECT octet_length(manifest)
        FROM versions JOIN listings ON listings.id = listing_id WHERE account_id = :id
        UNION ALL SELECT octet_length(presentation) + coalesce(octet_length(png), 0)
        FROM listings LEFT JOIN icons ON listing_id = listings.id
        WHERE account_id = :id AND presentation IS NOT NULL
        UNION ALL SELECT octet_length(output) FROM example_outputs
        JOIN versions ON versions.id = version_id JOIN listings ON listings.id = listing_id
        WHERE account_id = :id
        UNION ALL SELECT octet_length(definition) FROM fields WHERE proposed_by = :id
        UNION ALL SELECT octet_length(manifest) + octet_length(baseline)
        FROM imports WHERE account_id = :id
        UNION ALL SELECT coalesce(octet_length(document), 0) + octet_length(draft)
        FROM import_reviews WHERE account_id = :id
        UNION ALL SELECT octet_length(body) FROM cases WHERE account_id = :id
        UNION ALL SELECT size + octet_length(request) FROM batches WHERE account_id = :id
        UNION ALL SELECT 0 FROM api_keys WHERE account_id = :id
        UNION ALL SELECT 0 FROM files WHERE account_id = :id
    ) AS stored (size)
""")  # noqa: S608
_FILE_BYTES = text("SELECT coalesce(sum(size), 0)::bigint FROM files WHERE account_id = :id")
_RECORD = text("""
    INSERT INTO unfunded_usage (account_id, bytes) VALUES (:id, :bytes)
    ON CONFLICT (account_id) DO UPDATE SET bytes = excluded.bytes
""")
_OF_OTHER_SIGN_UPS = text(f"""
    SELECT coalesce(sum(bytes), 0)::bigint FROM unfunded_usage JOIN accounts ON id = account_id
    WHERE NOT admitted AND suspension IS NULL AND id <> :id
      AND NOT (SELECT admitted FROM accounts WHERE id = :id)
      AND NOT {_HAS_HAD_MONEY.format(id="accounts.id")}
""")  # noqa: S608
_WAY_OUT = "Delete some files or erase some tasks, or add any amount of credit."


@dataclass
class _Usage:
    """One account's last measurement, and what this process has let it add since."""

    record_bytes: int = 0
    file_bytes: int = 0
    unfinished_tasks: int = 0
    others_bytes: int = 0
    added_bytes: int = 0
    measured_at: float = float("-inf")
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def stored_bytes(self) -> int:
        return self.record_bytes + self.file_bytes

    def is_surely_within(self, size: int) -> bool:
        expected = self.stored_bytes + self.added_bytes + self.unfinished_tasks * _TASK_BYTES + size
        is_fresh = loop_seconds() - self.measured_at < _FRESH_SECONDS
        return is_fresh and expected <= limits.UNFUNDED_BYTES_PER_ACCOUNT and not self.is_crowded

    @property
    def is_crowded(self) -> bool:
        return self.others_bytes >= limits.UNFUNDED_BYTES_IN_ALL


class UnfundedQuota:
    def __init__(self, database: Database, disk: Disk) -> None:
        self._database = database
        self._disk = disk
        #: An account that has had money stays so.
        self._funded = {OPERATOR.account_id}
        self._usage: dict[str, _Usage] = {}

    async def is_funded(self, account_id: str) -> bool:
        if account_id not in self._funded:
            async with self._database.connection() as connection:
                if await connection.scalar(_IS_FUNDED, {"id": account_id}):
                    self._funded.add(account_id)
        return account_id in self._funded

    async def require(self, account_id: str, size: int = 0, *, is_task: bool = False) -> None:
        """Refuses an account without money that has no room for about `size` bytes more.

        The last measurement is trusted for a second, if it leaves no doubt.
        """
        if account_id in self._funded:
            return
        if len(self._usage) > _REMEMBERED_ACCOUNTS:
            self._usage.clear()
        usage, asked_at = self._usage.setdefault(account_id, _Usage()), loop_seconds()
        # One query at a time for each account, and requests that waited for it share its answer.
        async with usage.lock:
            is_known = usage.is_surely_within(size) and self._disk.has_room(UNFUNDED, size)
            if not is_known and usage.measured_at <= asked_at:
                if await self.is_funded(account_id):
                    return
                await self._measure(account_id, usage, size)
            if account_id in self._funded:
                return
            _require_within(usage, size, is_task=is_task)
            await self._disk.require_room(UNFUNDED, size)
            usage.added_bytes += size + (_TASK_BYTES if is_task else 0)

    def bytes_for_files(self, account_id: str) -> int:
        """What an unfunded account's rows leave of its quota, as `require` last measured them."""
        usage = self._usage.get(account_id) or _Usage()
        return limits.UNFUNDED_BYTES_PER_ACCOUNT - usage.record_bytes

    async def record(self, account_id: str) -> None:
        """Measures again after a large write, which other accounts' checks must then see."""
        await self._measure(account_id, self._usage.setdefault(account_id, _Usage()), 0)

    async def _measure(self, account_id: str, usage: _Usage, size: int) -> None:
        began_at, own = loop_seconds(), {"id": account_id}
        async with self._database.connection() as connection:
            measured = (await connection.execute(_MEASURE, own)).one()
            usage.record_bytes, usage.unfinished_tasks = measured
            usage.file_bytes = await _number(connection, _FILE_BYTES, own)
            usage.others_bytes = await _number(connection, _OF_OTHER_SIGN_UPS, own)
            expected = usage.stored_bytes + size
            is_refused = usage.is_crowded or expected > limits.UNFUNDED_BYTES_PER_ACCOUNT
            total = usage.stored_bytes if is_refused else expected
            await connection.execute(_RECORD, {"id": account_id, "bytes": total})
        usage.added_bytes, usage.measured_at = 0, began_at


async def _number(connection: AsyncConnection, query: TextClause, values: dict[str, str]) -> int:
    return int((await connection.execute(query, values)).scalar_one())


def too_large(left_bytes: int) -> TooLarge:
    return TooLarge(
        f"An account that has never had money may store {limits.UNFUNDED_BYTES_PER_ACCOUNT:,} "
        f"bytes of files, tasks and listings, and this one has {max(0, left_bytes):,} left. "
        f"{_WAY_OUT}"
    )


def _require_within(usage: _Usage, size: int, *, is_task: bool) -> None:
    left_bytes = limits.UNFUNDED_BYTES_PER_ACCOUNT - usage.stored_bytes
    if size > left_bytes or left_bytes <= 0:
        raise too_large(left_bytes)
    if usage.is_crowded:
        raise TooLarge(
            "This marketplace has no more room for accounts that have never had money. "
            "Add any amount of credit, or ask its operator to admit this account."
        )
    pending_bytes = usage.added_bytes + (usage.unfinished_tasks * _TASK_BYTES if is_task else 0)
    if (size or is_task) and size + pending_bytes > left_bytes:
        raise RateLimited(
            "This account has never had money, and its unfinished work may fill its storage. "
            "Let that finish, or add any amount of credit."
        )
