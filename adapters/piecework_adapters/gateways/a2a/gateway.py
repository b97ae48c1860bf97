"""The A2A gateway: one listing as an agent over JSON-RPC, for clients of versions 1.0 and 0.3.

A message orders a task or answers a task's question. Every method reads the stored task, so any
server process can answer it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import NoReturn

from starlette.datastructures import Headers
from starlette.types import Receive, Scope, Send

from piecework_adapters.gateways.a2a.messages import (
    LAYOUT,
    STATES,
    a2a_task,
    contents_of,
    digest_of,
    metadata_of,
    skill_for,
)
from piecework_adapters.gateways.a2a.protocol import A2aError, Code, OlderWriter, Task, Writer
from piecework_adapters.gateways.a2a.requests import Request, Sent, no_push
from piecework_adapters.gateways.a2a.updates import Update, UpdateWriter
from piecework_adapters.gateways.backend import (
    GatewayBackend,
    Json,
    ListingOfferings,
    Thread,
    ThreadTask,
    UnkeyedRequest,
)
from piecework_adapters.gateways.json_rpc import Responder
from piecework_adapters.gateways.payloads import (
    UnwantedFile,
    input_for,
    is_retryable,
    with_files,
)
from piecework_schemas import errors, tasks, wire
from piecework_schemas.requests import Reply
from piecework_schemas.tasks import FINISHED, is_finished_or_asking

#: How long a client that has hung up has to send the same message again.
_RESEND_SECONDS = 2
_CODES: dict[type[errors.PieceworkError], Code] = {
    UnwantedFile: Code.CONTENT_TYPE_NOT_SUPPORTED,
    errors.InvalidRequest: Code.INVALID_PARAMS,
    errors.InvalidInput: Code.INVALID_PARAMS,
    errors.TooLarge: Code.INVALID_PARAMS,
    errors.NotFound: Code.TASK_NOT_FOUND,
    errors.TryLater: Code.INTERNAL_ERROR,
    errors.PieceworkError: Code.INVALID_REQUEST,
}


class A2aGateway:
    def __init__(self, listing: ListingOfferings, backend: GatewayBackend, body: bytes) -> None:
        self._listing = listing
        self._backend = backend
        self._body = body
        self._request = Request()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, request = Headers(scope=scope), self._request
        self._responder, self._receive = Responder(send), receive
        try:
            request.read(
                self._body, headers.get("content-type", ""), headers.get("a2a-version", "")
            )
            result = await _METHODS.get(request.method, A2aGateway._refuse_push)(self)
            answer = None if result is None else self._envelope(result=result)
        except A2aError as error:
            answer = self._envelope(error=self._writer.error(error))
        except Exception as fault:
            explained = _a2a_error(self._backend.explain(fault))
            answer = self._envelope(error=self._writer.error(explained))
        if answer and request.wants_errors_as_events:
            await self._responder.event(answer)
            answer = None
        await self._responder.end(answer)

    @property
    def _writer(self) -> Writer:
        return OlderWriter() if self._request.is_older else Writer()

    def _envelope(self, **content: Json) -> Json:
        return {"jsonrpc": "2.0", "id": self._request.id, **content}

    async def _send(self) -> Json:
        sent = self._request.sent()
        found = await self._take(sent, self._backend.wait_seconds if sent.waits else 0)
        return self._writer.event(await self._to_a2a(found))

    async def _send_and_stream(self) -> None:
        first = await self._take(self._request.sent(), 0)
        await self._emit(await self._to_a2a(first))
        if not is_finished_or_asking(first.task):
            await self._stream_until_hang_up(first)

    async def _subscribe(self) -> None:
        if (first := await self._find()).task.status in FINISHED:
            raise A2aError(Code.UNSUPPORTED_OPERATION, "The task has ended. Get it instead.")
        await self._emit(await self._to_a2a(first))
        await self._stream_until_hang_up(first)

    async def _get(self) -> Json:
        return self._writer.task(await self._to_a2a(await self._find()))

    async def _cancel(self) -> Json:
        found = await self._find()
        if found.task.status in FINISHED:
            raise A2aError(Code.TASK_NOT_CANCELABLE, f"The task is {found.task.status}.")
        cancelled = ThreadTask(await self._backend.cancel(found.task.id), found.context)
        return self._writer.task(await self._to_a2a(cancelled))

    async def _list(self) -> Json:
        query = self._request.query(self._listing.name)
        page, total = await self._backend.threads.page(query)
        found = [await self._to_a2a(each, len(page.items)) for each in page.items]
        asked_for: Json = {"artifacts": []} if query.with_output else {}
        return {
            "tasks": [asked_for | self._writer.task(task) for task in found],
            "nextPageToken": page.next or "",
            "pageSize": query.limit,
            "totalSize": total,
        }

    async def _refuse_extended_card(self) -> NoReturn:
        raise A2aError(Code.UNSUPPORTED_OPERATION, "The public card says all that there is.")

    async def _refuse_push(self) -> NoReturn:
        raise no_push()

    async def _take(self, sent: Sent, wait_seconds: float) -> ThreadTask:
        LAYOUT.refuse_stray_options(self._request.whole)
        act = _reply if sent.message.task_id else _order
        return await act(sent, self._listing, self._backend, wait_seconds)

    async def _find(self) -> ThreadTask:
        task_id = self._request.task_id()
        context = await self._backend.threads.context_of(self._listing.name, task_id)
        return ThreadTask(await self._backend.task(task_id, 0), context)

    async def _to_a2a(self, found: ThreadTask, among: int = 1) -> Task:
        return await a2a_task(found.task, found.context, self._listing, self._backend, among)

    async def _emit(self, event: Task | Update) -> None:
        await self._responder.event(self._envelope(result=self._writer.event(event)))

    async def _stream_until_hang_up(self, first: ThreadTask) -> None:
        streaming = asyncio.create_task(self._stream(first))
        leaving = asyncio.ensure_future(self._receive())
        try:
            await asyncio.wait([streaming, leaving], return_when=asyncio.FIRST_COMPLETED)
            if streaming.done():
                streaming.result()
        finally:
            streaming.cancel()
            leaving.cancel()

    async def _stream(self, first: ThreadTask) -> None:
        """Sends each piece and change of state, until the task finishes or asks a question."""
        last, writer = (STATES[first.task.status], first.task.questions), UpdateWriter(first)
        async with aclosing(self._backend.follow(first.task.id)) as changes:
            async for task in changes:
                if task is None:
                    await self._responder.comment()
                elif isinstance(task, tasks.Event):
                    await self._emit(writer.of_event(task))
                elif (now := (STATES[task.status], task.questions)) != last:
                    last = now
                    for event in writer.of_task(
                        await self._to_a2a(ThreadTask(task, first.context))
                    ):
                        await self._emit(event)
                    if is_finished_or_asking(task):
                        return


#: Each gives its result, or None if it has streamed.
_METHODS: dict[str, Callable[[A2aGateway], Awaitable[Json | None]]] = {
    "SendMessage": A2aGateway._send,
    "SendStreamingMessage": A2aGateway._send_and_stream,
    "SubscribeToTask": A2aGateway._subscribe,
    "GetTask": A2aGateway._get,
    "CancelTask": A2aGateway._cancel,
    "ListTasks": A2aGateway._list,
    "GetExtendedAgentCard": A2aGateway._refuse_extended_card,
}


async def _order(
    sent: Sent, listing: ListingOfferings, backend: GatewayBackend, wait_seconds: float
) -> ThreadTask:
    message, options = sent.message, backend.options
    metadata = metadata_of(message, sent.metadata)
    digest = digest_of(message, own_key := options.key_in(metadata))
    # A replay must get the same context, so a new one is made from the message.
    context = message.context_id or f"context_{digest[:32]}"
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
    thread = Thread(listing.name, context)
    return ThreadTask(await backend.submit(asked, how, wait_seconds, thread), context)


async def _reply(
    sent: Sent, listing: ListingOfferings, backend: GatewayBackend, wait_seconds: float
) -> ThreadTask:
    message = sent.message
    context = await backend.threads.context_of(listing.name, message.task_id)
    if message.context_id not in ("", context):
        raise errors.InvalidRequest("contextId is not that of the task. Leave it out.")
    if not (task := await backend.task(message.task_id, 0)).questions:
        detail = f"The task is {task.status}, and asks nothing. Leave taskId out to begin another."
        raise A2aError(Code.UNSUPPORTED_OPERATION, detail)
    contents = contents_of(message, backend.origin)
    asked = backend.catalog.asked(task, task.questions[:1])
    input = await with_files(asked, contents, backend.files)
    question = metadata_of(message, sent.metadata).get("question_id")
    reply = wire.convert({"message": contents.text, "input": input, "question": question}, Reply)
    return ThreadTask(await backend.reply(task.id, reply, wait_seconds), context)


def _a2a_error(error: errors.PieceworkError) -> A2aError:
    code = next(_CODES[kind] for kind in type(error).__mro__ if kind in _CODES)
    if type(error) is errors.PieceworkError:
        code = Code.INTERNAL_ERROR
    data = {"code": error.code, "retryable": str(is_retryable(error)).lower()}
    return A2aError(code, error.detail, data)
