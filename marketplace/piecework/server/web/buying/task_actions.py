"""What can be done to a task from its page."""

from piecework.server.market import listing_access
from piecework.server.tasks import mail, orders
from piecework.server.tasks.submissions import Submission
from piecework.server.web.buying import chats, controls, sheets
from piecework.server.web.routing import action
from piecework.server.web.views import View, go_to
from piecework.server.web.visits import Visit
from piecework.server.web.wording import amount
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, TooLarge
from piecework_schemas.files import SEND_AS_FILE
from piecework_schemas.ratings import RatingRequest
from piecework_schemas.refunds import ContestRequest, RefundRequest
from piecework_schemas.requests import Reply

#: Long enough for a quick agent's answer to be on the page that follows.
_ANSWER_SECONDS = 1


@action("/tasks/{id:str}/cancel")
async def cancel_task(visit: Visit, id: str) -> View:
    await mail.cancel(visit.market, visit.caller, id)
    return go_to(visit, f"/tasks/{id}")


@action("/tasks/{id:str}/steps/{step:str}/reply", most_bytes=limits.FORM_BYTES)
async def reply_to_step(visit: Visit, id: str, step: str) -> View:
    input = await controls.posted_input(visit)
    reply = visit.posted.read(Reply, "message", "question", input=input, step=step)
    if len(wire.encode(reply)) > limits.TASK_BYTES:
        raise TooLarge(f"A reply may be {limits.TASK_BYTES:,} bytes at most. {SEND_AS_FILE}")
    await mail.reply(visit.market, visit.caller, id, reply, _ANSWER_SECONDS)
    return go_to(visit, f"/tasks/{id}", "Your reply is sent.")


@action("/tasks/{id:str}/next", most_bytes=limits.TASK_BYTES)
async def take_turn(visit: Visit, id: str) -> View:
    """The same request with a new message. In place of a quote, its button names `max_price`."""
    form, earlier = visit.posted, await orders.request_of(visit.market, visit.caller, id)
    if not form["message"]:
        raise InvalidRequest("message: write something first.")
    input = earlier.input | {chats.SAID: form["message"]}
    changes = {"input": input, "max_price": form["max_price"], "after": id}
    request = sheets.request_from(wire.to_plain(earlier) | changes)
    submission = Submission(visit.caller, request, visit.once, _ANSWER_SECONDS)
    return go_to(visit, f"/tasks/{(await visit.market.intake.submit(submission)).id}")


@action("/tasks/{id:str}/erase")
async def erase_task(visit: Visit, id: str) -> View:
    """The page of a chat's turn shows the conversation, so its button erases all of that."""
    if name := await chats.own_conversation(visit, id):
        await visit.market.retention.erase_conversation(visit.caller, name)
        return go_to(visit, f"/tasks/{id}", "The conversation is erased.")
    await visit.market.retention.erase(visit.caller, id)
    return go_to(visit, f"/tasks/{id}")


@action("/tasks/{id:str}/rating")
async def rate_task(visit: Visit, id: str) -> View:
    rating = visit.posted.read(RatingRequest, stars=visit.posted.whole_number("stars"))
    await listing_access.rate_task(visit.market, visit.caller, id, rating.stars)
    return go_to(visit, f"/tasks/{id}", "Thank you. Your rating is saved.")


@action("/tasks/{id:str}/contest")
async def contest_task(visit: Visit, id: str) -> View:
    reason = visit.posted.read(ContestRequest, "reason").reason
    await visit.market.contests.open(visit.caller, id, reason)
    return go_to(visit, f"/tasks/{id}", "The operator has your contest, and will decide on it.")


@action("/tasks/{id:str}/refunds", "operator")
async def refund_task(visit: Visit, id: str) -> View:
    asked = visit.posted.read(RefundRequest, "reason", "amount", "step")
    refund = await visit.market.refunds.refund(visit.caller, id, asked, visit.once)
    refunded = amount(refund.amount, visit.market.settings.currency)
    return go_to(visit, f"/tasks/{id}", f"{refunded} is back in the customer's wallet.")


ROUTES = (cancel_task, reply_to_step, take_turn, erase_task, rate_task, contest_task, refund_task)
