"""Where the content of files is kept, and the default: a folder."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path
from typing import IO, Protocol

from piecework_schemas import limits

PIECE_BYTES = 256 * limits.KIB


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
        """An id ends at random, so its last two digits spread the files over 256 folders."""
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
