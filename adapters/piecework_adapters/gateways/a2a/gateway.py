"""The A2A gateway: one listing as an agent over JSON-RPC, for clients of versions 1.0 and 0.3.

A message orders a task or answers a task's question. Every method reads the stored task, so any
server process can answer it.
"""

import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from datetime import UTC
from typing import NoReturn

import msgspec
from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.jsonrpc_models import InvalidRequestError, JSONParseError, JSONRPCError
from a2a.server.request_handlers import RequestHandler
from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.server.routes import ServerCallContextBuilder
from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from a2a.utils.errors import (
    A2AError,
    ContentTypeNotSupportedError,
    InternalError,
    InvalidParamsError,
    PushNotificationNotSupportedError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from a2a.utils.proto_utils import validate_proto_required_fields
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from piecework_adapters.gateways.a2a.agent_card import card_of
from piecework_adapters.gateways.a2a.data_parts import SEND_AS_TEXT, is_too_large
from piecework_adapters.gateways.a2a.messages import (
    LAYOUT,
    STATES,
    a2a_task,
    contents_of,
    digest_of,
    metadata_of,
    skill_for,
)
from piecework_adapters.gateways.a2a.updates import UpdateWriter
from piecework_adapters.gateways.backend import (
    GatewayBackend,
    Json,
    ListingOfferings,
    Thread,
    ThreadQuery,
    ThreadTask,
    UnkeyedRequest,
)
from piecework_adapters.gateways.payloads import (
    UnwantedFile,
    input_for,
    is_retryable,
    with_files,
)
from piecework_schemas import errors, limits, tasks, wire
from piecework_schemas.requests import Reply
from piecework_schemas.tasks import FINISHED, is_finished_or_asking

#: How long a client that has hung up has to send the same message again.
_RESEND_SECONDS = 2
_TASKS_WITH_ARTIFACTS_PER_PAGE = 10
_DEFAULT_PAGE_SIZE = 50

_ERRORS: dict[type[errors.PieceworkError], type[A2AError]] = {
    UnwantedFile: ContentTypeNotSupportedError,
    errors.InvalidRequest: InvalidParamsError,
    errors.InvalidInput: InvalidParamsError,
    errors.TooLarge: InvalidParamsError,
    errors.NotFound: TaskNotFoundError,
    errors.TryLater: InternalError,
    errors.PieceworkError: types.InvalidRequestError,
}
#: The levels of JSON above a data part's value: params, message, parts, the part and data.
_LEVELS_ABOVE_DATA = 5
#: These log a traceback, with the caller's input in it, for each malformed request.
_NOISY_LOGS = (
    "a2a.server.routes.jsonrpc_dispatcher",
    "a2a.compat.v0_3.jsonrpc_adapter",
    "a2a.utils.version_validator",
)


class A2aGateway:
    def __init__(self, listing: ListingOfferings, backend: GatewayBackend) -> None:
        self._listing = listing
        self._backend = backend

    def card(self) -> Json:
        return card_of(self._listing, self._backend)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._answer(Request(scope, receive))
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        body = _read(await request.body(), request.headers.get("content-type", ""))
        if isinstance(body, JSONRPCError | A2AError):
            return JSONResponse(build_error_response(None, body))
        methods = _Methods(self._listing, self._backend, body)
        dispatcher = JsonRpcDispatcher(methods, _HeadersOnly(), enable_v0_3_compat=True)
        return await dispatcher.handle_requests(request)


def silence_sdk_logs() -> None:
    """The marketplace's own errors are still logged, by `GatewayBackend.explain`."""
    for name in _NOISY_LOGS:
        logging.getLogger(name).setLevel(logging.CRITICAL)


class _HeadersOnly(ServerCallContextBuilder):
    def build(self, request: Request) -> ServerCallContext:
        return ServerCallContext(state={"headers": dict(request.headers)})


def _read(body: bytes, media_type: str) -> object:
    """The body's JSON, or an error.

    The SDK's reader would let NaN and half a surrogate pair by, and fail on them later.
    """
    try:
        value = msgspec.json.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as fault:
        if "json" not in media_type.lower():
            return ContentTypeNotSupportedError("Send JSON, as Content-Type: application/json.")
        return JSONParseError(message=f"The body is not JSON in UTF-8: {fault}.")
    if is_too_large(value, _LEVELS_ABOVE_DATA, limits.A2A_MESSAGE_VALUES):
        return InvalidRequestError(
            message=f"A request may have {limits.A2A_MESSAGE_VALUES:,} JSON values, "
            f"and its data may nest {limits.A2A_DATA_DEPTH} deep. {SEND_AS_TEXT}"
        )
    return value


class _Methods(RequestHandler):
    def __init__(self, listing: ListingOfferings, backend: GatewayBackend, body: object) -> None:
        """`body` is the whole request, with the keys that the SDK drops."""
        self._body = body
        self._listing = listing
        self._backend = backend

    async def on_message_send(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task:
        seconds = 0 if params.configuration.return_immediately else self._backend.wait_seconds
        with self._as_a2a_errors():
            return await self._to_a2a(await self._receive(params, seconds))

    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with self._as_a2a_errors():
            first = await self._receive(params, 0)
            yield await self._to_a2a(first)
            if not is_finished_or_asking(first.task):
                async with aclosing(self._updates(first)) as updates:
                    async for update in updates:
                        yield update

    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with self._as_a2a_errors():
            if (first := await self._find(params.id)).task.status in FINISHED:
                raise UnsupportedOperationError("The task has ended. Get it instead.")
            yield await self._to_a2a(first)
            async with aclosing(self._updates(first)) as updates:
                async for update in updates:
                    yield update

    async def on_get_task(
        self, params: types.GetTaskRequest, context: ServerCallContext
    ) -> types.Task:
        with self._as_a2a_errors():
            validate_proto_required_fields(params)
            return await self._to_a2a(await self._find(params.id))

    async def on_cancel_task(
        self, params: types.CancelTaskRequest, context: ServerCallContext
    ) -> types.Task:
        with self._as_a2a_errors():
            found = await self._find(params.id)
            if found.task.status in FINISHED:
                raise TaskNotCancelableError(f"The task is {found.task.status}.")
            return await self._to_a2a(
                ThreadTask(await self._backend.cancel(params.id), found.context)
            )

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        with self._as_a2a_errors():
            query = _query(params, self._listing.name)
            page, total = await self._backend.threads.page(query)
            return types.ListTasksResponse(
                tasks=[await self._to_a2a(each, len(page.items)) for each in page.items],
                next_page_token=page.next or "",
                page_size=query.limit,
                total_size=total,
            )

    async def on_get_extended_agent_card(
        self, params: object, context: ServerCallContext
    ) -> NoReturn:
        raise UnsupportedOperationError("The public card says all that there is.")

    async def _no_push(self, params: object, context: ServerCallContext) -> NoReturn:
        raise PushNotificationNotSupportedError(
            "Push notifications are not supported. Subscribe to the task, or add a webhook."
        )

    on_create_task_push_notification_config = _no_push
    on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = _no_push
    on_delete_task_push_notification_config = _no_push

    async def _receive(self, params: types.SendMessageRequest, wait_seconds: float) -> ThreadTask:
        validate_proto_required_fields(params)
        LAYOUT.refuse_stray_options(self._body)
        return await _handle_message(params, self._listing, self._backend, wait_seconds)

    async def _find(self, task_id: str) -> ThreadTask:
        context = await self._backend.threads.context_of(self._listing.name, task_id)
        return ThreadTask(await self._backend.task(task_id, 0), context)

    async def _to_a2a(self, found: ThreadTask, among: int = 1) -> types.Task:
        return await a2a_task(found.task, found.context, self._listing, self._backend, among)

    async def _updates(self, first: ThreadTask) -> AsyncGenerator[Event]:
        """Yields each piece and change of state, until the task finishes or asks a question."""
        last, writer = (STATES[first.task.status], first.task.questions), UpdateWriter(first)
        async with aclosing(self._backend.follow(first.task.id)) as changes:
            async for task in changes:
                if isinstance(task, tasks.Event):
                    yield writer.of_event(task)
                elif task and (now := (STATES[task.status], task.questions)) != last:
                    last = now
                    for event in writer.of_task(
                        await self._to_a2a(ThreadTask(task, first.context))
                    ):
                        yield event
                    if is_finished_or_asking(task):
                        return

    @contextmanager
    def _as_a2a_errors(self) -> Iterator[None]:
        try:
            yield
        except A2AError:
            raise
        except Exception as fault:
            raise _a2a_error(self._backend.explain(fault)) from None


async def _handle_message(
    request: types.SendMessageRequest,
    listing: ListingOfferings,
    backend: GatewayBackend,
    wait_seconds: float,
) -> ThreadTask:
    if request.configuration.HasField("task_push_notification_config"):
        raise PushNotificationNotSupportedError
    act = _reply if request.message.task_id else _order
    return await act(request, listing, backend, wait_seconds)


async def _order(
    request: types.SendMessageRequest,
    listing: ListingOfferings,
    backend: GatewayBackend,
    wait_seconds: float,
) -> ThreadTask:
    message, metadata, options = request.message, metadata_of(request), backend.options
    digest = digest_of(message, own_key := options.key_in(metadata))
    # A replay must get the same context, so a new one is made from the message.
    context = _checked_context(message.context_id) or f"context_{digest[:32]}"
    contents = contents_of(message, backend.origin)
    offering = skill_for(listing, metadata, contents, backend.files)
    input = await input_for(offering, contents, backend.files)
    fixed = {"agent": listing.name, "conversation": context}
    if any(metadata.get(name) not in (None, value) for name, value in fixed.items()):
        raise errors.InvalidRequest(
            "In A2A the agent is the listing at this address, and the conversation is the "
            "contextId. Leave agent and conversation out of the metadata."
        )
    asked = options.call(offering.id, input, metadata | fixed)
    # Stored tasks have keys of this form. Neither a listing's name nor a context has a line break.
    key = f"a2a\n{listing.name}\n{context}\n{digest}"
    how = key if own_key else UnkeyedRequest(key=key, patience_seconds=_RESEND_SECONDS)
    task = await backend.submit(asked, how, wait_seconds, Thread(listing.name, context))
    return ThreadTask(task, context)


async def _reply(
    request: types.SendMessageRequest,
    listing: ListingOfferings,
    backend: GatewayBackend,
    wait_seconds: float,
) -> ThreadTask:
    message = request.message
    context = await backend.threads.context_of(listing.name, message.task_id)
    if message.context_id not in ("", context):
        raise errors.InvalidRequest("contextId is not that of the task. Leave it out.")
    if not (task := await backend.task(message.task_id, 0)).questions:
        raise UnsupportedOperationError(
            f"The task is {task.status}, and asks nothing. Leave taskId out to begin another."
        )
    contents = contents_of(message, backend.origin)
    asked = backend.catalog.asked(task, task.questions[:1])
    input = await with_files(asked, contents, backend.files)
    question = metadata_of(request).get("question_id")
    reply = wire.convert({"message": contents.text, "input": input, "question": question}, Reply)
    return ThreadTask(await backend.reply(task.id, reply, wait_seconds), context)


def _checked_context(context: str) -> str:
    if len(context) > limits.CONTEXT_CHARS or not context.isprintable():
        raise errors.InvalidRequest(
            f"contextId must be one line of at most {limits.CONTEXT_CHARS} characters."
        )
    return context


def _a2a_error(error: errors.PieceworkError) -> A2AError:
    kind = next(_ERRORS[kind] for kind in type(error).__mro__ if kind in _ERRORS)
    if type(error) is errors.PieceworkError:
        kind = InternalError
    return kind(error.detail, {"code": error.code, "retryable": str(is_retryable(error)).lower()})


def _query(params: types.ListTasksRequest, listing: str) -> ThreadQuery:
    size = params.page_size if params.HasField("page_size") else _DEFAULT_PAGE_SIZE
    if not 1 <= size <= limits.A2A_PAGE_TASKS:
        raise errors.InvalidRequest(f"pageSize must be from 1 to {limits.A2A_PAGE_TASKS}.")
    if not params.page_token.isprintable():
        raise errors.InvalidRequest("pageToken must be the nextPageToken of the page before.")
    statuses = tuple(status for status, state in STATES.items() if state == params.status)
    has_since = params.HasField("status_timestamp_after")
    return ThreadQuery(
        listing=listing,
        context=_checked_context(params.context_id) or None,
        statuses=statuses if params.status else None,
        changed_since=params.status_timestamp_after.ToDatetime(UTC) if has_since else None,
        with_output=params.include_artifacts,
        cursor=params.page_token or None,
        limit=min(size, _TASKS_WITH_ARTIFACTS_PER_PAGE) if params.include_artifacts else size,
    )
