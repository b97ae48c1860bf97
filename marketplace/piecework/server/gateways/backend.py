"""`GatewayBackend` for one HTTP request: passes a gateway's calls on, with the caller's rights."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import suppress
from hashlib import sha256

from msgspec.structs import replace

from piecework.rules.file_fields import FileLocation, places_in
from piecework.server.accounts.callers import Caller
from piecework.server.catalog.catalog import Catalog
from piecework.server.db.database import IgnoringOutage
from piecework.server.engine.orders import Submission
from piecework.server.engine.streams.cursor import Cursor
from piecework.server.files.access import FileAccess
from piecework.server.files.uploads import Upload
from piecework.server.gateways.catalog_view import CallerCatalog
from piecework.server.http.openapi import IDEMPOTENCY_KEY, PREFER, Parameter
from piecework.server.http.problems import known_error
from piecework.server.http.request import ApiRequest
from piecework.server.memory.a2a_threads import StoredThreads
from piecework_adapters.gateways.backend import (
    Attachment,
    CatalogView,
    FileAccessor,
    Json,
    ResponseRecord,
    Responses,
    StoredOrder,
    Thread,
    Threads,
    UnkeyedRequest,
)
from piecework_adapters.gateways.options import RequestOptions
from piecework_adapters.net import hops
from piecework_schemas import limits
from piecework_schemas.errors import NotFound, PieceworkError
from piecework_schemas.fields import Field
from piecework_schemas.files import File
from piecework_schemas.quotes import Quote
from piecework_schemas.requests import Reply, TaskRequest
from piecework_schemas.tasks import FINISHED, Event, Task

_MAX_PRICE = Parameter("Piecework-Max-Price", "header", "The most that a task may cost.")
_HOPS = Parameter(hops.HEADER, "header", "How many marketplaces the request has passed through.")
TASK_HEADERS = (IDEMPOTENCY_KEY, PREFER, _MAX_PRICE, _HOPS)


class ServerBackend:
    def __init__(self, call: ApiRequest) -> None:
        self._call = call
        self._market = market = call.market
        self.catalog: CatalogView = CallerCatalog(
            market.cache,
            market.catalog,
            market.dictionary,
            market.search,
            market.reputation.profiles,
            call.user,
        )
        self.files: FileAccessor = _Attachments(
            market.file_access, market.catalog, lambda: call.caller
        )
        self.threads: Threads = StoredThreads(market.database, lambda: call.caller)
        self.responses: Responses = _StoredResponses(call)
        self.origin = market.settings.origin(str(call.base_url))
        self.site = market.shared.site
        self.currency = market.settings.currency
        self.has_own_wait = says_wait = "wait" in (call.header(b"prefer") or "").lower()
        self.wait_seconds: float = call.wait_seconds() if says_wait else limits.WAIT_SECONDS
        self.options = RequestOptions.read(
            {
                "max_price": call.headers.get(_MAX_PRICE.name),
                "idempotency_key": call.idempotency_key(),
                "agent": call.query_params.get("agent"),
            }
        )

    async def quote(self, request: TaskRequest) -> Quote:
        return await self._market.intake.quote(self._call.caller, request)

    async def quoted(self, id: str) -> tuple[Quote, TaskRequest] | None:
        found = await self._market.orders.find_quote(self._call.caller.account_id, id)
        return (found.quote, found.request) if found else None

    async def submit(
        self,
        request: TaskRequest,
        how: str | UnkeyedRequest,
        wait_seconds: float,
        thread: Thread | None = None,
        *,
        is_relayed: bool = False,
        on_accepted: Callable[[str], None] | None = None,
        digest: str | None = None,
        record: ResponseRecord | None = None,
    ) -> Task:
        passed = hops.hops_in(self._call.headers.get(hops.HEADER))
        submission = Submission(
            self._call.caller,
            request,
            None,
            wait_seconds,
            hops=passed,
            is_relayed=is_relayed,
            on_accepted=on_accepted,
            digest=digest,
            response=record,
        )
        if thread:
            submission = replace(submission, a2a_listing=thread.listing, a2a_context=thread.context)
        if isinstance(how, UnkeyedRequest):
            return await self._submit_unkeyed(submission, how)
        submission = replace(submission, idempotency_key=self._call.caller.own_name(how))
        # The SDKs cancel a handler whose client has gone, but the order must still be completed.
        return await asyncio.shield(self._market.intake.submit(submission))

    async def give_up(self, request_id: str) -> None:
        await self._market.unkeyed_orders.give_up(self._call.caller, request_id)

    async def mark_delivered(self, task_id: str) -> None:
        await self._market.unkeyed_orders.mark_delivered(self._call.caller, task_id)

    async def task(self, id: str, wait_seconds: float) -> Task:
        self._call.caller.require("read", "buy")
        return await self._market.watcher.wait(self._call.caller, id, wait_seconds)

    async def reply(self, id: str, reply: Reply, wait_seconds: float) -> Task:
        return await self._market.commands.reply(self._call.caller, id, reply, wait_seconds)

    async def cancel(self, id: str) -> Task:
        return await self._market.commands.cancel(self._call.caller, id)

    def cancel_later(self, id: str) -> None:
        self._market.unkeyed_orders.background.spawn(self._cancel_quietly(id))

    async def follow(self, id: str) -> AsyncGenerator[Task | Event | None]:
        self._call.caller.require("read", "buy")
        async for event in self._market.watcher.events(self._call.caller, id, Cursor()):
            if not event or event.type in ("progress", "delta", "reset"):
                yield event
            elif event.type == "task" and event.status != "pending":
                task = await self.task(id, 0)
                # A task that has finished meanwhile must wait for the rest of its text.
                if event.status in FINISHED or task.status not in FINISHED:
                    yield task

    def explain(self, error: Exception) -> PieceworkError:
        return known_error(self._call, error)

    async def _cancel_quietly(self, id: str) -> None:
        with suppress(PieceworkError), IgnoringOutage():
            await self.cancel(id)

    async def _submit_unkeyed(self, submission: Submission, unkeyed: UnkeyedRequest) -> Task:
        has_gone = asyncio.Event()
        listening = asyncio.create_task(self._notice_hang_up(has_gone))
        try:
            return await self._market.unkeyed_orders.submit(submission, unkeyed, has_gone)
        finally:
            listening.cancel()

    async def _notice_hang_up(self, has_gone: asyncio.Event) -> None:
        while (await self._call.receive())["type"] != "http.disconnect":
            pass
        has_gone.set()


class _Attachments:
    """The files that gateway messages carry, stored and read as one caller."""

    def __init__(
        self, file_access: FileAccess, catalog: Catalog, caller: Callable[[], Caller]
    ) -> None:
        self._file_access = file_access
        self._catalog = catalog
        self._caller = caller

    def is_file(self, field: Field) -> bool:
        return any(place in ((), (None,)) for place in places_in(field.schema))

    def places_in(self, schema: Json) -> tuple[FileLocation, ...]:
        return places_in(schema)

    async def find(self, file_id: str) -> File:
        return await self._file_access.file_store.find(self._caller(), file_id)

    async def keep(self, attachment: Attachment) -> str:
        caller = self._caller()
        caller.require("buy")
        upload = Upload(
            name=attachment.name,
            media_type=attachment.media_type,
            size=len(attachment.content),
            pieces=_one_piece(attachment.content),
        )
        file_store, digest = self._file_access.file_store, sha256(attachment.content).hexdigest()
        earlier = await file_store.find_identical(caller.account_id, upload, digest)
        return earlier or (await file_store.store(caller, upload)).id

    async def named_in(self, task: Task) -> list[File]:
        """The files that the task's output names, without those that have been deleted."""
        found = []
        for file_id in self._file_access.named_in(task.output, self._catalog.fields_of(task.steps)):
            with suppress(NotFound):
                found.append(await self.find(file_id))
        return found

    async def read(self, file: File) -> bytes:
        return b"".join([piece async for piece in await self._file_access.file_store.read(file)])


async def _one_piece(content: bytes) -> AsyncIterator[bytes]:
    yield content


class _StoredResponses:
    """The earlier tasks that a request of OpenAI's Responses API reads, erases or continues."""

    def __init__(self, call: ApiRequest) -> None:
        self._call = call

    async def order(self, task_id: str) -> StoredOrder | None:
        order = await self._call.market.orders.order_of(self._call.caller, task_id)
        return StoredOrder(task_id, order.request, order.response) if order else None

    async def last_answered(self, conversation: str) -> StoredOrder | None:
        task_id = await self._call.market.orders.last_answered(self._call.caller, conversation)
        return await self.order(task_id) if task_id else None

    async def turn_to_follow(self, task_id: str) -> str:
        return await self._call.market.orders.turn_to_follow(task_id)

    async def erase(self, task_id: str) -> None:
        await self._call.market.retention.erase(self._call.caller, task_id)
