"""The routes under /openai/v1."""

from typing import Any, cast

from litestar import Request, Response, get, post, route
from litestar.params import FromPath
from litestar.response import Stream

from piecework.server.api.calls import Call, whole_number
from piecework.server.api.problems import HttpProblem, problem_for
from piecework.server.api.reference import EVENTS, FOREIGN, JSON, tagged
from piecework.server.doors.counter import TASK_HEADERS, CallCounter
from piecework_adapters.doors import chat_door
from piecework_adapters.doors.results import is_retryable
from piecework_schemas import limits, wire
from piecework_schemas.errors import NotFound, PieceworkError, quoted
from piecework_schemas.names import is_id

#: The official clients obey this. Without it they send a request again after any 409 or 5xx.
_SHOULD_RETRY = "x-should-retry"
_RETRY_COUNT = "x-stainless-retry-count"
#: A client that keeps cookies shows by this one which tasks' answers it has received.
_RECEIVED = "piecework-received"
_TASKS_IN_COOKIE = 20


def _refusal(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    plain = problem_for(request, error)
    problem = wire.load(plain.content, HttpProblem)
    headers = dict(plain.headers)
    if request.method == "POST":
        may_retry = isinstance(error, PieceworkError) and is_retryable(error)
        headers[_SHOULD_RETRY] = str(may_retry).lower()
    body = chat_door.error_body(problem.status, problem.code, problem.detail)
    return _json(body, problem.status, headers)


_IN_OPENAI_ERRORS: dict[str, Any] = {"exception_handlers": {Exception: _refusal}, "foreign": True}


@get("/openai/v1/models", gives=[JSON], **_IN_OPENAI_ERRORS)
async def list_models(request: Call) -> Response[bytes]:
    """The capabilities, as OpenAI lists models."""
    return _json(await chat_door.models(CallCounter(request)))


@get("/openai/v1/models/{id:str}", gives=[JSON], **_IN_OPENAI_ERRORS)
async def get_model(request: Call, id: FromPath[str]) -> Response[bytes]:
    """One capability as a model, with the JSON Schemas of its input and output."""
    return _json(chat_door.model_of(await CallCounter(request).display.offering(id, None)))


@post(
    "/openai/v1/chat/completions",
    status_code=200,
    takes=FOREIGN,
    gives=[JSON, EVENTS],
    reads=TASK_HEADERS,
    **_IN_OPENAI_ERRORS,
)
async def complete_chat(request: Call) -> Response[bytes]:
    """Runs the capability that `model` names on the messages, as a chat completion."""
    request.caller.require("buy")
    body = await request.read_bytes(limits.TASK_BYTES)
    tries = request.headers.get(_RETRY_COUNT)
    received = tuple(filter(is_id, request.cookies.get(_RECEIVED, "").split(".")))
    completion = chat_door.Completion(
        CallCounter(request),
        body,
        retries=whole_number(_RETRY_COUNT, tries, 0) if tries else None,
        received=received,
    )
    response = await _answer(completion)
    latest = (*received, completion.task_id)[-_TASKS_IN_COOKIE:]
    response.set_cookie(_RECEIVED, ".".join(latest), httponly=True)
    return response


async def _answer(completion: chat_door.Completion) -> Response[bytes]:
    try:
        answer = await completion.answer()
    except chat_door.NoCompletion as failure:
        return _json(failure.body, failure.status, {_SHOULD_RETRY: "false"})
    if isinstance(answer, dict):
        return _json(answer)
    headers = {"cache-control": "no-cache", "x-accel-buffering": "no"}
    return cast("Response[bytes]", Stream(answer, media_type="text/event-stream", headers=headers))


@route(
    "/openai/v1/{rest:path}",
    http_method=["GET", "POST"],
    include_in_schema=False,
    **_IN_OPENAI_ERRORS,
)
async def refuse_the_rest(rest: FromPath[str]) -> None:
    raise NotFound(f"There is no {quoted(rest)} here. Use chat completions.")


def _json(
    value: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response[bytes]:
    body = wire.encode(value)
    return Response(body, status_code=status, media_type="application/json", headers=headers)


ROUTES = tagged("OpenAI", list_models, get_model, complete_chat, refuse_the_rest)
