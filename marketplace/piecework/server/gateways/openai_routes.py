"""The OpenAI gateway's routes, under /openai/v1. Their errors are in OpenAI's format."""

from typing import Any, cast

from litestar import Request, Response, delete, get, post, route
from litestar.params import FromPath
from litestar.response import Stream

from piecework.server.gateways.backend import TASK_HEADERS, ServerBackend
from piecework.server.http.openapi import EVENTS, FOREIGN, JSON, query, tagged
from piecework.server.http.problems import HttpProblem, problem_response
from piecework.server.http.request import ApiRequest, whole_number
from piecework_adapters.gateways.openai import stored_responses
from piecework_adapters.gateways.openai.chat_completions import ChatCompletion
from piecework_adapters.gateways.openai.errors import NoResult, error_body
from piecework_adapters.gateways.openai.models import model_of, models
from piecework_adapters.gateways.openai.responses import ModelResponse
from piecework_adapters.gateways.openai.retries import Sender
from piecework_adapters.gateways.payloads import is_retryable
from piecework_schemas import limits, wire
from piecework_schemas.errors import InvalidRequest, NotFound, PieceworkError, quoted
from piecework_schemas.names import is_id

#: The official clients obey this. Without it they send a request again after any 409 or 5xx.
_SHOULD_RETRY = "x-should-retry"
_RETRY_COUNT = "x-stainless-retry-count"
#: A client that keeps cookies shows by this one which tasks' answers it has received.
_RECEIVED = "piecework-received"
_TASKS_IN_COOKIE = 20
_AGENT = query("agent", "Describes this listing's offer of it.")
_RESPONSE = "/openai/v1/responses/{id:str}"


def _openai_error(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    plain = problem_response(request, error)
    problem = wire.load(plain.content, HttpProblem)
    status, headers = problem.status, dict(plain.headers)
    if request.method == "POST":
        may_retry = isinstance(error, PieceworkError) and is_retryable(error)
        headers[_SHOULD_RETRY] = str(may_retry).lower()
        if not may_retry:
            sender = Sender(is_ai_sdk=_is_ai_sdk(request.headers.get("user-agent")))
            status = sender.final_status(status)
    return _json(error_body(status, problem.code, problem.detail), status, headers)


_IN_OPENAI_ERRORS: dict[str, Any] = {
    "exception_handlers": {Exception: _openai_error},
    "foreign": True,
}
_CALLS_A_MODEL: dict[str, Any] = _IN_OPENAI_ERRORS | {
    "status_code": 200,
    "takes": FOREIGN,
    "gives": [JSON, EVENTS],
    "reads": TASK_HEADERS,
}


@get("/openai/v1/models", gives=[JSON], **_IN_OPENAI_ERRORS)
async def list_models(request: ApiRequest) -> Response[bytes]:
    """The capabilities, as OpenAI lists models."""
    return _json(await models(ServerBackend(request)))


@get("/openai/v1/models/{id:str}", gives=[JSON], reads=[_AGENT], **_IN_OPENAI_ERRORS)
async def get_model(request: ApiRequest, id: FromPath[str]) -> Response[bytes]:
    """One capability as a model, with its price and the JSON Schemas of its input and output."""
    backend = ServerBackend(request)
    offering = await backend.catalog.offering(id, backend.options.agent)
    return _json(model_of(offering, backend.currency))


@post("/openai/v1/chat/completions", **_CALLS_A_MODEL)
async def complete_chat(request: ApiRequest) -> Response[bytes]:
    """Runs the capability that `model` names on the messages, as a chat completion."""
    return await _call_model(request, ChatCompletion)


@post("/openai/v1/responses", **_CALLS_A_MODEL)
async def create_response(request: ApiRequest) -> Response[bytes]:
    """Runs the capability that `model` names on the input, as a response."""
    return await _call_model(request, ModelResponse)


@get(_RESPONSE, gives=[JSON], **_IN_OPENAI_ERRORS)
async def get_response(request: ApiRequest, id: FromPath[str]) -> Response[bytes]:
    """A stored response, as it stands now."""
    if request.query_params.get("stream", "false") != "false":
        raise InvalidRequest(
            "stream: a response streams only to the request that creates it. Leave stream out, "
            "or follow its task at /v1/tasks/ID/events."
        )
    return _json(await stored_responses.retrieve(ServerBackend(request), id))


@post(f"{_RESPONSE}/cancel", status_code=200, gives=[JSON], **_IN_OPENAI_ERRORS)
async def cancel_response(request: ApiRequest, id: FromPath[str]) -> Response[bytes]:
    """Cancels a response's task. One that has finished stays as it is."""
    return _json(await stored_responses.cancel(ServerBackend(request), id))


@delete(_RESPONSE, status_code=200, gives=[JSON], **_IN_OPENAI_ERRORS)
async def delete_response(request: ApiRequest, id: FromPath[str]) -> Response[bytes]:
    """Erases the data of a finished response's task, and waives contesting it."""
    return _json(await stored_responses.delete(ServerBackend(request), id))


@route(
    "/openai/v1/{rest:path}",
    http_method=["GET", "POST"],
    include_in_schema=False,
    **_IN_OPENAI_ERRORS,
)
async def refuse_the_rest(rest: FromPath[str]) -> None:
    raise NotFound(f"There is no {quoted(rest)} here. Use responses or chat completions.")


async def _call_model(
    request: ApiRequest, api: type[ChatCompletion | ModelResponse]
) -> Response[bytes]:
    request.caller.require("buy")
    body, sender = await request.read_bytes(limits.TASK_BYTES), _sender(request)
    call = api(ServerBackend(request), body, sender)
    try:
        answer = await call.answer()
    except NoResult as failure:
        status = sender.final_status(failure.status)
        headers = _cookie(sender, call.task_id) | {_SHOULD_RETRY: "false"}
        return _json(failure.body(status), status, headers)
    headers = _cookie(sender, call.task_id)
    if isinstance(answer, dict):
        return _json(answer, 200, headers)
    headers |= {"cache-control": "no-cache", "x-accel-buffering": "no"}
    return cast("Response[bytes]", Stream(answer, media_type=EVENTS, headers=headers))


def _sender(request: ApiRequest) -> Sender:
    tries = request.header(_RETRY_COUNT.encode())
    cookie = request.cookies.get(_RECEIVED, "") if request.header(b"cookie") else ""
    return Sender(
        retries=whole_number(_RETRY_COUNT, tries, 0) if tries else None,
        received=tuple(filter(is_id, cookie.split("."))),
        is_ai_sdk=_is_ai_sdk(request.header(b"user-agent")),
    )


def _is_ai_sdk(user_agent: str | None) -> bool:
    return "ai-sdk" in (user_agent or "")


def _cookie(sender: Sender, task_id: str) -> dict[str, str]:
    latest = ".".join((*sender.received, task_id)[-_TASKS_IN_COOKIE:])
    return {"set-cookie": f"{_RECEIVED}={latest}; HttpOnly; Path=/; SameSite=lax"}


def _json(
    value: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response[bytes]:
    return Response(wire.encode(value), status_code=status, media_type=JSON, headers=headers)


ROUTES = tagged(
    "OpenAI",
    list_models,
    get_model,
    complete_chat,
    create_response,
    get_response,
    cancel_response,
    delete_response,
    refuse_the_rest,
)
