"""Long polling and event streams for a task, whichever process runs it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager

from piecework.server.accounts.authentication import Authenticator
from piecework.server.accounts.callers import Caller
from piecework.server.admission.tickets import release_slot, reserve_result_memory
from piecework.server.bus.signals import Signals
from piecework.server.clock import Clock, loop_seconds
from piecework.server.db.database import Database, IgnoringOutage
from piecework.server.engine.streams.channels import Channel
from piecework.server.engine.streams.cursor import Cursor, closes
from piecework.server.engine.streams.hub import StreamHub
from piecework.server.jobs import BackgroundJobs
from piecework.server.pacing import LARGE_BYTES
from piecework.server.tasks import queries
from piecework.server.tasks.snapshots import Snapshot, Snapshots
from piecework.server.tasks.state import Streamed, TaskState
from piecework.server.tasks.views import TaskHeader, task_view
from piecework_schemas import limits
from piecework_schemas.errors import Unauthenticated
from piecework_schemas.tasks import FINISHED, Event, Task

#: How late a watcher can be when a signal is lost.
_POLL_SECONDS = 2.0
#: Proxies close a stream that stays silent.
_SILENCE_SECONDS = 10.0
#: Longer than a failover, and shorter than the clients' patience with a silent server.
_OUTAGE_SECONDS, _RETRY_SECONDS = 18, 0.5


def is_finished(state: TaskState) -> bool:
    return state.status in FINISHED


def is_at_rest(state: TaskState) -> bool:
    """Whether the task has finished or is waiting for a reply."""
    return is_finished(state) or state.status == "input_required"


class _Watch:
    """One caller's wait for one task. There may be thousands, so it is kept small."""

    __slots__ = (
        "_alarm",
        "caller",
        "has_pieces",
        "has_slept",
        "is_behind",
        "revision",
        "task_id",
        "validated_at",
    )

    def __init__(self, caller: Caller, task_id: str) -> None:
        self.caller = caller
        self.task_id = task_id
        #: The task's revision when it was last read.
        self.revision: int | None = None
        self.is_behind = True
        self.has_pieces = False
        self.has_slept = False
        self.validated_at = 0.0
        self._alarm: asyncio.Future[None] | None = None

    def wake(self) -> None:
        self.is_behind = True
        self._notify()

    def wake_for_pieces(self) -> None:
        """Only a channel has changed, so the database need not be read."""
        self.has_pieces = True
        self._notify()

    async def sleep(self, seconds: float) -> None:
        """Sleep until the task may have changed, or for `seconds`."""
        if not (self.is_behind or self.has_pieces):
            release_slot()
            loop, self.has_slept = asyncio.get_running_loop(), True
            self._alarm, timer = loop.create_future(), loop.call_later(seconds, self._notify)
            try:
                await self._alarm
            finally:
                timer.cancel()

    def _notify(self) -> None:
        if self._alarm and not self._alarm.done():
            self._alarm.set_result(None)


class Watcher:
    def __init__(
        self, database: Database, authenticator: Authenticator, streams: StreamHub, clock: Clock
    ) -> None:
        self._streams = streams
        self._clock = clock
        self._database = database
        self._snapshots = Snapshots(database)
        self._authenticator = authenticator
        self._watches: dict[str, list[_Watch]] = {}
        self._closing = False

    async def start(self, signals: Signals, background: BackgroundJobs) -> None:
        background.spawn(self._snapshots.run())
        await signals.listen("progress", self._wake)
        background.every(_POLL_SECONDS, self._poll_for_changes, name="Watcher._wake_those_behind")

    def close(self) -> None:
        """Answer every waiting request with the task as it stands, and end every stream."""
        self._closing = True
        self._wake(list(self._watches))

    async def wait(
        self,
        caller: Caller,
        task_id: str,
        seconds: float,
        until: Callable[[TaskState], bool] = is_at_rest,
    ) -> Task:
        """Return the task once `until` holds, or as it is after `seconds`."""
        snapshot = await self._wait(watch := _Watch(caller, task_id), seconds, until)
        if (outputs := snapshot.outputs()) is not None:
            return task_view(snapshot.row, snapshot.state, outputs)
        return await self._view(watch, snapshot.state, snapshot.row)

    async def view(self, caller: Caller, task_id: str, state: TaskState) -> Task:
        """The task as of a state that this caller has already read."""
        return await self._view(_Watch(caller, task_id), state)

    async def state(
        self, caller: Caller, task_id: str, seconds: float, until: Callable[[TaskState], bool]
    ) -> TaskState:
        return (await self._wait(_Watch(caller, task_id), seconds, until)).state

    async def events(
        self, caller: Caller, task_id: str, cursor: Cursor
    ) -> AsyncIterator[Event | None]:
        """Yield each event after the cursor, and None as a keep-alive while there is none."""
        give_up_at = loop_seconds() + limits.TASK_SECONDS
        with self._watching(watch := _Watch(caller, task_id)):
            # This refuses another account's task, before its channels are opened.
            snapshot: Snapshot | None = await self._read(watch)
            with self._streams.reading(task_id, watch.wake_for_pieces) as channels:
                while True:
                    event, watch.has_pieces = None, False
                    if snapshot:
                        async for event in self._stored_events(watch, snapshot, cursor, channels):
                            yield event
                    if (snapshot and is_finished(snapshot.state)) or self._is_time_up(give_up_at):
                        return
                    snapshot = None
                    for channel in list(channels.values()):
                        for event in cursor.read(channel, self._clock.now()):
                            yield event
                    if not event:
                        yield None
                    snapshot = await self._next_change(watch)

    async def _next_change(self, watch: _Watch) -> Snapshot | None:
        """Wait for anything new. Read the task only if it may have changed."""
        await watch.sleep(_SILENCE_SECONDS)
        if watch.is_behind:
            return await self._read(watch)
        if loop_seconds() > watch.validated_at + _POLL_SECONDS:
            await self._require_valid(watch)
        return None

    async def _view(
        self, watch: _Watch, state: TaskState, header: TaskHeader | None = None
    ) -> Task:
        async with self._snapshots.connection() as connection:
            is_workflow = len(state.steps) > 1
            size_bytes = await queries.output_bytes(connection, watch.task_id) if is_workflow else 0
            if size_bytes <= limits.RESULT_BYTES:
                return await queries.view_of(connection, watch.task_id, state, header)
        await reserve_result_memory(watch.caller.account_id, size_bytes)
        async with self._snapshots.connection() as connection:
            return await queries.view_of(connection, watch.task_id, state, header)

    async def _stored_events(
        self, watch: _Watch, snapshot: Snapshot, cursor: Cursor, channels: dict[int, Channel]
    ) -> AsyncIterator[Event]:
        """Live events come before their attempt's end, and a text is whole before its step's."""
        cursor.learn(state := snapshot.state)
        indexes: dict[str | None, int] = {s.shown.name: i for i, s in enumerate(state.steps)}
        for event in state.events[cursor.stored :]:
            index = indexes.get(event.step)
            if index is not None and (event.type == "attempt" or closes(event)):
                step = state.steps[index]
                for live in cursor.read(channels[index], event.at) if index in channels else ():
                    yield live
                for reset in cursor.drop_failed(index, step, event):
                    yield reset
                if step.streamed and event.status == "completed":
                    text = await self._unread_result(watch, snapshot, step.streamed, cursor, index)
                    for delta in cursor.complete(index, step.shown, step.streamed, text, event.at):
                        yield delta
            yield cursor.advance(event, index)

    async def _unread_result(
        self, watch: _Watch, snapshot: Snapshot, streamed: Streamed, cursor: Cursor, index: int
    ) -> str:
        """The result's text, unless the reader has had all of it."""
        if cursor.given_of(index, streamed) >= streamed.length:
            return ""
        if streamed.length > LARGE_BYTES:
            await reserve_result_memory(watch.caller.account_id, streamed.length)
        if outputs := snapshot.outputs():
            (output,) = outputs.values()
        else:
            async with self._snapshots.connection() as connection:
                output = await queries.result_of(connection, watch.task_id, streamed.attempt_id)
        return str(output.get(streamed.field, ""))

    async def _wait(
        self, watch: _Watch, seconds: float, until: Callable[[TaskState], bool]
    ) -> Snapshot:
        give_up_at = loop_seconds() + seconds
        with self._watching(watch):
            while not (
                until((seen := await self._read(watch)).state) or self._is_time_up(give_up_at)
            ):
                del seen  # It is larger than all else that a waiting request keeps here.
                await watch.sleep(give_up_at - loop_seconds())
        return seen

    def _is_time_up(self, give_up_at: float) -> bool:
        return self._closing or loop_seconds() >= give_up_at

    async def _read(self, watch: _Watch) -> Snapshot:
        """A caller who is waiting already, perhaps in a stream, goes on through a failover."""
        give_up_at = loop_seconds() + _OUTAGE_SECONDS
        while watch.revision is not None and not self._is_time_up(give_up_at):
            with IgnoringOutage():
                return await self._read_once(watch)
            await asyncio.sleep(_RETRY_SECONDS)
        return await self._read_once(watch)

    async def _read_once(self, watch: _Watch) -> Snapshot:
        if watch.has_slept:
            await self._require_valid(watch)
        watch.is_behind = False
        snapshot = await self._snapshots.of(watch.caller, watch.task_id)
        watch.revision = snapshot.revision
        return snapshot

    async def _require_valid(self, watch: _Watch) -> None:
        watch.validated_at = loop_seconds()
        if not await self._authenticator.is_still_valid(watch.caller):
            raise Unauthenticated("This API key has been revoked, or its account suspended.")

    @contextmanager
    def _watching(self, watch: _Watch) -> Iterator[None]:
        (watches := self._watches.setdefault(watch.task_id, [])).append(watch)
        try:
            yield
        finally:
            watches.remove(watch)
            if not watches:
                del self._watches[watch.task_id]

    async def _poll_for_changes(self) -> None:
        """Poll for changes whose signals were lost, with one query for all waiters."""
        seen = {
            (task_id, watch.revision)
            for task_id, watches in self._watches.items()
            for watch in watches
            if watch.revision is not None and not watch.is_behind
        }
        if seen:
            async with self._database.connection() as connection:
                self._wake(await queries.changed_since(connection, seen))

    def _wake(self, task_ids: list[str]) -> None:
        if self._watches:
            for task_id in task_ids:
                for watch in self._watches.get(task_id, ()):
                    watch.wake()
