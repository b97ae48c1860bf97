"""Uploads: validation of the name and media type, and each account's storage quota."""

import hashlib
import re
from collections.abc import AsyncIterator, Callable

from msgspec import Struct
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.tables.files import files
from piecework.server.files import unfunded_quota
from piecework.server.tasks.grants import Grant
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest, TooLarge

CUSTOMER_IS_FULL = "The customer has no room for more files until they delete some."
_NAME = re.compile(r"(?!\.\.?$)[^/\\\x00-\x1f\x7f-\x9f]+")
_MEDIA_TYPE = re.compile(r"[\w!#$&^.+-]+/[\w!#$&^.+-]+( *;[ -~]*)?", re.ASCII)


class Upload(Struct, frozen=True, kw_only=True):
    name: str
    media_type: str
    #: None if the uploader does not declare it.
    size: int | None
    pieces: AsyncIterator[bytes]

    def __post_init__(self) -> None:
        if len(self.name) > limits.FILE_NAME_CHARS or not _NAME.fullmatch(self.name):
            raise InvalidRequest(
                f"name must be one line of at most {limits.FILE_NAME_CHARS} characters, "
                'and not a path: like "report.pdf".'
            )
        if len(self.media_type) > limits.MEDIA_TYPE_CHARS or not _MEDIA_TYPE.fullmatch(
            self.media_type
        ):
            raise InvalidRequest(
                f"Content-Type must be a media type of at most {limits.MEDIA_TYPE_CHARS} "
                'characters, like "application/pdf".'
            )
        if (self.size or 0) > limits.FILE_BYTES:
            raise _too_large(limits.FILE_BYTES)


class UploadMeter:
    """Counts and hashes the content as it streams, and stops it at the reserved size."""

    def __init__(self, room_bytes: int, refusal: Callable[[int], TooLarge]) -> None:
        self.size = 0
        self.digest = hashlib.sha256()
        self.room_bytes = room_bytes
        self._refusal = refusal

    async def of(self, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        async for piece in pieces:
            self.size += len(piece)
            if self.size > self.room_bytes:
                raise self._refusal(self.room_bytes)
            self.digest.update(piece)
            yield piece


async def room_for(
    connection: AsyncConnection, account_id: str, size: int | None, unfunded_bytes: int | None
) -> UploadMeter:
    """Sets bytes aside. The account's other uploads wait for the end of this transaction.

    `unfunded_bytes` is the quota for files of an account that has never had money.
    """
    lock = func.pg_advisory_xact_lock(func.hashtextextended(f"files {account_id}", 0))
    await connection.execute(select(lock))
    count, stored_bytes = await _usage(connection, files.c.account_id == account_id)
    if count >= limits.FILES_PER_ACCOUNT:
        raise TooLarge(
            f"An account may have {limits.FILES_PER_ACCOUNT:,} files. Delete some first."
        )
    left_bytes, refusal = max(0, limits.STORED_BYTES_PER_ACCOUNT - stored_bytes), _too_large
    if unfunded_bytes is not None and unfunded_bytes - stored_bytes < left_bytes:
        left_bytes, refusal = max(0, unfunded_bytes - stored_bytes), unfunded_quota.too_large
    if (size or 0) > left_bytes:
        raise refusal(left_bytes)
    if size is None and left_bytes < limits.FILE_BYTES:
        return UploadMeter(left_bytes, refusal)
    return UploadMeter(limits.FILE_BYTES if size is None else size, _too_large)


async def require_room_in_step(connection: AsyncConnection, grant: Grant) -> None:
    made, _ = await _usage(
        connection, files.c.account_id == grant.seller_id, files.c.step_id == grant.step_id
    )
    if made >= limits.FILES_PER_STEP:
        raise TooLarge(f"An agent may upload {limits.FILES_PER_STEP} files for one step.")


async def require_room_for_results(connection: AsyncConnection, customer_id: str) -> None:
    """Results may take a customer past the quota, but no more are stored after that."""
    count, stored_bytes = await _usage(connection, files.c.account_id == customer_id)
    if count > limits.FILES_PER_ACCOUNT or stored_bytes > limits.STORED_BYTES_PER_ACCOUNT:
        raise TooLarge(CUSTOMER_IS_FULL)


async def _usage(connection: AsyncConnection, *which: ColumnElement[bool]) -> tuple[int, int]:
    query = select(func.count(), func.coalesce(func.sum(files.c.size), 0))
    query = query.where(files.c.status != "failed", *which)
    count, size = (await connection.execute(query)).one()
    return count, int(size)


def _too_large(left_bytes: int) -> TooLarge:
    if left_bytes >= limits.FILE_BYTES:
        return TooLarge(f"A file may be {limits.FILE_BYTES:,} bytes at most.")
    return TooLarge(
        f"An account may store {limits.STORED_BYTES_PER_ACCOUNT:,} bytes, "
        f"and this one has {left_bytes:,} left. Delete some files first."
    )
