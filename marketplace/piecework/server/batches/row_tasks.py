"""Orders the task for one try of a row, and waits for its end.

The task's idempotency key is made of the batch, the row and the try. So any process may order it
again after a crash, and it is paid once.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple

from msgspec.structs import replace

from piecework.server.accounts.callers import Caller
from piecework.server.admission.controller import ConcurrencyLimiter
from piecework.server.batches.state import Reservation
from piecework.server.db.database import Database
from piecework.server.engine.commands import TaskCommands
from piecework.server.engine.orders import OrderLimits, Submission
from piecework.server.engine.watcher import Watcher
from piecework.server.tasks import queries
from piecework_schemas import limits
from piecework_schemas.errors import PieceworkError, TryLater, Unauthenticated, quoted
from piecework_schemas.money import Money
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import FINISHED, Problem, Task

_WAIT_SECONDS = 30
#: Unless the process is busy, a row that has run this long is only waiting, and gives up its slot.
_WORK_SECONDS = 0.1
_TRIES_IN_DOUBT = 3
KEY_ENDED = (
    "The key that started this batch has been revoked or has expired, or its account is "
    "suspended. Resume it with another key."
)


class Try(NamedTuple):
    reserved: Reservation
    request: TaskRequest
    #: Whether the row has failed before, and its customer has asked for a retry.
    has_failed: bool
    #: Whether no other row was running, and if so whether it had all that was left of the cap.
    is_alone: bool = False
    has_all: bool = False
    #: Whether the batch's last owner made the reservation.
    is_adopted: bool = False


class Withdrawn(PieceworkError):
    """The batch stopped before this row's turn came."""


@dataclass
class Orderer:
    """Whose rows they are. The batch's run keeps it up to date."""

    batch_id: str
    account_id: str
    #: None once its key can no longer be used.
    caller: Caller | None = None
    is_stopping: bool = False

    @property
    def observer(self) -> Caller:
        """A task that has begun must be counted, whatever has become of the key."""
        return Caller(
            account_id=self.account_id,
            account_name="",
            key_id="",
            scopes=frozenset({"buy"}),
            operator=False,
        )


@dataclass(kw_only=True)
class RowTasks:
    database: Database
    watcher: Watcher
    commands: TaskCommands
    submit: Callable[[Submission], Awaitable[Task]]

    def __post_init__(self) -> None:
        # Bounds the work that batches put into one turn of the event loop, ahead of other requests.
        self._slots = ConcurrencyLimiter(
            limits.BATCH_ROWS_AT_WORK, "rows at work", _WORK_SECONDS, self.database
        )

    async def run(self, who: Orderer, row: Try) -> Task:
        """Returns the finished task. If it raises a `PieceworkError`, there is no task."""
        key, accepted = f"{who.batch_id}:{row.reserved.number}:{row.reserved.tries}", list[str]()
        if row.is_adopted:
            async with self.database.connection() as connection:
                earlier = await queries.under_key(connection, who.account_id, key)
            if earlier:
                return await self._finished(who.observer, earlier.id)
        try:
            task = await self._order(who, row, key, accepted.append)
        except PieceworkError:
            if not accepted:
                raise
            return await self._finished(who.observer, accepted[0])
        return task if task.status in FINISHED else await self._finished(who.observer, task.id)

    async def _order(
        self,
        who: Orderer,
        row: Try,
        key: str,
        on_accepted: Callable[[str], None],
    ) -> Task:
        with await self._slots.wait(who.account_id):
            if who.is_stopping:
                raise Withdrawn("")
            if not who.caller:
                raise Unauthenticated(KEY_ENDED)
            bounds = OrderLimits(Money(row.reserved.max_price))
            submission = Submission(
                who.caller,
                row.request,
                key,
                _WAIT_SECONDS,
                bounds=bounds,
                is_repeat=row.has_failed,
                on_accepted=on_accepted,
                # A row never changes, so its key stands for its request, however large that is.
                digest=sha256(key.encode()).hexdigest(),
            )
            return await self._submit(submission)

    async def _submit(self, submission: Submission) -> Task:
        """After a plain `TryLater` the commit may still land, and asking again finds it."""
        for _ in range(_TRIES_IN_DOUBT - 1):
            try:
                return await self.submit(submission)
            except TryLater as refusal:
                if type(refusal) is not TryLater:
                    raise
            await asyncio.sleep(1)
        return await self.submit(submission)

    async def _finished(self, observer: Caller, task_id: str) -> Task:
        """Nobody is there to answer a question, so a task that asks one is cancelled."""
        question = None
        while True:
            try:
                task = await self.watcher.wait(observer, task_id, _WAIT_SECONDS)
                if task.questions:
                    question = task.questions[0].text
                    task = await self.commands.cancel(observer, task_id)
            except PieceworkError as fault:
                raise ConnectionError(f"{task_id} could not be read") from fault
            if task.status in FINISHED:
                break
            await asyncio.sleep(_WORK_SECONDS)
        if question is None or task.status == "completed":
            return task
        asked = f"The agent asked {quoted(question, limits.MESSAGE_CHARS)}. Add that to the row."
        return replace(task, error=Problem("input_required", asked))
