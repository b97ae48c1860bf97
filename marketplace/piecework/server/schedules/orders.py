"""The task or the batch that a run stands for: checking it, ordering it and looking at it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import OPERATOR
from piecework.server.accounts.callers import Caller
from piecework.server.admission.controller import Admission
from piecework.server.batches import state as batch_state
from piecework.server.batches.operations import Batches
from piecework.server.db.tables.batches import batches
from piecework.server.engine.intake import Intake
from piecework.server.engine.orders import Submission
from piecework.server.tasks import queries
from piecework_schemas.batches import ACTIVE, BatchRequest
from piecework_schemas.errors import InvalidRequest, NoAgentAvailable
from piecework_schemas.labels import SCHEDULE_LABEL
from piecework_schemas.requests import TaskRequest
from piecework_schemas.schedules import RunStatus
from piecework_schemas.tasks import FINISHED, Problem, Task


class Progress(Struct, frozen=True, kw_only=True):
    """How a run stands."""

    status: RunStatus
    task_id: str | None = None
    batch_id: str | None = None
    charge: int = 0
    error: Problem | None = None


@dataclass(frozen=True, kw_only=True)
class ScheduledOrders:
    admission: Admission
    intake: Intake
    batches: Batches
    submit: Callable[[Submission], Awaitable[Task]]

    async def check(self, caller: Caller, request: TaskRequest) -> None:
        """Plans it once, free of charge, so that a mistake shows now and not at its first run."""
        if request.quote or request.after:
            raise InvalidRequest("A quote or `after` holds only once, so it cannot be scheduled.")
        is_batch = isinstance(request, BatchRequest)
        if isinstance(request, BatchRequest) and request.source:
            raise InvalidRequest("With a source, each run would only keep the first one's results.")
        if request.max_price is None and (is_batch or request.goal):
            raise InvalidRequest("A scheduled batch or goal needs max_price, for each of its runs.")
        request = request.labelled({SCHEDULE_LABEL: ""})
        with suppress(NoAgentAvailable):
            if isinstance(request, BatchRequest):
                estimated = await self.batches.create(caller, replace(request, max_price=None))
                await self.batches.erase(caller, estimated.id)
            else:
                await self.intake.quote(caller, request)

    async def place(
        self, caller: Caller, schedule_id: str, request: TaskRequest, idempotency_key: str
    ) -> Progress:
        """The schedule's label puts each task under the schedule's budget, beside the key's."""
        request = request.labelled({SCHEDULE_LABEL: schedule_id})
        if isinstance(request, BatchRequest):
            with self.admission.ticket():
                batch = await self.batches.create(caller, request, idempotency_key)
            return Progress(status="running", batch_id=batch.id)
        task = await self.submit(Submission(caller, request, idempotency_key))
        return Progress(status="running", task_id=task.id)


async def progress_of(
    connection: AsyncConnection, account_id: str, idempotency_key: str
) -> Progress | None:
    """None if nothing has been ordered under this key."""
    if task := await queries.under_key(connection, account_id, idempotency_key):
        return await _of_task(connection, task.id)
    under_key = batch_state.BATCHES.where(
        batches.c.account_id == account_id, batches.c.idempotency_key == idempotency_key
    )
    if not (row := (await connection.execute(under_key)).first()):
        return None
    batch = batch_state.view(row)
    status = cast("RunStatus", "running" if batch.status in ACTIVE else batch.status)
    if status == "completed" and batch.failed:
        status = "partial" if batch.completed else "failed"
    return Progress(status=status, batch_id=batch.id, charge=batch.spent, error=batch.reason)


async def _of_task(connection: AsyncConnection, task_id: str) -> Progress:
    """A task's error may quote its data, which can be erased, so the run keeps only its code."""
    state = await queries.state_of(connection, OPERATOR, task_id)
    return Progress(
        status=cast("RunStatus", state.status if state.status in FINISHED else "running"),
        task_id=task_id,
        charge=state.spent,
        error=state.error and Problem(state.error.code, "Its task has the details."),
    )
