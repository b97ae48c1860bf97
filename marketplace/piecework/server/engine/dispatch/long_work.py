"""Long work: an HTTP agent answers 202, and posts its result later to any server process.

The result is stored first, so it outlasts a restart. A signal only wakes the task's owner, which
polls anyway. Progress is passed on by the signal alone, and is lost if nobody is listening.
"""

import asyncio
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

from msgspec import Struct

from piecework.server.bus.signals import Signals
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.engine.dispatch.delivery import (
    TIMED_OUT,
    Delivery,
    DeliveryError,
    DeliveryOptions,
    read_answer,
)
from piecework.server.jobs import BackgroundJobs
from piecework.server.tasks import posted_results
from piecework.server.tasks.grants import Grant
from piecework.server.tasks.posted_results import Posted
from piecework.server.tasks.state import Sending
from piecework_schemas import limits, wire
from piecework_schemas.errors import Forbidden, TooLarge
from piecework_schemas.messages import Assignment, Log, Post, Progress, Success

_POLL_SECONDS = 1
_CLEAR_SECONDS = 60
#: A result that is posted this soon after a restart has probably been waiting for it.
_RETRY_TIME = timedelta(seconds=3)
_MISSED = DeliveryError(
    "lost", "The deadline passed while the marketplace was restarting.", agents_fault=False
)


class _Listener(Struct):
    options: DeliveryOptions
    is_over: asyncio.Future[None]
    #: Set once the agent has answered 202.
    deadline: datetime | None = None

    def wake(self) -> None:
        if not self.is_over.done():
            self.is_over.set_result(None)


class LongWork:
    def __init__(self, database: Database, signals: Signals, clock: Clock, origin: str) -> None:
        self._database = database
        self._signals = signals
        self._clock = clock
        self._origin = origin
        self._listeners: dict[str, _Listener] = {}
        self._recorded: list[str] = []
        self._started_at = clock.now()

    async def start(self, background: BackgroundJobs) -> None:
        self._started_at = self._clock.now()
        background.every(_POLL_SECONDS, self._poll, name="LongWork.poll")
        background.every(_CLEAR_SECONDS, self._clear_expired, name="LongWork.clear_expired")
        await self._signals.listen("posts", self._on_post)

    def url_for(self, attempt_id: str) -> str:
        return f"{self._origin}/v1/attempts/{attempt_id}/result"

    async def accept(self, grant: Grant | None, attempt_id: str, body: bytes) -> None:
        """Takes an agent's result, or a line of its progress or of its log."""
        if not (grant and grant.result_due and grant.attempt_id == attempt_id):
            raise Forbidden("Send this attempt's own result_token, as: Authorization: Bearer TOKEN")
        post: Post = wire.decode(body, Post)  # type: ignore[arg-type]
        is_update = isinstance(post, Progress | Log)
        if is_update and len(body) > limits.REQUEST_BYTES:
            raise TooLarge(f"A line may be {limits.REQUEST_BYTES:,} bytes at most.")
        async with self._database.connection() as connection:
            if is_update:
                await posted_results.require_open(connection, grant, self._clock.now())
            else:
                await posted_results.add(connection, grant, body, self._clock.now())
        update = [b64encode(wire.encode(post)).decode()] if is_update else []
        await self._signals.send("posts", [attempt_id, *update])

    @contextmanager
    def listening(self, assignment: Assignment, options: DeliveryOptions) -> Iterator[None]:
        """It begins before the assignment is sent, since a post may overtake the 202."""
        listener = _Listener(options, asyncio.get_running_loop().create_future())
        ids = _attempt_ids(assignment, options)
        self._listeners |= dict.fromkeys(ids, listener)
        try:
            yield
        finally:
            for id in ids:
                if self._listeners.get(id) is listener:
                    del self._listeners[id]

    async def rejoin(self, assignment: Assignment, options: DeliveryOptions) -> Delivery | None:
        """Carries on from the task's last owner. Returns None if the step must be sent again."""
        if not (earlier := options.earlier):
            return None
        async with self._database.connection() as connection:
            posted = await posted_results.read(connection, earlier.attempt_ids)
        if posted:
            return await self._delivery_of(posted, earlier.at, earlier.attempt_ids, earlier)
        if not earlier.result_due:
            return None
        is_missed = earlier.result_due <= self._clock.now()
        delivery = await self.wait(assignment, options, earlier.at, earlier.result_due)
        return Delivery(_MISSED) if is_missed and delivery.answer is TIMED_OUT else delivery

    async def wait(
        self, assignment: Assignment, options: DeliveryOptions, sent_at: datetime, due: datetime
    ) -> Delivery:
        """Waits, with no connection or slot, for the result, the deadline or a cancellation."""
        listener, ids = self._listeners[assignment.attempt_id], _attempt_ids(assignment, options)
        listener.deadline = due
        with suppress(TimeoutError):
            async with options.wait_for_answer():
                await listener.is_over
        now = self._clock.now()
        async with self._database.connection() as connection:
            posted = await posted_results.close(connection, assignment.task_id, ids, now)
        if posted:
            return await self._delivery_of(posted, sent_at, ids, options.earlier)
        return Delivery(TIMED_OUT, _elapsed_ms(sent_at, min(now, due)))

    async def _delivery_of(
        self, posted: Posted, sent_at: datetime, ids: tuple[str, ...], earlier: Sending | None
    ) -> Delivery:
        answer, elapsed_ms = await read_answer(posted.body), _elapsed_ms(sent_at, posted.at)
        if isinstance(answer, Success) and answer.seconds is not None:
            elapsed_ms = min(elapsed_ms, round(answer.seconds * 1000))
        elif earlier and earlier.is_timed and self._has_awaited_restart(posted):
            elapsed_ms = min(elapsed_ms, earlier.worked_ms)
        return Delivery(answer, elapsed_ms, posted.body, lambda: self._recorded.extend(ids))

    def _has_awaited_restart(self, posted: Posted) -> bool:
        return self._started_at <= posted.at < self._started_at + _RETRY_TIME

    def _on_post(self, words: list[str]) -> None:
        attempt_id, *update = words
        if listener := self._listeners.get(attempt_id):
            if update:
                listener.options.report(wire.load(b64decode(update[0]), Progress | Log))  # type: ignore[arg-type]
            else:
                listener.wake()

    async def _poll(self) -> None:
        now = self._clock.now()
        waiting = {id: each for id, each in self._listeners.items() if each.deadline}
        if not (waiting or self._recorded):
            return
        recorded, self._recorded = self._recorded, []
        async with self._database.connection() as connection:
            if recorded:
                await posted_results.clear_bodies(connection, recorded)
            unread = set(await posted_results.unread_ids(connection))
        for id, listener in waiting.items():
            if id in unread or (listener.deadline or now) <= now:
                listener.wake()

    async def _clear_expired(self) -> None:
        async with self._database.connection() as connection:
            await posted_results.clear_expired(connection, self._clock.now())


def _attempt_ids(assignment: Assignment, options: DeliveryOptions) -> tuple[str, ...]:
    """An agent that is sent a step again after a restart may still post to the first address."""
    earlier = options.earlier.attempt_ids if options.earlier else ()
    return tuple(dict.fromkeys((*earlier, assignment.attempt_id)))


def _elapsed_ms(start: datetime, end: datetime) -> int:
    return max(1, round((end - start).total_seconds() * 1000))
