"""Pages for tasks: the list, a task's page and timeline, and its actions."""

from msgspec import Struct

from piecework.server.db.pagination import PageRequest
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.engine.orders import Submission
from piecework.server.engine.watcher import is_finished
from piecework.server.http.request import whole_number
from piecework.server.http.responses import events_response
from piecework.server.tasks.state import Fields, TaskState
from piecework.server.web.amounts import format_amount
from piecework.server.web.buying import chats, controls, graph, task_form
from piecework.server.web.buying.controls import Control
from piecework.server.web.buying.graph import lay_out
from piecework.server.web.buying.page_inputs import input_with_pages
from piecework.server.web.forms import Form
from piecework.server.web.request import WebRequest
from piecework.server.web.responses import View, redirect, render_page
from piecework.server.web.routing import action, page
from piecework.server.web.values import Attachment, values_of
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, TooLarge
from piecework_schemas.files import SEND_AS_FILE
from piecework_schemas.refunds import Contest, ContestRequest, RefundRequest
from piecework_schemas.requests import Reply, TaskRequest
from piecework_schemas.tasks import FINISHED, Attempt, Event, Question, RatingRequest, Step, Task

#: Step statuses that an attempt's event already shows.
_IMPLIED = ("verifying", "completed", "input_required")
#: Shorter than the time after which proxies close an idle connection.
_WATCH_SECONDS = 20
#: Long enough for a quick agent's answer to be on the page that follows.
_ANSWER_SECONDS = 1


class TimelineItem(Struct, frozen=True):
    event: Event
    #: Since the task was accepted.
    seconds: float
    detail: str | None


def timeline(state: TaskState) -> list[TimelineItem]:
    steps = {step.shown.name: step.shown for step in state.steps}
    attempts = {name: iter(step.attempts) for name, step in steps.items()}
    moments = []
    for event in filter(_is_shown, state.events):
        name = event.step or ""
        attempt = next(attempts[name], None) if event.type == "attempt" else None
        seconds = max(0, (event.at - state.events[0].at).total_seconds())
        moments.append(TimelineItem(event, seconds, _detail(event, steps.get(name), attempt)))
    return moments


def _is_shown(event: Event) -> bool:
    if event.type == "task":
        return event.status in ("pending", "planning", *FINISHED)
    if event.status == "executing" and (event.step or "").endswith("]"):
        # The runs of a `for_each` all start with their step.
        return False
    return event.type == "attempt" or event.status not in _IMPLIED


def _detail(event: Event, step: Step | None, attempt: Attempt | None) -> str | None:
    if attempt:
        return attempt.detail
    return step.error.detail if step and step.error and event.status == step.status else None


class ReplyForm(Struct, frozen=True):
    question: Question
    #: Where it posts.
    action: str
    controls: list[Control]
    typed: Form
    files: dict[str, Attachment]


class Feedback(Struct, frozen=True):
    """The rating and the contest of a finished task."""

    stars: int | None
    contest: Contest | None
    #: Whether the time to contest it is still running, and it has not been given up.
    may_contest: bool


@page("/tasks/{id:str}")
async def task_page(request: WebRequest, id: str) -> View:
    market, caller, state = request.market, request.caller, await _state(request, id)
    task = await market.watcher.view(caller, id, state)
    task_request = None if task.erased_at else await market.orders.request_of(caller, id)
    receipt = await market.reports.receipt(caller, id)
    is_own = receipt.account == caller.account_name
    chat = task_request if is_own and task_request and chats.is_chat(task_request) else None
    return await render_page(
        request,
        "buying/task.html",
        task=task,
        task_request=task_request,
        receipt=receipt,
        is_own=is_own,
        progress=_progress(state),
        graph=lay_out(graph.nodes_of_task(state), request.titles),
        timeline=timeline(state),
        input=await values_of(
            request,
            task_request.input if task_request else {},
            request.market.catalog.fields_of(task.steps),
        ),
        output=await values_of(
            request,
            _latest_first(task),
            request.market.catalog.fields_of(reversed(task.steps)),
            download=f"/tasks/{task.id}/output",
        ),
        wanted=_wanted(request, task_request) if task_request else set(),
        replies=[await _reply_form(request, task, question) for question in task.questions],
        turns=await chats.turns_up_to(request, task, chat) if chat else [],
        last_turn=await market.orders.last_turn(id) if chat else None,
        feedback=await _feedback(request, task),
    )


@page("/tasks/{id:str}/events")
async def task_events(request: WebRequest, id: str) -> View:
    """For the page's script. The browser itself sends Last-Event-ID when it reconnects."""
    after = request.header(b"last-event-id") or request.query_params.get("after")
    return (await events_response(request, id, after)).to_asgi_response(None, request)


async def _state(request: WebRequest, id: str) -> TaskState:
    """Long-polls: the page's script sends `after`, and is answered once the progress differs."""
    seen = whole_number("after", request.query_params.get("after"), 0)
    return await request.market.watcher.state(
        request.caller, id, _WATCH_SECONDS, lambda now: _progress(now) != seen or is_finished(now)
    )


def _progress(state: TaskState) -> int:
    """Counts assigned agents too, because a started step can get its agent with no event."""
    assigned = sum(step.shown.agent is not None for step in state.steps)
    return len(state.events) * (limits.TASK_STEPS + limits.WORKFLOW_STEPS + 1) + assigned


def _latest_first(task: Task) -> Fields:
    """The last step's output comes first, since it is what the customer asked for."""
    names = [name for step in reversed(task.steps) for name in step.output or ()]
    return {name: task.output[name] for name in (*names, *task.output) if name in task.output}


def _wanted(request: WebRequest, task_request: TaskRequest) -> set[str]:
    return {
        entry.name
        for entry in map(request.market.dictionary.find, task_request.want or ())
        if entry
    }


def _fields_of_step(request: WebRequest, task: Task, step_id: str) -> Dictionary:
    return request.market.catalog.fields_of(step for step in task.steps if step.id == step_id)


async def _reply_form(request: WebRequest, task: Task, question: Question) -> ReplyForm:
    step_id = next(step.id for step in task.steps if step.name == question.step)
    action, refusal = f"/tasks/{task.id}/steps/{step_id}/reply", request.rejected_form
    typed = refusal.form if refusal and refusal.action == action else Form()
    asked = controls.controls_for(_fields_of_step(request, task, step_id), question.fields)
    files = await controls.files_chosen(request, asked, typed)
    return ReplyForm(question, action, asked, typed, files)


async def _feedback(request: WebRequest, task: Task) -> Feedback | None:
    if not task.finished_at:
        return None
    market, caller = request.market, request.caller
    stars = await market.tasks.stars(caller, task.id)
    contests = await market.contests.page(caller, PageRequest(None, 1), task_id=task.id)
    can_contest = await market.contests.can_open(task.id, task.finished_at)
    return Feedback(stars, next(iter(contests.items), None), can_contest)


@action("/tasks/{id:str}/cancel")
async def cancel_task(request: WebRequest, id: str) -> View:
    await request.market.commands.cancel(request.caller, id)
    return redirect(request, f"/tasks/{id}")


@action("/tasks/{id:str}/steps/{step:str}/reply", most_bytes=limits.FORM_BYTES)
async def reply_to_step(request: WebRequest, id: str, step: str) -> View:
    task = await request.market.watcher.wait(request.caller, id, 0)
    input = await input_with_pages(request, _fields_of_step(request, task, step))
    reply = request.posted.read(Reply, "message", "question", input=input, step=step)
    if len(wire.encode(reply)) > limits.TASK_BYTES:
        raise TooLarge(f"A reply may be {limits.TASK_BYTES:,} bytes at most. {SEND_AS_FILE}")
    await request.market.commands.reply(request.caller, id, reply, _ANSWER_SECONDS)
    return redirect(request, f"/tasks/{id}", "Your reply is sent.")


@action("/tasks/{id:str}/next", most_bytes=limits.TASK_BYTES)
async def take_turn(request: WebRequest, id: str) -> View:
    """Repeat the request with a new message. The button names `max_price`, so no quote is made."""
    form, earlier = request.posted, await request.market.orders.request_of(request.caller, id)
    if not form["message"]:
        raise InvalidRequest("message: write something first.")
    input = earlier.input | {chats.MESSAGE_FIELD: form["message"]}
    changes = {"input": input, "max_price": form["max_price"], "after": id}
    task_request = task_form.request_from(wire.to_plain(earlier) | changes)
    submission = Submission(
        request.caller, task_request, request.form_idempotency_key, _ANSWER_SECONDS
    )
    return redirect(request, f"/tasks/{(await request.market.intake.submit(submission)).id}")


@action("/tasks/{id:str}/erase")
async def erase_task(request: WebRequest, id: str) -> View:
    """A chat turn's page shows the whole conversation, so its button erases all of it."""
    if name := await chats.own_conversation(request, id):
        await request.market.retention.erase_conversation(request.caller, name)
        return redirect(request, f"/tasks/{id}", "The conversation is erased.")
    await request.market.retention.erase(request.caller, id)
    return redirect(request, f"/tasks/{id}")


@action("/tasks/{id:str}/rating")
async def rate_task(request: WebRequest, id: str) -> View:
    rating = request.posted.read(RatingRequest, stars=request.posted.whole_number("stars"))
    await request.market.ratings.rate(request.caller, id, rating.stars)
    return redirect(request, f"/tasks/{id}", "Thank you. Your rating is saved.")


@action("/tasks/{id:str}/contest")
async def contest_task(request: WebRequest, id: str) -> View:
    reason = request.posted.read(ContestRequest, "reason").reason
    await request.market.contests.open(request.caller, id, reason)
    return redirect(
        request, f"/tasks/{id}", "The operator has your dispute, and will decide on it."
    )


@action("/tasks/{id:str}/refunds", "operator")
async def refund_task(request: WebRequest, id: str) -> View:
    asked = request.posted.read(RefundRequest, "reason", "amount", "step")
    market, caller, once = request.market, request.caller, request.form_idempotency_key
    disputes = await market.contests.page(caller, PageRequest(None, 1), status="open", task_id=id)
    if disputes.items:
        await market.contests.decide(caller, disputes.items[0].id, asked, once)
    # After a decision this only replays its refund, since the key is the same.
    refund = await market.refunds.refund(caller, id, asked, once)
    refunded = format_amount(refund.amount, market.settings.currency)
    return redirect(request, f"/tasks/{id}", f"{refunded} is back in the customer's wallet.")


ROUTES = (
    task_page,
    task_events,
    cancel_task,
    reply_to_step,
    take_turn,
    erase_task,
    rate_task,
    contest_task,
    refund_task,
)
