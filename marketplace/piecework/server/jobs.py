"""The coroutines that a server process runs beside its requests."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from piecework.server.db.database import is_outage

log = logging.getLogger(__name__)


class BackgroundJobs:
    """Keeps coroutines alive, logs their failures, and ends them all on `close`."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()
        #: By each chore's name: how often it has failed, and whether its last run did.
        self.failures: dict[str, int] = {}
        self.failing: dict[str, bool] = {}

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    def every(
        self, seconds: float, chore: Callable[[], Awaitable[object]], *, name: str
    ) -> Callable[[], None]:
        """Run a periodic job, through its failures. The function returned makes it run sooner.

        Operators see `name` in the log and as the metrics' `chore` label, so it must not change.
        """
        nudged = asyncio.Event()
        self.spawn(self._repeat(name, seconds, chore, nudged))
        return nudged.set

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A background job failed", exc_info=error)

    async def _repeat(
        self,
        name: str,
        seconds: float,
        chore: Callable[[], Awaitable[object]],
        nudged: asyncio.Event,
    ) -> None:
        self.failures[name], self.failing[name] = 0, False
        logged: type[Exception] | None = None
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await nudged.wait()
            nudged.clear()
            try:
                await chore()
            except Exception as error:
                if type(error) is not logged:
                    _log_failure(name, error)
                self.failures[name] += 1
                logged = type(error)
            else:
                if logged:
                    log.info("%s works again", name)
                logged = None
            self.failing[name] = logged is not None


def _log_failure(name: str, error: Exception) -> None:
    if is_outage(error):
        log.warning("%s waits for the database: %r", name, error)
    else:
        log.error("%s failed; it keeps trying", name, exc_info=error)
