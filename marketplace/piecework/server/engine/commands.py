"""Cancellations and replies for a running task.

Each is stored first. A signal then tells the process that owns the task to read it.
"""

from typing import TYPE_CHECKING

from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.db.tables.tasks import replies
from piecework.server.engine import leases
from piecework.server.engine.watcher import is_finished
from piecework.server.tasks import queries
from piecework.server.tasks.state import StepState, TaskState
from piecework_schemas import wire
from piecework_schemas.errors import Conflict, InvalidRequest
from piecework_schemas.requests import Reply
from piecework_schemas.tasks import Task

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace

#: How long a cancellation or a reply waits to take effect, so that its response shows the effect.
_MAIL_SECONDS = 5


async def cancel(market: "Marketplace", caller: Caller, task_id: str) -> Task:
    caller.require("buy")
    async with market.database.connection() as connection:
        await leases.request_cancel(connection, queries.visible(caller, task_id))
    await market.signals.send("mail", [task_id])
    return await market.watcher.wait(caller, task_id, _MAIL_SECONDS, is_finished)


async def reply(
    market: "Marketplace", caller: Caller, task_id: str, reply: Reply, wait_seconds: float
) -> Task:
    """The task once it has moved past that question, and then is at rest or the wait is over."""
    question = (await _leave(market, caller, task_id, reply)).question
    await market.signals.send("mail", [task_id])

    def is_taken_up(state: TaskState) -> bool:
        return all(step.question != question for step in state.steps)

    task = await market.watcher.wait(caller, task_id, _MAIL_SECONDS, is_taken_up)
    return await market.watcher.wait(caller, task_id, wait_seconds) if wait_seconds else task


async def _leave(market: "Marketplace", caller: Caller, task_id: str, reply: Reply) -> StepState:
    """Returns the step that it is for."""
    input = await market.dictionary.checked_input(reply.input, caller.account_id)
    if files := market.file_access.named_in(input):
        await market.file_access.require_owned(caller.account_id, files)
    caller.require("buy")
    async with market.database.connection() as connection:
        step = _asking(await queries.state_of(connection, caller, task_id), reply)
        # Validation has removed the nulls, which may have left the reply empty.
        await _store(
            connection, step, wire.convert({"message": reply.message, "input": input}, Reply)
        )
    return step


async def _store(connection: AsyncConnection, step: StepState, reply: Reply) -> None:
    row = {"step_id": step.shown.id, "round": len(step.replies), "reply": wire.encode(reply)}
    if not (
        await connection.execute(insert(replies).values(row).on_conflict_do_nothing())
    ).rowcount:
        raise Conflict("This question has had its reply already.")


def _asking(state: TaskState, reply: Reply) -> StepState:
    if not any(step.question for step in state.steps):
        raise Conflict(f"There is no question to reply to. The task is {state.status}.")
    asking = [s for s in state.steps if s.question and reply.question in (None, s.question.id)]
    if not asking:
        raise Conflict(
            "That question is not open, so this reply was not sent. "
            "Read the task's current question, and reply to that."
        )
    meant = [step for step in asking if reply.step in (None, step.shown.name, step.shown.id)]
    if len(meant) != 1:
        names = ", ".join(step.shown.name for step in asking)
        raise InvalidRequest(f"step: name one of the steps that are asking: {names}.")
    return meant[0]
