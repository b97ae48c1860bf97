"""File storage: its interface, the local folder, and the reserve of free disk space."""

import asyncio
import logging
import os
import shutil
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Protocol

from piecework_schemas import limits
from piecework_schemas.errors import TryLater

PIECE_BYTES = 256 * limits.KIB
log = logging.getLogger(__name__)

#: How many reserves each kind of write must leave free. As the disk fills, accounts without money
#: are stopped first, then uploads, then orders for files, and the results of running steps last.
UNFUNDED, UPLOADS, ORDERS, RESULTS = 2.0, 1.0, 0.5, 0.25
_MOST_OF_A_SMALL_DISK = 0.2
_MOST_PROBED_BYTES = 8 * limits.MIB
_RETRY_SECONDS = 30
WRONG_STORE = "This server's file store does not have the marketplace's files."


class Storage(Protocol):
    """Each method raises OSError where the storage is at fault."""

    async def put(self, file_id: str, pieces: AsyncIterator[bytes]) -> None:
        """The content is durable once this returns."""

    def read(self, file_id: str) -> AsyncGenerator[bytes, None]:
        """The content, a piece at a time."""

    async def remove(self, file_id: str) -> None:
        """Whatever there is of the content, if anything."""


class Folder:
    def __init__(self, directory: Path) -> None:
        self._directory = directory

    async def put(self, file_id: str, pieces: AsyncIterator[bytes]) -> None:
        path = self.path(file_id)
        with await asyncio.to_thread(self._create, path) as file:
            await write(pieces, file)
            await asyncio.to_thread(_make_durable, path, *path.parents[:3])

    async def read(self, file_id: str) -> AsyncGenerator[bytes, None]:
        with await asyncio.to_thread(self.path(file_id).open, "rb") as file:
            while piece := await asyncio.to_thread(file.read, PIECE_BYTES):
                yield piece

    async def remove(self, file_id: str) -> None:
        await asyncio.to_thread(self.path(file_id).unlink, missing_ok=True)

    def path(self, file_id: str) -> Path:
        """An id ends in random digits, so the last two spread the files over 256 folders."""
        return self._directory / file_id[-2:] / file_id

    def _create(self, path: Path) -> IO[bytes]:
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        return path.open("xb")


async def write(pieces: AsyncIterator[bytes], file: IO[bytes]) -> None:
    async for piece in pieces:
        await asyncio.to_thread(file.write, piece)
    await asyncio.to_thread(file.flush)


def _make_durable(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class DiskFull(TryLater):
    def __init__(self) -> None:
        super().__init__(
            "The marketplace is short of disk space, so nothing was stored. "
            "Try again later, or tell its operator.",
            _RETRY_SECONDS,
        )


class Disk:
    """The home's disk, which holds the files or their temporary copies on the way to a bucket."""

    def __init__(self, home: Path, probe_id: str) -> None:
        self._home = home
        #: The operator creates this file to go on without files that are lost for good.
        self.loss_marker = home / "files-lost"
        self._probe_id = probe_id
        self._free_bytes = self._reserve_bytes = 0
        #: The size of a write that failed. It is cleared when a write of that size succeeds.
        self._failed_bytes: int | None = None
        self._was_short = False
        #: Whether the store lacks the files that the database lists, and so is the wrong one.
        self.is_wrong_store = False

    @property
    def problem(self) -> str | None:
        """Why a result's files could not be stored, as of the last check."""
        if not self.has_room(ORDERS):
            return "The marketplace's disk is nearly full."
        return None if self._failed_bytes is None else "The marketplace's file store is failing."

    def has_room(self, reserves: float, size: int = 0) -> bool:
        return self._free_bytes - size >= reserves * self._reserve_bytes

    async def require_room(self, reserves: float, size: int = 0) -> None:
        await self._measure()
        if not self.has_room(reserves, size):
            raise DiskFull

    def require_right_store(self) -> None:
        if self.is_wrong_store:
            raise TryLater(f"{WRONG_STORE} Tell its operator.", _RETRY_SECONDS)

    async def require_results(self) -> None:
        await self._measure()
        if self.problem:
            raise TryLater(
                f"{self.problem} Results with files cannot be stored now. Try again later.",
                _RETRY_SECONDS,
            )

    async def guard(self, pieces: AsyncIterator[bytes], reserves: float) -> AsyncIterator[bytes]:
        """Stops an upload at the reserve, whatever else is being written at the same time."""
        unchecked_bytes = 0
        async for piece in pieces:
            if (unchecked_bytes := unchecked_bytes + len(piece)) >= PIECE_BYTES:
                await self.require_room(reserves, len(piece))
                unchecked_bytes = 0
            yield piece

    def note_failure(self, size: int) -> None:
        self._failed_bytes = min(size, _MOST_PROBED_BYTES)

    async def check(self, storage: Storage) -> None:
        """Measures the free space, and retries a store that has failed."""
        await self._measure()
        if (size := self._failed_bytes) is not None:
            with suppress(OSError):
                await storage.put(self._probe_id, _zeros(size))
                self._failed_bytes = None
                log.info("The file store works again")
            with suppress(OSError):
                await storage.remove(self._probe_id)

    async def _measure(self) -> None:
        self._free_bytes, self._reserve_bytes = await asyncio.to_thread(space_of, self._home)
        if (is_short := not self.has_room(UNFUNDED)) and not self._was_short:
            log.warning(
                "Only %d MiB are free for %s. Uploads are refused before the disk fills, first "
                "those of accounts without money. Make room.",
                self._free_bytes // limits.MIB,
                self._home,
            )
        self._was_short = is_short


def space_of(home: Path) -> tuple[int, int]:
    """The free bytes and the reserve. The folder of files may be a mount, or not exist yet."""
    for folder in (home / "files", home, *home.absolute().parents):
        with suppress(OSError):
            total, _, free = shutil.disk_usage(folder)
            return free, min(limits.DISK_RESERVE_BYTES, int(total * _MOST_OF_A_SMALL_DISK))
    return 0, 0


async def _zeros(size: int) -> AsyncIterator[bytes]:
    yield bytes(size)
