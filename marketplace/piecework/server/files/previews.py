"""Previews of PDFs: a picture of the first page, so that no browser opens a stranger's file."""

import asyncio
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from collections.abc import Awaitable, Callable

from piecework.server.admission.tickets import release_slot
from piecework.server.fair_queue import FairSemaphore
from piecework.server.files import pdf_worker
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput

#: The worker reads an untrusted file, so it is given none of the server's settings.
_PASSED_ON = ("PYTHONPATH", "PYTHONUSERBASE", "LD_LIBRARY_PATH")
_PUBLIC_KEPT = 32


class PdfPreviews:
    def __init__(self) -> None:
        self._semaphore = FairSemaphore(limits.PDF_PREVIEWS_AT_ONCE, "previews waiting to be drawn")
        self._of_public: dict[str, bytes] = {}

    async def first_page(self, account_id: str, read: Callable[[], Awaitable[bytes]]) -> bytes:
        """A PNG. The file is read only once its turn has come."""
        release_slot()
        with await self._semaphore.join(account_id):
            if png := await _draw(await read()):
                return png
        raise InvalidInput("This file has no preview. Download it instead.")

    async def of_public(self, file_id: str, read: Callable[[], Awaitable[bytes]]) -> bytes:
        """Anyone may ask for these, so they share one place in the queue, and are kept."""
        if not (png := self._of_public.pop(file_id, None)):
            png = await self.first_page("public", read)
        self._of_public[file_id] = png
        if len(self._of_public) > _PUBLIC_KEPT:
            del self._of_public[next(iter(self._of_public))]
        return png


async def _draw(pdf: bytes) -> bytes | None:
    worker = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", pdf_worker.__name__),
        stdin=PIPE,
        stdout=PIPE,
        stderr=DEVNULL,
        env={name: os.environ[name] for name in _PASSED_ON if name in os.environ},
        start_new_session=True,
    )
    try:
        png, _ = await worker.communicate(pdf)
    finally:
        if worker.returncode is None:
            worker.kill()
    return None if worker.returncode else png
