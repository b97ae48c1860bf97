"""Background and periodic jobs: the coroutines that a server runs beside its requests."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Self

from piecework.server.db.database import is_outage

log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 3_600


class BackgroundJobs:
    """Keeps coroutines alive, logs their failures, and ends them all on `close`."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()
        #: By periodic job's name: how often it has failed, and whether its last run failed.
        self.failures: dict[str, int] = {}
        self.failing: dict[str, bool] = {}

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    def every(
        self, seconds: float, job: Callable[[], Awaitable[object]], *, name: str
    ) -> Callable[[], None]:
        """Runs a periodic job, even after failures. Call the result to run it sooner.

        Operators see `name` in the log and as the metrics' `chore` label, so it must not change.
        """
        wakeup = asyncio.Event()
        self.spawn(self._repeat(name, seconds, job, wakeup))
        return wakeup.set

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
        job: Callable[[], Awaitable[object]],
        wakeup: asyncio.Event,
    ) -> None:
        self.failures[name], self.failing[name] = 0, False
        logged: type[Exception] | None = None
        while True:
            timer = asyncio.get_running_loop().call_later(seconds, wakeup.set)
            try:
                await wakeup.wait()
            finally:
                timer.cancel()
            wakeup.clear()
            try:
                await job()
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


class BatchRun:
    """A periodic job's pass over many items, in which one failure does not stop the rest.

    The first failure is raised at the end. A database outage ends the pass at once.
    """

    def __init__(self) -> None:
        self._failure: Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._failure and not kind:
            raise self._failure

    @contextmanager
    def item(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if is_outage(error):
                raise
            error.add_note(f"It failed on {subject}.")
            self._failure = self._failure or error


def pause_after(tries: int, first_seconds: float) -> timedelta:
    """Exponential back-off, for the senders of webhooks and of mail."""
    doubled_seconds = first_seconds * 2 ** min(tries - 1, 64)
    return timedelta(seconds=max(first_seconds, min(doubled_seconds, _LONGEST_PAUSE_SECONDS)))
