"""Questions from agents: a step waits for its customer's reply, and the wait is not billed."""

from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace
from sqlalchemy import select

from piecework.rules.attempt_results import printable
from piecework.server.db.database import IgnoringOutage
from piecework.server.db.tables.tasks import replies
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import StepState
from piecework_schemas import limits, wire
from piecework_schemas.messages import Exchanged, Inquiry
from piecework_schemas.requests import Reply
from piecework_schemas.tasks import Question

#: How late a reply is noticed when its signal is lost.
_POLL_SECONDS = 10


def ask(task: LiveTask, step: StepState, inquiry: Inquiry, deps: ExecutorDeps) -> None:
    # Nobody replies to a probe.
    seconds = 0 if task.order.probe_for else deps.settings.reply_seconds
    expires_at = deps.clock.now() + timedelta(seconds=seconds)
    text = printable(inquiry.question, limits.DESCRIPTION_CHARS)
    id = f"question{step.shown.id.removeprefix('step')}_{len(step.replies) + 1}"
    step.question = Question(step.shown.name, text, inquiry.fields, expires_at, id)
    step.continuation = inquiry.continuation
    task.move_step(step, "input_required")
    deps.webhooks.task_at_rest(task)


async def await_reply(
    task: LiveTask, step: StepState, question: Question, deps: ExecutorDeps
) -> bool:
    """Return whether a reply came before the question expired or the task was stopped."""
    await deps.journal.save(task)
    task.at_rest.set()
    while not task.stop.reason:
        wakeup = task.wakeup()
        if reply := await _stored_reply(step, deps):
            step.replies += (
                Exchanged(question.text, reply.message, reply.input, step.continuation),
            )
            step.question = step.continuation = None
            task.move_step(step, "executing")
            return True
        if (left := (question.expires_at - deps.clock.now()).total_seconds()) <= 0:
            break
        with suppress(TimeoutError):
            async with task.stop.within(min(left, _POLL_SECONDS)):
                await wakeup.wait()
    if step.continuation:
        version = task.versions[step.plan.candidates[step.turn]]
        await deps.dispatcher.http_dispatcher.abandon(version, step.continuation)
    step.question = step.continuation = None
    return False


def drop_continuations(step: StepState) -> None:
    """The next candidate gets the replies, but not the previous agent's continuation tokens."""
    step.replies = tuple(replace(reply, continuation=None) for reply in step.replies)


async def _stored_reply(step: StepState, deps: ExecutorDeps) -> Reply | None:
    query = select(replies.c.reply).where(
        replies.c.step_id == step.shown.id, replies.c.round == len(step.replies)
    )
    with IgnoringOutage():
        async with deps.database.connection() as connection:
            if stored := await connection.scalar(query):
                return wire.load(stored, Reply)
    return None
