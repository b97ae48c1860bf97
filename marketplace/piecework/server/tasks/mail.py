"""A customer's word to a running task. It is stored, and the task's owner is told to look."""

from collections.abc import Callable

from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.files.locker import Locker
from piecework.server.market.callers import Caller
from piecework.server.market.dictionary import Dictionary
from piecework.server.store.database import Database
from piecework.server.store.tables.tasks import replies
from piecework.server.tasks import leases, records
from piecework.server.tasks.state import StepState, TaskState
from piecework_schemas import wire
from piecework_schemas.errors import Conflict, InvalidRequest
from piecework_schemas.requests import Reply


async def cancel(connection: AsyncConnection, caller: Caller, task_id: str) -> None:
    caller.require("buy")
    await leases.request_cancel(connection, records.visible(caller, task_id))


async def reply(
    database: Database,
    dictionary: Dictionary,
    locker: Locker,
    caller: Caller,
    task_id: str,
    reply: Reply,
) -> Callable[[TaskState], bool]:
    """Returns a test of whether the task has since moved past that question."""
    input = dictionary.check_input(reply.input)
    if files := locker.named_in(input):
        await locker.require_owned(caller.account_id, files)
    caller.require("buy")
    async with database.connection() as connection:
        step = _asking(await records.state_of(connection, caller, task_id), reply.step)
        # Its nulls are gone now, which may have left it empty.
        await _store(
            connection, step, wire.convert({"message": reply.message, "input": input}, Reply)
        )
    return lambda later: all(other.question != step.question for other in later.steps)


async def _store(connection: AsyncConnection, step: StepState, reply: Reply) -> None:
    row = {"step_id": step.shown.id, "round": len(step.replies), "reply": wire.encode(reply)}
    if not (
        await connection.execute(insert(replies).values(row).on_conflict_do_nothing())
    ).rowcount:
        raise Conflict("This question has had its reply already.")


def _asking(state: TaskState, name: str | None) -> StepState:
    asking = [step for step in state.steps if step.question]
    if not asking:
        raise Conflict(f"There is no question to reply to. The task is {state.status}.")
    meant = [step for step in asking if name in (None, step.shown.name, step.shown.id)]
    if len(meant) != 1:
        names = ", ".join(step.shown.name for step in asking)
        raise InvalidRequest(f"step: name one of the steps that are asking: {names}.")
    return meant[0]
