"""Ordering tasks, and following them."""

from collections.abc import AsyncIterator
from contextlib import suppress

from litestar import Response, get, post
from litestar.params import FromPath
from litestar.response import ServerSentEvent, ServerSentEventMessage

from piecework.server.api.answers import task_answer
from piecework.server.api.calls import Call, whole_number
from piecework.server.api.reference import IDEMPOTENCY_KEY, PAGED, PREFER, Parameter, tagged
from piecework.server.tasks import mail, orders, records
from piecework.server.tasks.submissions import Submission
from piecework_schemas import wire
from piecework_schemas.errors import Unauthenticated
from piecework_schemas.pages import Page
from piecework_schemas.quoted_requests import QuotedRequest
from piecework_schemas.quotes import Quote
from piecework_schemas.requests import Reply, TaskRequest
from piecework_schemas.tasks import FINISHED, Event, Task, TaskSummary

_LAST_EVENT_ID = Parameter("Last-Event-ID", "header", "Resumes after this event.")


@post("/v1/tasks", takes=TaskRequest, reads=[PREFER, IDEMPOTENCY_KEY], also=[202])
async def create_task(request: Call) -> Response[Task]:
    """Runs a task. Answers 201 if it has finished, whatever its status, and otherwise 202."""
    submission = Submission(
        request.caller,
        await request.read_with_input(TaskRequest),
        request.idempotency_key(),
        request.wait_seconds(),
    )
    task = await request.market.intake.submit(submission)
    status = 201 if task.status in FINISHED else 202
    return await task_answer(task, status, location=f"/v1/tasks/{task.id}")


@post("/v1/quotes", takes=TaskRequest)
async def create_quote(request: Call) -> Quote:
    """Plans and prices a task, free of charge. Post `{"quote": id}` to `/v1/tasks` to accept."""
    asked = await request.read_with_input(TaskRequest)
    return await request.market.intake.quote(request.caller, asked)


@get("/v1/quotes/{id:str}")
async def get_quote(request: Call, id: FromPath[str]) -> QuotedRequest:
    """A quote with its request, and the id of its task once it has been accepted."""
    return await orders.quote_of(request.market, request.caller, id)


@get("/v1/tasks", reads=PAGED)
async def list_tasks(request: Call) -> Page[TaskSummary]:
    """Lists the account's tasks, newest first."""
    async with request.market.database.connection() as connection:
        return await records.page(connection, request.caller, request.window())


@get("/v1/tasks/{id:str}", reads=[PREFER])
async def get_task(request: Call, id: FromPath[str]) -> Response[Task]:
    """A task's state, output and receipt."""
    request.caller.require("read", "buy")
    task = await request.market.watcher.wait(request.caller, id, request.wait_seconds())
    return await task_answer(task)


@get("/v1/tasks/{id:str}/request")
async def get_task_request(request: Call, id: FromPath[str]) -> TaskRequest:
    """The input and options that a task ran with, in a form that can be posted again."""
    return await orders.request_of(request.market, request.caller, id)


@get("/v1/tasks/{id:str}/events", reads=[_LAST_EVENT_ID])
async def stream_task_events(request: Call, id: FromPath[str]) -> ServerSentEvent:
    """A task's events from its start, as server-sent events. The stream ends with the task."""
    market, caller = request.market, request.caller
    caller.require("read", "buy")
    after = whole_number("Last-Event-ID", request.header(b"last-event-id"), 0)
    async with market.database.connection() as connection:
        await records.state_of(connection, caller, id)
    return ServerSentEvent(_messages(market.watcher.events(caller, id, after)))


@post("/v1/tasks/{id:str}/cancel", status_code=200)
async def cancel_task(request: Call, id: FromPath[str]) -> Response[Task]:
    """Cancels a task. A step that has been sent costs what it has run up."""
    return await task_answer(await mail.cancel(request.market, request.caller, id))


@post("/v1/tasks/{id:str}/reply", status_code=200, takes=Reply, reads=[PREFER])
async def reply_to_task(request: Call, id: FromPath[str]) -> Response[Task]:
    """Answers the question of a task whose status is `input_required`."""
    market, caller, seconds = request.market, request.caller, request.wait_seconds()
    reply = await request.read_with_input(Reply)
    return await task_answer(await mail.reply(market, caller, id, reply, seconds))


async def _messages(events: AsyncIterator[Event | None]) -> AsyncIterator[ServerSentEventMessage]:
    """The stream just ends if its key is revoked. The client hears why when it reconnects."""
    with suppress(Unauthenticated):
        async for event in events:
            if event:
                data = wire.encode(event).decode()
                yield ServerSentEventMessage(data, event.type, event.id, sep="\n")
            else:
                yield ServerSentEventMessage(None, comment="waiting", sep="\n")


ROUTES = tagged(
    "Tasks",
    create_task,
    create_quote,
    get_quote,
    list_tasks,
    get_task,
    get_task_request,
    stream_task_events,
    cancel_task,
    reply_to_task,
)
