"""Batch operations: create, read, resume, cancel and erase."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import case, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.admission.controller import HeavyJobs
from piecework.server.admission.tickets import release_slot
from piecework.server.batches import reuse, scratch, state
from piecework.server.batches.estimator import Estimated, Estimator
from piecework.server.batches.reader import COPIED_COLUMNS
from piecework.server.batches.runs import BatchRunner
from piecework.server.batches.state import Plan, Progress, Stored
from piecework.server.cache import ReplicatedCache
from piecework.server.clock import Clock, loop_seconds
from piecework.server.db import recovery_log
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.batches import batch_rows, batches
from piecework.server.engine.orders import digest_of
from piecework.server.files.access import FileAccess
from piecework.server.files.storage import UPLOADS
from piecework.server.retention import Retention
from piecework_schemas import limits, wire
from piecework_schemas.batches import ACTIVE, Batch, BatchRequest, BatchResumption
from piecework_schemas.errors import (
    Conflict,
    IdempotencyConflict,
    InvalidRequest,
    RateLimited,
    TooLarge,
)
from piecework_schemas.files import File
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page
from piecework_schemas.requests import TaskRequest

_WAIT_POLL_SECONDS = 0.1
_CANCEL_SECONDS = 5
_ERASED_AT_ONCE = 200
#: What a stored row takes beyond its part of COPY's input, with its index.
_ROW_BYTES = 150


class Content(NamedTuple):
    """A file of rows that is in memory."""

    name: str
    data: bytes


@dataclass(frozen=True, kw_only=True)
class Batches:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    file_access: FileAccess
    heavy_jobs: HeavyJobs
    estimator: Estimator
    runner: BatchRunner
    retention: Retention

    async def create(
        self,
        caller: Caller,
        asked: BatchRequest,
        idempotency_key: str | None = None,
        content: Content | None = None,
    ) -> Batch:
        """Reads and estimates the rows, and starts them if there is a cap.

        A replay has the same content and options, in whichever upload and with whatever cap. It
        gets the earlier batch as that stands. `content` takes the place of the request's rows.
        """
        caller.require("buy")
        idempotency_key = idempotency_key and caller.own_name(idempotency_key)
        source = content or await self._source(caller, asked)
        digest = await asyncio.to_thread(_digest, asked, source)
        if earlier := await self._replayed(caller, idempotency_key, digest):
            return earlier
        await self.cache.refresh()
        request = await self.estimator.request_for_rows(caller, asked)
        id, name = new_id("batch", self.clock.now()), source.name[: limits.FILE_NAME_CHARS]
        async with self.heavy_jobs.turn(caller.account_id), scratch.folder() as folder:
            await self._save(source, folder / "source")
            found = await self.estimator.estimate(
                caller, asked, request, folder, batch_id=id, name=name
            )
            row = {"id": id, "idempotency_key": idempotency_key, "request_digest": digest}
            await self._store(caller, asked, request, found, row, folder / "rows")
        self.runner.wake()
        return await self._replayed(caller, idempotency_key, digest) or await self.get(caller, id)

    async def get(self, caller: Caller, id: str, wait_seconds: float = 0) -> Batch:
        """The batch once no row is running, or as it is after `wait_seconds`."""
        caller.require("read", "buy")
        give_up_at, pause_seconds = loop_seconds() + wait_seconds, _WAIT_POLL_SECONDS
        while True:
            async with self.database.connection() as connection:
                row = await state.find(connection, caller, id)
            seconds_left = give_up_at - loop_seconds()
            if row.status not in ACTIVE or seconds_left <= 0 or self.runner.is_draining():
                return state.view(row)
            release_slot()
            await asyncio.sleep(min(seconds_left, pause_seconds := min(1, pause_seconds * 1.2)))

    async def page(self, caller: Caller, window: PageRequest) -> Page[Batch]:
        caller.require("read")
        async with self.database.connection() as connection:
            own = state.visible_to(caller)
            return await newest_first(connection, own, batches.c.id, window, state.view)

    async def resume(self, caller: Caller, id: str, asked: BatchResumption) -> Batch:
        """From now on the rows run as this caller, so no key can spend past its own budget."""
        caller.require("buy")
        async with self.database.transaction() as connection:
            row = await state.find(connection, caller, id, lock=True)
            if asked.max_price is None and row.max_price is None:
                raise InvalidRequest("This batch has no cap yet. Give max_price, for all its rows.")
            progress = replace(wire.load(row.progress, Progress), reason=None)
            if asked.retry_failed and progress.failed:
                progress.failed -= await _reopen_failed_rows(connection, id)
            if row.source and row.status not in ACTIVE:
                await reuse.carry_over(connection, caller, row, progress)
            changes: dict[str, Any] = {
                "progress": wire.encode(progress),
                "max_price": row.max_price if asked.max_price is None else asked.max_price,
                "concurrency": asked.concurrency or row.concurrency,
            }
            has_rows_left = progress.completed + progress.failed < wire.load(row.plan, Plan).rows
            if has_rows_left or row.status not in ("completed", *ACTIVE):
                changes |= await _start(connection, caller, row)
            resumed = await self._change(connection, id, changes)
        self.runner.wake()
        return resumed

    async def cancel(self, caller: Caller, id: str) -> Batch:
        """No more rows start. Those that are running finish, so that none is paid for in part."""
        caller.require("buy")
        async with self.database.transaction() as connection:
            row = await state.find(connection, caller, id, lock=True)
            if row.status != "completed":
                progress = replace(wire.load(row.progress, Progress), reason=None)
                status = "cancelling" if row.status in ACTIVE else "cancelled"
                await self._change(
                    connection, id, {"status": status, "progress": wire.encode(progress)}
                )
        return await self.get(caller, id, _CANCEL_SECONDS)

    async def erase(self, caller: Caller, id: str) -> None:
        """Erases its rows' tasks, as far as they are not evidence, and then deletes the batch."""
        caller.require("buy", "manage")
        async with self.database.connection() as connection:
            _require_at_rest(before := await state.find(connection, caller, id))
        release_slot()
        async for task_ids in self._task_ids(id):
            await self.retention.erase_many(caller, task_ids)
        async with self.database.transaction() as connection:
            _require_at_rest(row := await state.find(connection, caller, id, lock=True))
            if row.progress != before.progress:
                raise Conflict("The batch was resumed during the erasure. Erase it again.")
            await recovery_log.delete_for_good(connection, delete(batches).filter_by(id=id))

    async def _task_ids(self, id: str) -> AsyncIterator[list[str]]:
        run = select(*batch_rows.c["number", "task_id", "earlier_task_ids"]).filter_by(batch_id=id)
        run = run.where(batch_rows.c.tries > 0).order_by(batch_rows.c.number).limit(_ERASED_AT_ONCE)
        last = 0
        while True:
            async with self.database.connection() as connection:
                rows = (await connection.execute(run.where(batch_rows.c.number > last))).all()
            if not rows:
                return
            yield [each for row in rows for each in (row.task_id, *(row.earlier_task_ids or ()))]
            last = rows[-1].number

    async def _replayed(self, caller: Caller, key: str | None, digest: str) -> Batch | None:
        if not key:
            return None
        own = state.BATCHES.filter_by(account_id=caller.account_id, idempotency_key=key)
        async with self.database.connection() as connection:
            if not (row := (await connection.execute(own)).first()):
                return None
        if row.request_digest != digest:
            raise IdempotencyConflict(
                "This Idempotency-Key was used for a different batch. Use a new key."
            )
        return await self.get(caller, row.id)

    async def _source(self, caller: Caller, asked: BatchRequest) -> File | Content:
        if asked.file:
            return await self.file_access.file_store.find(caller, asked.file)
        return Content("rows", wire.encode(asked.rows) if asked.rows else b"")

    async def _save(self, source: File | Content, path: Path) -> None:
        if isinstance(source, Content):
            await asyncio.to_thread(path.write_bytes, source.data)
            return
        with await asyncio.to_thread(path.open, "wb") as copy:
            async for piece in await self.file_access.file_store.read(source):
                await asyncio.to_thread(copy.write, piece)

    async def _store(
        self,
        caller: Caller,
        asked: BatchRequest,
        request: TaskRequest,
        found: Estimated,
        row: dict[str, Any],
        rows_file: Path,
    ) -> None:
        """Stores nothing if another request has just taken the idempotency key."""
        size = (await asyncio.to_thread(rows_file.stat)).st_size + found.plan.rows * _ROW_BYTES
        await self.file_access.unfunded.require(caller.account_id, size)
        await self.file_access.disk.require_room(UPLOADS, size)
        row |= {
            "account_id": caller.account_id,
            "key_id": caller.key_id,
            "source": asked.source,
            "status": "estimated",
            "plan": wire.encode(found.plan),
            "request": wire.encode(request),
            "progress": wire.encode(progress := Progress(failed=found.bad_rows)),
            "max_price": asked.max_price,
            "concurrency": asked.concurrency,
            "size": size,
            "created_at": (now := self.clock.now()),
            "updated_at": now,
        }
        async with self.database.transaction() as connection:
            await _require_room(connection, caller, size)
            if asked.max_price is not None:
                row |= await _start(connection, caller, None)
            added = insert(batches).values(row).on_conflict_do_nothing()
            if (await connection.execute(added)).rowcount:
                await _copy_rows(connection, row["id"], rows_file, found)
                if asked.source:
                    stored = await state.find(connection, caller, row["id"])
                    await reuse.carry_over(connection, caller, stored, progress)
                    await self._change(connection, stored.id, {"progress": wire.encode(progress)})

    async def _change(self, connection: AsyncConnection, id: str, values: dict[str, Any]) -> Batch:
        changed = update(batches).filter_by(id=id).values(**values, updated_at=self.clock.now())
        rows = await connection.execute(changed.returning(*state.BATCHES.selected_columns))
        return state.view(rows.one())


def _digest(asked: BatchRequest, source: File | Content) -> str:
    content = source.sha256 if isinstance(source, File) else sha256(source.data).hexdigest()
    options = replace(asked, max_price=None, concurrency=None, source=None)
    return digest_of(replace(options, file=content, rows=None))


async def _require_room(connection: AsyncConnection, caller: Caller, size: int) -> None:
    stored = select(func.count(), func.coalesce(func.sum(batches.c.size), 0))
    own = stored.where(batches.c.account_id == caller.account_id)
    count, stored_bytes = (await connection.execute(own)).one()
    if count >= limits.BATCHES_PER_ACCOUNT or stored_bytes + size > limits.BATCH_BYTES_PER_ACCOUNT:
        raise TooLarge(
            f"An account may keep {limits.BATCHES_PER_ACCOUNT:,} batches, with "
            f"{limits.BATCH_BYTES_PER_ACCOUNT:,} bytes of rows. Erase some first."
        )


async def _start(connection: AsyncConnection, caller: Caller, row: Stored | None) -> dict[str, Any]:
    """The values that set a batch running as this caller. An active one keeps its owner."""
    values = {"status": "running", "key_id": caller.key_id, "source_key_id": caller.source_key_id}
    if row and row.status in ACTIVE:
        return values
    active = select(func.count()).where(
        batches.c.account_id == caller.account_id, batches.c.due_at.is_not(None)
    )
    if (await connection.execute(active)).scalar_one() >= limits.RUNNING_BATCHES_PER_ACCOUNT:
        raise RateLimited(
            f"An account may run {limits.RUNNING_BATCHES_PER_ACCOUNT} batches at once. "
            "Wait for one, or cancel one.",
            60,
        )
    return values | {"due_at": func.now()}


async def _copy_rows(connection: AsyncConnection, id: str, file: Path, found: Estimated) -> None:
    driver: Any = (await connection.get_raw_connection()).driver_connection
    await driver.copy_to_table(
        batch_rows.name, source=file, columns=COPIED_COLUMNS, format="binary"
    )
    if found.refusals:
        errors = {shape: wire.encode(problem) for shape, problem in found.refusals.items()}
        refused = update(batch_rows).filter_by(batch_id=id).where(batch_rows.c.shape.in_(errors))
        error = case(errors, value=batch_rows.c.shape)
        await connection.execute(refused.values(status="invalid", error=error))


async def _reopen_failed_rows(connection: AsyncConnection, id: str) -> int:
    """A row that was charged anything stays as it is, since it would be paid twice."""
    unpaid = update(batch_rows).filter_by(batch_id=id, status="failed", charge=0)
    reopened = unpaid.where(batch_rows.c.cells.is_not(None)).values(status="pending")
    return (await connection.execute(reopened)).rowcount


def _require_at_rest(row: Stored) -> None:
    if row.status in ACTIVE:
        raise Conflict("This batch is still running. Wait for it, or cancel it.")
