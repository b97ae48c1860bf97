"""Group commit: many callers' writes in one statement, and so in one flush to disk.

There is no timer. Whatever arrives while a batch is in flight becomes the next batch.
"""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Generic, TypeVar

from piecework.server.clock import loop_seconds
from piecework.server.counters import BatchCounts
from piecework.server.db.database import Database, is_disk_full, is_outage, unavailable
from piecework_schemas.errors import TryLater

if TYPE_CHECKING:
    from piecework.server.db.database import Driver

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_QUEUED_ITEMS = 100_000
_BATCH_ITEMS = 256
_BATCH_BYTES = 32 * 1024 * 1024
_LOCK_SECONDS = 0.05
_STATEMENT_SECONDS = 30
_RETRY_SECONDS = (0.05, 0.2, 0.5, 1, 2)
_OUTAGE_RETRY_SECONDS = 0.5


class CommitLock:
    """Shared by group commits that lock the same rows, and would otherwise queue in PostgreSQL.

    Waiting here lets the next batch grow. The wait is short, so a stuck batch blocks no other.
    """

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._users = 0

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        is_ours = False
        self._users += 1
        try:
            is_ours = await (self._wait() if self._users > 1 else self._lock.acquire())
            yield
        finally:
            self._users -= 1
            if is_ours:
                self._lock.release()

    async def _wait(self) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOCK_SECONDS):
                return await self._lock.acquire()
        return False


class GroupCommit(Generic[Item, Answer]):
    """`write` returns one result per item. It must be idempotent, because it is retried.

    With `outlasts_outages`, a batch waits for as long as the database is away or its disk is full.
    """

    def __init__(
        self,
        database: Database,
        write: Callable[["Driver", list[Item]], Awaitable[Sequence[Answer]]],
        lock: CommitLock,
        counts: BatchCounts,
        *,
        outlasts_outages: bool = False,
    ) -> None:
        self._outlasts_outages = outlasts_outages
        self._database = database
        self._write = write
        self._lock = lock
        self._counts = counts
        self._connection: Driver | None = None
        self._queue: deque[tuple[Item, int, asyncio.Future[Answer], float]] = deque()
        self._arrived = asyncio.Event()

    def submit(self, item: Item, size_bytes: int) -> asyncio.Future[Answer]:
        """The item's answer, once it is committed. After `TryLater` it may or may not be."""
        if len(self._queue) >= _QUEUED_ITEMS:
            raise TryLater("The database is too far behind. Try again shortly.")
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._queue.append((item, size_bytes, answer, loop_seconds()))
        self._arrived.set()
        return answer

    async def run(self) -> None:
        try:
            while True:
                await self._arrived.wait()
                self._arrived.clear()
                while self._queue:
                    async with self._lock.take():
                        await self._commit_next()
        finally:
            self._disconnect()

    async def _commit_next(self) -> None:
        queued_at, began_at = self._queue[0][-1], loop_seconds()
        await self._commit(batch := self._next_batch())
        self._counts.add(len(batch), began_at - queued_at, loop_seconds() - began_at)

    def _next_batch(self) -> list[tuple[Item, asyncio.Future[Answer]]]:
        batch: list[tuple[Item, asyncio.Future[Answer]]] = []
        total_bytes = 0
        while self._queue and len(batch) < _BATCH_ITEMS and total_bytes < _BATCH_BYTES:
            item, size_bytes, answer, _ = self._queue.popleft()
            batch.append((item, answer))
            total_bytes += size_bytes
        return batch

    async def _commit(self, batch: list[tuple[Item, asyncio.Future[Answer]]]) -> None:
        try:
            results = await self._write_with_retries([item for item, _ in batch])
        except Exception as error:
            await self._isolate(batch, error)
        else:
            for (_, answer), result in zip(batch, results, strict=True):
                if not answer.done():
                    answer.set_result(result)

    async def _isolate(
        self, batch: list[tuple[Item, asyncio.Future[Answer]]], error: Exception
    ) -> None:
        """Bisects a failed batch, so that only the item that caused the error gets it."""
        if len(batch) > 1 and not isinstance(error, TryLater):
            await self._commit(batch[: len(batch) // 2])
            await self._commit(batch[len(batch) // 2 :])
            return
        for _, answer in batch:
            if not answer.done():
                answer.set_exception(error)

    async def _write_with_retries(self, items: list[Item]) -> Sequence[Answer]:
        pauses_seconds = iter(_RETRY_SECONDS)
        while True:
            try:
                return await self._write_once(items)
            except Exception as error:
                if not is_outage(error):
                    raise
                log.warning("PostgreSQL did not take a batch: %r", error)
                if (pause_seconds := self._pause_after(error, pauses_seconds)) is None:
                    raise unavailable(error) from error
            await asyncio.sleep(pause_seconds)

    def _pause_after(self, outage: Exception, pauses_seconds: Iterator[float]) -> float | None:
        """None if the batch is to be given up."""
        if self._outlasts_outages and (self._database.primary.outage or is_disk_full(outage)):
            return _OUTAGE_RETRY_SECONDS
        return None if is_disk_full(outage) else next(pauses_seconds, None)

    async def _write_once(self, items: list[Item]) -> Sequence[Answer]:
        self._connection = self._connection or await self._database.connect()
        try:
            async with asyncio.timeout(_STATEMENT_SECONDS):
                return await self._write(self._connection, items)
        except Exception as error:
            # A cancellation closes the connection, and the rollback's error then hides it.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from error
            if is_outage(error) and not is_disk_full(error):
                self._disconnect()
            raise

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.terminate()
        self._connection = None
