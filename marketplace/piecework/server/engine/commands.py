"""Cancellations and replies for a running task.

Each is stored first. A signal then tells the process that owns the task to read it.
"""

from dataclasses import dataclass

from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.bus.signals import Signals
from piecework.server.catalog.catalog import Catalog
from piecework.server.db.database import Database
from piecework.server.db.tables.tasks import replies
from piecework.server.engine import leases
from piecework.server.engine.watcher import Watcher, is_finished
from piecework.server.files.access import FileAccess
from piecework.server.tasks import queries
from piecework.server.tasks.state import StepState, TaskState
from piecework_schemas import wire
from piecework_schemas.errors import Conflict, InvalidRequest
from piecework_schemas.requests import Reply
from piecework_schemas.tasks import Task

#: How long a cancellation or a reply waits to take effect, so that its response shows the effect.
_EFFECT_SECONDS = 5


@dataclass(frozen=True, kw_only=True)
class TaskCommands:
    database: Database
    signals: Signals
    catalog: Catalog
    file_access: FileAccess
    watcher: Watcher

    async def cancel(self, caller: Caller, task_id: str) -> Task:
        (caller := caller.for_changes()).require("buy")
        async with self.database.connection() as connection:
            await leases.request_cancel(connection, queries.visible(caller, task_id))
        await self.signals.send("mail", [task_id])
        return await self.watcher.wait(caller, task_id, _EFFECT_SECONDS, is_finished)

    async def reply(self, caller: Caller, task_id: str, reply: Reply, wait_seconds: float) -> Task:
        """Wait until the task has taken the reply, and then for up to `wait_seconds` more."""
        question = (await self._store_reply(caller, task_id, reply)).question
        await self.signals.send("mail", [task_id])

        def has_taken_reply(state: TaskState) -> bool:
            return all(step.question != question for step in state.steps)

        task = await self.watcher.wait(caller, task_id, _EFFECT_SECONDS, has_taken_reply)
        return await self.watcher.wait(caller, task_id, wait_seconds) if wait_seconds else task

    async def _store_reply(self, caller: Caller, task_id: str, reply: Reply) -> StepState:
        """Return the step that the reply is for."""
        (caller := caller.for_changes()).require("buy")
        async with self.database.connection() as connection:
            step = _asking(await queries.state_of(connection, caller, task_id), reply)
            asker = step.plan.candidates[step.turn]
            version = (await self.catalog.load(connection, [asker]))[asker]
        capability = version.offers[step.plan.capability].capability
        fields = self.catalog.dictionary.for_capability(capability)
        input = await fields.checked_input(reply.input, caller.account_id)
        if files := self.file_access.named_in(input, fields):
            await self.file_access.require_owned(caller.account_id, files)
        async with self.database.connection() as connection:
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
