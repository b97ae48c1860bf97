"""A customer's word to a running task. It is stored, and the task's owner is told to look."""

from collections.abc import Callable

from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.market.callers import Caller
from piecework.server.market.dictionary import Dictionary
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
    connection: AsyncConnection, dictionary: Dictionary, caller: Caller, task_id: str, reply: Reply
) -> Callable[[TaskState], bool]:
    """Returns a test of whether the task has since moved past that question."""
    caller.require("buy")
    state = await records.state_of(connection, caller, task_id)
    step = _asking(state, reply.step)
    body = wire.encode(wire.convert(_checked(reply, dictionary), Reply))
    stored = insert(replies).values(step_id=step.shown.id, round=len(step.replies), reply=body)
    if not (await connection.execute(stored.on_conflict_do_nothing())).rowcount:
        raise Conflict("This question has had its reply already.")
    return lambda later: all(other.question != step.question for other in later.steps)


def _checked(reply: Reply, dictionary: Dictionary) -> dict[str, object]:
    return {"message": reply.message, "input": dictionary.check_input(reply.input)}


def _asking(state: TaskState, name: str | None) -> StepState:
    asking = [step for step in state.steps if step.question]
    if not asking:
        raise Conflict(f"There is no question to reply to. The task is {state.status}.")
    meant = [step for step in asking if name in (None, step.shown.name, step.shown.id)]
    if len(meant) != 1:
        names = ", ".join(step.shown.name for step in asking)
        raise InvalidRequest(f"step: name one of the steps that are asking: {names}.")
    return meant[0]
