"""A step's wait for its customer's reply. No meter runs meanwhile."""

from contextlib import suppress
from datetime import timedelta

from msgspec.structs import replace
from sqlalchemy import select

from piecework.server.store.database import IgnoringOutage
from piecework.server.store.tables.tasks import replies
from piecework.server.tasks.executor.facilities import Facilities
from piecework.server.tasks.executor.findings import printable
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import StepState
from piecework_schemas import limits, wire
from piecework_schemas.messages import Exchanged, Inquiry
from piecework_schemas.requests import Reply
from piecework_schemas.tasks import Question

#: How late a reply is noticed when its signal is lost.
_POLL_SECONDS = 10


def pose(task: LiveTask, step: StepState, inquiry: Inquiry, facilities: Facilities) -> None:
    expires_at = facilities.clock.now() + timedelta(seconds=facilities.settings.reply_seconds)
    text = printable(inquiry.question, limits.DESCRIPTION_CHARS)
    id = f"question{step.shown.id.removeprefix('step')}_{len(step.replies) + 1}"
    step.question = Question(step.shown.name, text, inquiry.fields, expires_at, id)
    step.continuation = inquiry.continuation
    task.move_step(step, "input_required")
    facilities.notices.task_at_rest(task)


async def await_reply(
    task: LiveTask, step: StepState, question: Question, facilities: Facilities
) -> bool:
    """Whether a reply came before the question expired or the task was stopped."""
    await facilities.journal.save(task)
    task.news.set()
    while not task.stop.reason:
        bell = task.bell()
        if reply := await _stored_reply(step, facilities):
            step.replies += (
                Exchanged(question.text, reply.message, reply.input, step.continuation),
            )
            step.question = step.continuation = None
            task.move_step(step, "executing")
            return True
        if (left := (question.expires_at - facilities.clock.now()).total_seconds()) <= 0:
            break
        with suppress(TimeoutError):
            async with task.stop.within(min(left, _POLL_SECONDS)):
                await bell.wait()
    if step.continuation:
        version = task.versions[step.plan.candidates[step.turn]]
        await facilities.courier.dialler.abandon(version, step.continuation)
    step.question = step.continuation = None
    return False


def pass_to_rival(step: StepState) -> None:
    """A rival hears the replies, but not what another agent keeps in order to carry on."""
    step.replies = tuple(replace(reply, continuation=None) for reply in step.replies)


async def _stored_reply(step: StepState, facilities: Facilities) -> Reply | None:
    query = select(replies.c.reply).where(
        replies.c.step_id == step.shown.id, replies.c.round == len(step.replies)
    )
    with IgnoringOutage():
        async with facilities.database.connection() as connection:
            if stored := await connection.scalar(query):
                return wire.load(stored, Reply)
    return None
