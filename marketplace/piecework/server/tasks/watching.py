"""Waiting for a task, or following its events, whichever process runs it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, suppress

from piecework.server.bus.signals import Signals
from piecework.server.clock import loop_seconds
from piecework.server.market.callers import Caller
from piecework.server.store.database import Database
from piecework.server.tasks import records
from piecework.server.tasks.state import TaskState
from piecework_schemas import limits
from piecework_schemas.tasks import FINISHED, Event, Task

#: How late a watcher can be when a signal is lost.
_POLL_SECONDS = 2.0


def is_finished(state: TaskState) -> bool:
    return state.status in FINISHED


def is_at_rest(state: TaskState) -> bool:
    """Whether the task will not go on by itself."""
    return is_finished(state) or state.status == "input_required"


class Watcher:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._watches: dict[str, set[asyncio.Event]] = {}
        self._closing = False

    async def start(self, signals: Signals) -> None:
        await signals.listen("progress", self._wake)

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
        """The task once `until` holds, or as it stands after `seconds`."""
        state = await self.state(caller, task_id, seconds, until)
        async with self._database.connection() as connection:
            return await records.view_of(connection, task_id, state)

    async def state(
        self, caller: Caller, task_id: str, seconds: float, until: Callable[[TaskState], bool]
    ) -> TaskState:
        async with aclosing(self._states(caller, task_id, seconds)) as states:
            async for state in states:
                if until(state):
                    break
        return state

    async def events(self, caller: Caller, task_id: str, after: int) -> AsyncIterator[Event | None]:
        """Each event past number `after`, and None whenever a look finds nothing new."""
        async with aclosing(self._states(caller, task_id, limits.TASK_SECONDS)) as states:
            async for state in states:
                for event in (fresh := state.events[after:]):
                    yield event
                after += len(fresh)
                if is_finished(state):
                    return
                if not fresh:
                    yield None

    async def _states(
        self, caller: Caller, task_id: str, seconds: float
    ) -> AsyncGenerator[TaskState]:
        """The stored state now, and again whenever it may have changed."""
        give_up_at = loop_seconds() + seconds
        changed = asyncio.Event()
        self._watches.setdefault(task_id, set()).add(changed)
        try:
            while True:
                changed.clear()
                async with self._database.connection() as connection:
                    state = await records.state_of(connection, caller, task_id)
                yield state
                if self._closing or (left := give_up_at - loop_seconds()) <= 0:
                    return
                with suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), min(left, _POLL_SECONDS))
        finally:
            self._watches[task_id].discard(changed)
            if not self._watches[task_id]:
                del self._watches[task_id]

    def _wake(self, task_ids: list[str]) -> None:
        if self._watches:
            for task_id in task_ids:
                for changed in self._watches.get(task_id, ()):
                    changed.set()
