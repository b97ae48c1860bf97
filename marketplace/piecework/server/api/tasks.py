"""Routes for tasks and quotes: ordering, following, traces and erasure."""

from litestar import Response, get, post
from litestar.params import FromPath
from litestar.response import ServerSentEvent

from piecework.server.engine.orders import Submission
from piecework.server.engine.task_list import filter_in
from piecework.server.http.openapi import IDEMPOTENCY_KEY, PAGED, PREFER, Parameter, query, tagged
from piecework.server.http.request import ApiRequest
from piecework.server.http.responses import events_response, streamed_response, task_response
from piecework_schemas import limits
from piecework_schemas.pages import Page
from piecework_schemas.quotes import Quote, QuotedRequest
from piecework_schemas.requests import Reply, TaskRequest
from piecework_schemas.tasks import FINISHED, Task, TaskSummary
from piecework_schemas.traces import AttemptLog, AttemptSummary, FailedUndo, Routing, Trace

_LAST_EVENT_ID = Parameter("Last-Event-ID", "header", "Resumes after this event.")
_FILTERS = (
    query("metadata.KEY", "With a key in place of `KEY`: that label's value. Give any number."),
    query("q", "A task's id, or words that are all in its input, labels, capabilities or agents."),
    query("status", "One status, or several with commas between them."),
    query("capability", "A capability that one of its steps used."),
    query("agent", "A listing that had one of its steps, as ACCOUNT/NAME."),
    query("key", "The id of the API key that ordered it."),
    query("conversation", "The name of its conversation."),
    query("from", "The first day, in the account's time zone, or a time in ISO 8601."),
    query("to", "The last day, which is included, or a time, which is not."),
)


@post("/v1/tasks", takes=TaskRequest, reads=[PREFER, IDEMPOTENCY_KEY], also=[202])
async def create_task(request: ApiRequest) -> Response[Task]:
    """Runs a task. Answers 201 if it has finished, whatever its status, and otherwise 202."""
    key = request.idempotency_key()
    submission = Submission(
        request.caller,
        await request.read_with_input(TaskRequest),
        key and request.caller.own_name(key),
        request.wait_seconds(),
    )
    task = await request.market.intake.submit(submission)
    status = 201 if task.status in FINISHED else 202
    return await task_response(task, status, location=f"/v1/tasks/{task.id}")


@post("/v1/quotes", takes=TaskRequest)
async def create_quote(request: ApiRequest) -> Quote:
    """Plans and prices a task, free of charge. Post `{"quote": id}` to `/v1/tasks` to accept."""
    asked = await request.read_with_input(TaskRequest)
    return await request.market.intake.quote(request.caller, asked)


@get("/v1/quotes/{id:str}")
async def get_quote(request: ApiRequest, id: FromPath[str]) -> QuotedRequest:
    """A quote with its request, and the id of its task once it has been accepted."""
    return await request.market.orders.quote_of(request.caller, id)


@get("/v1/tasks", reads=[*_FILTERS, *PAGED])
async def list_tasks(request: ApiRequest) -> Page[TaskSummary]:
    """Lists the account's tasks, newest first. A page may be short, and still have a `next`."""
    asked = filter_in(request.query_params.multi_items())
    return await request.market.task_list.page(request.caller, request.page_request(), asked)


@get("/v1/tasks/{id:str}", lane="polls", reads=[PREFER])
async def get_task(request: ApiRequest, id: FromPath[str]) -> Response[Task]:
    """A task's state, output and receipt."""
    request.caller.require("read", "buy")
    task = await request.market.watcher.wait(request.caller, id, request.wait_seconds())
    return await task_response(task)


@get("/v1/tasks/{id:str}/request")
async def get_task_request(request: ApiRequest, id: FromPath[str]) -> TaskRequest:
    """The input and options that a task ran with, in a form that can be posted again."""
    return await request.market.orders.request_of(request.caller, id)


@get("/v1/tasks/{id:str}/events", lane="polls", reads=[_LAST_EVENT_ID])
async def stream_task_events(request: ApiRequest, id: FromPath[str]) -> ServerSentEvent:
    """A task's events from its start, as server-sent events. The stream ends with the task."""
    return await events_response(request, id, request.header(b"last-event-id"))


@post("/v1/tasks/{id:str}/cancel", status_code=200)
async def cancel_task(request: ApiRequest, id: FromPath[str]) -> Response[Task]:
    """Cancels a task. A step that has been sent costs what it has run up."""
    return await task_response(await request.market.commands.cancel(request.caller, id))


@post("/v1/tasks/{id:str}/reply", status_code=200, takes=Reply, reads=[PREFER])
async def reply_to_task(request: ApiRequest, id: FromPath[str]) -> Response[Task]:
    """Answers the question of a task whose status is `input_required`."""
    market, caller, seconds = request.market, request.caller, request.wait_seconds()
    reply = await request.read_with_input(Reply)
    return await task_response(await market.commands.reply(caller, id, reply, seconds))


@get("/v1/traces/{id:str}")
async def get_trace(request: ApiRequest, id: FromPath[str]) -> Response[Trace]:
    """The input, output, time and outcome of each attempt that the account ordered or made.

    An unverified output, and the input of an undo, are shown only to its seller and the operator.
    """
    return await streamed_response(request.market.traces.json(request.caller, id))


@get("/v1/attempts", reads=PAGED)
async def list_attempts(request: ApiRequest) -> Page[AttemptSummary]:
    """Lists the attempts that the account's agents made, newest first."""
    return await request.market.traces.sold(request.caller, request.page_request())


@get("/v1/attempts/{id:str}/log")
async def get_attempt_log(request: ApiRequest, id: FromPath[str]) -> AttemptLog:
    """What the account's agent logged during an attempt, with any traceback."""
    return await request.market.traces.log(request.caller, id)


@post("/v1/attempts/{id:str}/result", status_code=204, takes=dict, granted=True)
async def post_result(request: ApiRequest, id: FromPath[str]) -> None:
    """Takes the result, error, question or progress of an HTTP agent that has answered 202.

    The agent sends its assignment's `result_token` in place of a key.
    """
    body = await request.read_bytes(limits.RESULT_BYTES)
    await request.market.long_work.accept(request.auth, id, body)


@get("/v1/tasks/{id:str}/routing")
async def list_task_routing(request: ApiRequest, id: FromPath[str]) -> Page[Routing]:
    """For each step, who was considered and why each won or lost."""
    return await request.market.traces.routing(request.caller, id)


@post("/v1/tasks/{id:str}/erase", status_code=200)
async def erase_task(request: ApiRequest, id: FromPath[str]) -> Task:
    """Erases a finished task's data for good, and waives contesting it. Its receipt stays."""
    return await request.market.retention.erase(request.caller, id)


@get("/v1/failed-undos", reads=PAGED)
async def list_failed_undos(request: ApiRequest) -> Page[FailedUndo]:
    """Lists the steps whose effects could not be reversed. For the operator."""
    return await request.market.failed_undos.page(request.caller, request.page_request())


@post("/v1/failed-undos/{id:str}/resolve", status_code=204)
async def resolve_failed_undo(request: ApiRequest, id: FromPath[str]) -> None:
    """Takes a failed undo off the list once it has been seen to. For the operator."""
    await request.market.failed_undos.resolve(request.caller, id)


ROUTES = (
    *tagged(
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
    ),
    *tagged(
        "Traces",
        get_trace,
        list_attempts,
        get_attempt_log,
        post_result,
        list_task_routing,
        erase_task,
        list_failed_undos,
        resolve_failed_undo,
    ),
)
