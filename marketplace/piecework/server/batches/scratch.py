"""The temporary folders in which a batch's file is read."""

import asyncio
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

_PREFIX = "piecework-batch-"
#: Reading a file never takes this long.
_ABANDONED_SECONDS = 3_600


@asynccontextmanager
async def folder() -> AsyncIterator[Path]:
    made = tempfile.mkdtemp(prefix=_PREFIX)
    try:
        yield Path(made)
    finally:
        await asyncio.to_thread(shutil.rmtree, made)


async def remove_abandoned() -> None:
    """A server that is killed while it reads a file leaves the customer's rows on its disk."""

    def remove() -> None:
        for each in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with suppress(OSError):
                if time.time() - each.stat().st_mtime > _ABANDONED_SECONDS:
                    shutil.rmtree(each)

    await asyncio.to_thread(remove)
