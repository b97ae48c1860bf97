"""File operations: upload, list, download, delete and expiry.

The table and the storage are kept consistent by their order: a row is written before its content,
and deleted after it.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Row, and_, case, delete, exists, or_, select, true, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.clock import Clock
from piecework.server.db import recovery_log
from piecework.server.db.database import Database, among
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.files import files
from piecework.server.db.tables.tasks import tasks
from piecework.server.files import uploads
from piecework.server.files.storage import RESULTS, UNFUNDED, UPLOADS, WRONG_STORE, Disk, Storage
from piecework.server.files.unfunded_quota import UnfundedQuota
from piecework.server.files.uploads import Upload, UploadMeter
from piecework.server.tasks.grants import Grant
from piecework_schemas import limits
from piecework_schemas.errors import (
    Conflict,
    Forbidden,
    InvalidRequest,
    NotFound,
    PieceworkError,
    TooLarge,
    TryLater,
    quoted,
)
from piecework_schemas.files import File
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page

log = logging.getLogger(__name__)

#: How long an agent's upload is kept if it is not paid for.
UNPAID_LIFETIME = timedelta(seconds=limits.TASK_SECONDS)
_SHOWN_LIFETIME = timedelta(days=30)

_IS_VISIBLE = files.c.status.in_(("made", "offered", "kept"))
_CLEARED_AT_ONCE = 10_000
_SAMPLED_FILES = 20


class FileStore:
    #: Set by `start`.
    _storage: Storage

    def __init__(self, database: Database, clock: Clock, disk: Disk, quota: UnfundedQuota) -> None:
        self._database = database
        self._clock = clock
        self._disk = disk
        self._quota = quota

    async def start(self, storage: Storage) -> None:
        self._storage = storage
        await self.check_storage()
        await self._verify_store()

    async def store(self, uploader: Caller | Grant, upload: Upload) -> File:
        file_id, origin = new_id("file", self._clock.now()), _origin(uploader)
        async with self._recording_faults(uploader, TryLater, TooLarge):
            reserves = await self._require_room(uploader, upload.size or 0)
        is_limited = reserves == UNFUNDED and not await self._quota.is_funded(origin["account_id"])
        unfunded_bytes = self._quota.bytes_for_files(origin["account_id"]) if is_limited else None
        meter = await self._reserve(file_id, uploader, upload, unfunded_bytes)
        async with self._recording_faults(uploader, TryLater):
            try:
                await self._write(file_id, meter, self._disk.guard(upload.pieces, reserves))
            except Exception:
                with suppress(TryLater):
                    await self._remove(file_id)
                raise
        file = await self._complete(file_id, uploader, meter)
        if is_limited:
            await self._quota.record(origin["account_id"])
        return file

    async def find(self, reader: Caller | Grant, file_id: str) -> File:
        if isinstance(reader, Caller):
            reader.require("read", "buy")
        visible = _held_by(reader) if isinstance(reader, Caller) else _granted_by(reader, file_id)
        async with self._database.connection() as connection:
            found = await connection.execute(select(files).where(files.c.id == file_id, visible))
        if not (row := found.first()):
            raise _no_such_file(reader, file_id)
        return _view(row)

    async def find_shown(self, seller_id: str, file_id: str) -> File:
        """A file that the seller's agent made. The caller knows that an example names it."""
        async with self._database.connection() as connection:
            found = await connection.execute(select(files).where(_made_by(seller_id, [file_id])))
        if not (row := found.first()):
            raise NotFound(f"The file {quoted(file_id)} has been deleted.")
        return _view(row)

    async def find_identical(self, account_id: str, upload: Upload, sha256: str) -> str | None:
        """The id of the account's oldest file with the same name, media type and content."""
        same = select(files.c.id).filter_by(
            account_id=account_id,
            status="kept",
            name=upload.name,
            media_type=upload.media_type,
            sha256=sha256,
        )
        async with self._database.connection() as connection:
            file_id: str | None = await connection.scalar(same.order_by(files.c.id).limit(1))
        return file_id

    async def page(self, caller: Caller, window: PageRequest) -> Page[File]:
        caller.require("read")
        own = select(files).filter_by(account_id=caller.account_id).where(_IS_VISIBLE)
        async with self._database.connection() as connection:
            return await newest_first(connection, own, files.c.id, window, _view)

    async def read(self, file: File, grant: Grant | None = None) -> AsyncIterator[bytes]:
        """Reads the first piece at once, while a failure can still become an error response."""
        pieces = self._storage.read(file.id)
        async with self._recording_faults(grant, TryLater):
            with _storage_faults():
                return _joined(await anext(pieces, b""), pieces)

    async def read_for_preview(self, file: File) -> bytes:
        if file.size > (most := limits.PDF_PREVIEW_BYTES):
            raise TooLarge(f"A file of more than {most:,} bytes has no preview.")
        return b"".join([piece async for piece in await self.read(file)])

    async def failure_of(self, attempt_id: str) -> str | None:
        """Why the marketplace could not store or read one of the attempt's files, if so."""
        async with self._database.connection() as connection:
            found = await connection.execute(select(files.c.name).filter_by(id=attempt_id))
            return found.scalar_one_or_none()

    async def check_storage(self) -> None:
        await self._disk.check(self._storage)
        if self._disk.is_wrong_store and await self._is_right_store():
            self._disk.is_wrong_store = False
            log.info("The file store is in use again")

    async def _verify_store(self) -> None:
        """Uploads to the wrong store would be lost, and deletions there would erase nothing."""
        if not await self._is_right_store():
            self._disk.is_wrong_store = True
            log.warning(
                "%s It will store and delete none. Correct --home or PIECEWORK_FILES_URL. "
                "If the files are lost for good, create an empty file at %s.",
                WRONG_STORE,
                self._disk.loss_marker,
            )

    async def _is_right_store(self) -> bool:
        """Whether it has any of the newest files, or the operator has accepted their loss."""
        kept = select(files.c.id).filter_by(status="kept").order_by(files.c.id.desc())
        async with self._database.connection() as connection:
            newest = (await connection.scalars(kept.limit(_SAMPLED_FILES))).all()
        for file_id in newest:
            with suppress(OSError):
                async with aclosing(self._storage.read(file_id)) as pieces:
                    await anext(pieces, b"")
                    return True
        return not newest or await asyncio.to_thread(self._disk.loss_marker.exists)

    async def delete(self, caller: Caller, file_id: str) -> None:
        caller.require("buy")
        held = and_(files.c.id == file_id, _held_by(caller.for_changes()))
        async with self._database.transaction() as connection:
            status = await connection.scalar(select(files.c.status).where(held).with_for_update())
            if not status:
                raise _no_such_file(caller, file_id)
            if status == "offered":
                raise Conflict(
                    "A result names this file. If that is not paid for, it goes within a day."
                )
            await discard(connection, held, self._clock.now())
            await recovery_log.note(connection, "file_deleted", [file_id])
        await self.clear(files.c.id == file_id)

    async def clear(self, *which: ColumnElement[bool]) -> None:
        """Removes expired files. Any that the storage fails to remove are retried next time."""
        if self._disk.is_wrong_store:
            return
        due = (
            select(files.c.id)
            .where(files.c.expires_at <= self._clock.now(), _is_unused(), *which)
            .limit(_CLEARED_AT_ONCE)
            .with_for_update(skip_locked=True)
        )
        voided = update(files).where(files.c.id.in_(due)).values(status="void")
        async with self._database.connection() as connection:
            file_ids = (await connection.scalars(voided.returning(files.c.id))).all()
        with suppress(TryLater):
            for file_id in file_ids:
                await self._remove(file_id)

    async def _require_room(self, uploader: Caller | Grant, size: int) -> float:
        """Checks the future owner's quota. Returns how many disk reserves must stay free."""
        self._disk.require_right_store()
        is_result = isinstance(uploader, Grant)
        owner_id = uploader.customer_id if isinstance(uploader, Grant) else uploader.account_id
        if is_result:
            async with self._database.connection() as connection:
                await uploads.require_room_for_results(connection, owner_id)
        await self._quota.require(owner_id)
        reserves = RESULTS if is_result else UPLOADS
        if not await self._quota.is_funded(owner_id):
            reserves = UNFUNDED
        await self._disk.require_room(reserves, size)
        return reserves

    @asynccontextmanager
    async def _recording_faults(
        self, user: Caller | Grant | None, *faults: type[PieceworkError]
    ) -> AsyncIterator[None]:
        """Records a fault that is not the agent's, for whichever process owns its attempt."""
        try:
            yield
        except faults as fault:
            if isinstance(user, Grant):
                row = insert(files).values(
                    id=user.attempt_id,
                    account_id=user.seller_id,
                    status="failed",
                    name=fault.detail if isinstance(fault, TryLater) else uploads.CUSTOMER_IS_FULL,
                    media_type="",
                    size=0,
                    created_at=self._clock.now(),
                    expires_at=self._clock.now() + UNPAID_LIFETIME,
                )
                async with self._database.connection() as connection:
                    await connection.execute(row.on_conflict_do_nothing())
            raise

    async def _reserve(
        self, file_id: str, uploader: Caller | Grant, upload: Upload, unfunded_bytes: int | None
    ) -> UploadMeter:
        now, origin = self._clock.now(), _origin(uploader)
        row = insert(files).values(
            id=file_id,
            status="writing",
            name=upload.name,
            media_type=upload.media_type,
            created_at=now,
            expires_at=now + timedelta(seconds=2 * limits.UPLOAD_SECONDS),
            **origin,
        )
        async with self._database.transaction() as connection:
            account_id = origin["account_id"]
            meter = await uploads.room_for(connection, account_id, upload.size, unfunded_bytes)
            if isinstance(uploader, Grant):
                await uploads.require_room_in_step(connection, uploader)
            await connection.execute(row.values(size=meter.room_bytes))
        return meter

    async def _write(self, file_id: str, meter: UploadMeter, pieces: AsyncIterator[bytes]) -> None:
        try:
            async with asyncio.timeout(limits.UPLOAD_SECONDS):
                with _storage_faults(lambda: self._disk.note_failure(meter.size)):
                    await self._storage.put(file_id, meter.of(pieces))
        except TimeoutError:
            raise InvalidRequest(
                f"An upload may take {limits.UPLOAD_SECONDS:,} s at most."
            ) from None

    async def _complete(self, file_id: str, uploader: Caller | Grant, meter: UploadMeter) -> File:
        is_own = isinstance(uploader, Caller)
        whole = update(files).where(files.c.id == file_id, files.c.status == "writing")
        whole = whole.values(
            status="kept" if is_own else "made",
            expires_at=None if is_own else self._clock.now() + UNPAID_LIFETIME,
            size=meter.size,
            sha256=meter.digest.hexdigest(),
        )
        async with self._database.connection() as connection:
            return _view((await connection.execute(whole.returning(files))).one())

    async def _remove(self, file_id: str) -> None:
        with _storage_faults():
            await self._storage.remove(file_id)
        async with self._database.connection() as connection:
            await connection.execute(delete(files).where(files.c.id == file_id))


async def delete_results(connection: AsyncConnection, task_ids: list[str], now: datetime) -> None:
    """Deletes what agents uploaded for these tasks, whether it was paid for or not."""
    await discard(connection, among(files.c.task_id, task_ids), now)


async def discard(connection: AsyncConnection, which: ColumnElement[bool], now: datetime) -> None:
    after = case((files.c.status == "kept", "deleted"), else_="void")
    shown = and_(which, _IS_VISIBLE)
    await connection.execute(update(files).where(shown).values(status=after, expires_at=now))


async def keep_shown(
    connection: AsyncConnection, seller_id: str, shown: set[str], stale: set[str], now: datetime
) -> None:
    """The files that a listing's examples gave stay their seller's, and outlast the next run."""
    kept = update(files).where(_made_by(seller_id, shown))
    await connection.execute(kept.values(status="made", expires_at=now + _SHOWN_LIFETIME))
    await discard(connection, _made_by(seller_id, stale), now)


def _made_by(seller_id: str, file_ids: Collection[str]) -> ColumnElement[bool]:
    unpaid = files.c.account_id == seller_id, files.c.status.in_(("made", "offered"))
    return and_(among(files.c.id, file_ids), *unpaid)


def uploaded_for(step_id: str, seller_id: str) -> ColumnElement[bool]:
    return and_(
        files.c.step_id == step_id,
        files.c.account_id == seller_id,
        files.c.status.in_(("made", "offered")),
    )


def _view(row: Row[*tuple[Any, ...]]) -> File:
    return File(row.id, row.name, row.media_type, row.size, row.sha256, row.created_at)


def _held_by(caller: Caller) -> ColumnElement[bool]:
    mine = true() if caller.operator else files.c.account_id == caller.account_id
    return and_(mine, _IS_VISIBLE)


def _granted_by(grant: Grant, file_id: str) -> ColumnElement[bool]:
    own = uploaded_for(grant.step_id, grant.seller_id)
    if file_id not in grant.files:
        return own
    # A workflow can bind any text to a file's field, so being given an id is not enough.
    theirs = and_(files.c.account_id == grant.customer_id, files.c.status.in_(("kept", "deleted")))
    # A checker reads the files of a result before they become the customer's.
    is_for_them = exists().where(
        tasks.c.id == files.c.task_id, tasks.c.account_id == grant.customer_id
    )
    return or_(own, theirs, and_(files.c.status == "offered", is_for_them))


def _no_such_file(reader: Caller | Grant, file_id: str) -> NotFound:
    who = "This account has" if isinstance(reader, Caller) else "This step was given"
    return NotFound(f"{who} no file {quoted(file_id)}.")


def _origin(uploader: Caller | Grant) -> dict[str, str]:
    if isinstance(uploader, Caller):
        uploader.require("buy")
        return {"account_id": uploader.account_id}
    if not uploader.may_upload:
        raise Forbidden("This capability gives no file, so it may upload none.")
    seller_id, task_id, step_id = uploader.seller_id, uploader.task_id, uploader.step_id
    return {"account_id": seller_id, "task_id": task_id, "step_id": step_id}


def _is_unused() -> ColumnElement[bool]:
    """A deleted file is kept while earlier tasks run, or their agents would be blamed."""
    running = exists().where(
        tasks.c.account_id == files.c.account_id,
        tasks.c.finished_at.is_(None),
        tasks.c.created_at <= files.c.expires_at,
    )
    return or_(files.c.status != "deleted", ~running)


async def _joined(first: bytes, rest: AsyncGenerator[bytes, None]) -> AsyncIterator[bytes]:
    async with aclosing(rest):
        yield first
        async for piece in rest:
            yield piece


@contextmanager
def _storage_faults(on_fault: Callable[[], None] = lambda: None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        on_fault()
        # Logged as text, or it would be redacted. It names only folders, buckets and ids.
        log.warning("The file store failed: %s", str(error))
        raise TryLater("The file store failed. The marketplace's log has the cause.") from None
