"""A2A's methods, for one listing. Each reads the stored task, so any process can answer."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from datetime import UTC
from typing import NoReturn

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.utils import errors as a2a_errors
from a2a.utils.proto_utils import validate_proto_required_fields

from piecework_adapters.doors import a2a_orders
from piecework_adapters.doors.a2a_messages import LAYOUT
from piecework_adapters.doors.a2a_tasks import STATES, a2a_task
from piecework_adapters.doors.counter import Counter, Threaded, ThreadQuery
from piecework_adapters.doors.inputs import UnwantedFile
from piecework_adapters.doors.offerings import Listed
from piecework_adapters.doors.results import is_at_rest, is_retryable
from piecework_schemas import errors, limits
from piecework_schemas.tasks import FINISHED

TASKS_WITH_ARTIFACTS_PER_PAGE = 10
_DEFAULT_PAGE_SIZE = 50

_ERRORS: dict[type[errors.PieceworkError], type[a2a_errors.A2AError]] = {
    UnwantedFile: a2a_errors.ContentTypeNotSupportedError,
    errors.InvalidRequest: a2a_errors.InvalidParamsError,
    errors.InvalidInput: a2a_errors.InvalidParamsError,
    errors.TooLarge: a2a_errors.InvalidParamsError,
    errors.NotFound: a2a_errors.TaskNotFoundError,
    errors.TryLater: a2a_errors.InternalError,
    errors.PieceworkError: a2a_errors.InvalidRequestError,
}


class Methods(RequestHandler):
    def __init__(self, listing: Listed, counter: Counter, body: object) -> None:
        """`body` is the whole request, with the keys that the SDK drops."""
        self._body = body
        self._listing = listing
        self._counter = counter

    async def on_message_send(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task:
        seconds = 0 if params.configuration.return_immediately else self._counter.wait_seconds
        with self._in_a2a_errors():
            return await self._shown(await self._take(params, seconds))

    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with self._in_a2a_errors():
            first = await self._take(params, 0)
            yield await self._shown(first)
            if not is_at_rest(first.task):
                async with aclosing(self._updates(first)) as updates:
                    async for update in updates:
                        yield update

    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with self._in_a2a_errors():
            if (first := await self._find(params.id)).task.status in FINISHED:
                raise a2a_errors.UnsupportedOperationError("The task has ended. Get it instead.")
            yield await self._shown(first)
            async with aclosing(self._updates(first)) as updates:
                async for update in updates:
                    yield update

    async def on_get_task(
        self, params: types.GetTaskRequest, context: ServerCallContext
    ) -> types.Task:
        with self._in_a2a_errors():
            validate_proto_required_fields(params)
            return await self._shown(await self._find(params.id))

    async def on_cancel_task(
        self, params: types.CancelTaskRequest, context: ServerCallContext
    ) -> types.Task:
        with self._in_a2a_errors():
            found = await self._find(params.id)
            if found.task.status in FINISHED:
                raise a2a_errors.TaskNotCancelableError(f"The task is {found.task.status}.")
            return await self._shown(Threaded(await self._counter.cancel(params.id), found.context))

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        with self._in_a2a_errors():
            query = _query(params, self._listing.name)
            page, total = await self._counter.threads.page(query)
            return types.ListTasksResponse(
                tasks=[await self._shown(each, len(page.items)) for each in page.items],
                next_page_token=page.next or "",
                page_size=query.limit,
                total_size=total,
            )

    async def on_get_extended_agent_card(
        self, params: object, context: ServerCallContext
    ) -> NoReturn:
        raise a2a_errors.UnsupportedOperationError("The public card says all that there is.")

    async def _no_push(self, params: object, context: ServerCallContext) -> NoReturn:
        raise a2a_errors.PushNotificationNotSupportedError(
            "Push notifications are not supported. Subscribe to the task, or add a webhook."
        )

    on_create_task_push_notification_config = _no_push
    on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = _no_push
    on_delete_task_push_notification_config = _no_push

    async def _take(self, params: types.SendMessageRequest, wait_seconds: float) -> Threaded:
        validate_proto_required_fields(params)
        LAYOUT.refuse_stray_options(self._body)
        return await a2a_orders.take(params, self._listing, self._counter, wait_seconds)

    async def _find(self, task_id: str) -> Threaded:
        context = await self._counter.threads.context_of(self._listing.name, task_id)
        return Threaded(await self._counter.task(task_id, 0), context)

    async def _shown(self, found: Threaded, among: int = 1) -> types.Task:
        return await a2a_task(found.task, found.context, self._listing, self._counter, among)

    async def _updates(self, first: Threaded) -> AsyncGenerator[Event]:
        """Each change of state, up to the next one at which the task rests."""
        last = STATES[first.task.status], first.task.questions
        async with aclosing(self._counter.follow(first.task.id)) as changes:
            async for task in changes:
                if task and (now := (STATES[task.status], task.questions)) != last:
                    last = now
                    for event in _events(await self._shown(Threaded(task, first.context))):
                        yield event
                    if is_at_rest(task):
                        return

    @contextmanager
    def _in_a2a_errors(self) -> Iterator[None]:
        try:
            yield
        except a2a_errors.A2AError:
            raise
        except Exception as fault:
            raise _a2a_error(self._counter.explain(fault)) from None


def _a2a_error(error: errors.PieceworkError) -> a2a_errors.A2AError:
    kind = next(_ERRORS[kind] for kind in type(error).__mro__ if kind in _ERRORS)
    if type(error) is errors.PieceworkError:
        kind = a2a_errors.InternalError
    return kind(error.detail, {"code": error.code, "retryable": str(is_retryable(error)).lower()})


def _events(task: types.Task) -> Iterator[Event]:
    for artifact in task.artifacts:
        yield types.TaskArtifactUpdateEvent(
            task_id=task.id, context_id=task.context_id, artifact=artifact, last_chunk=True
        )
    yield types.TaskStatusUpdateEvent(
        task_id=task.id, context_id=task.context_id, status=task.status, metadata=task.metadata
    )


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
        context=a2a_orders.checked_context(params.context_id) or None,
        statuses=statuses if params.status else None,
        changed_since=params.status_timestamp_after.ToDatetime(UTC) if has_since else None,
        with_output=params.include_artifacts,
        cursor=params.page_token or None,
        limit=min(size, TASKS_WITH_ARTIFACTS_PER_PAGE) if params.include_artifacts else size,
    )
