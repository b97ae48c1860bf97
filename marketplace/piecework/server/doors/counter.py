"""One request's way from a door to the intake, with its caller's rights and no others."""

import asyncio
from collections.abc import AsyncGenerator

from msgspec.structs import replace
from sqlalchemy import select

from piecework.server.api.calls import Call
from piecework.server.api.problems import known_error
from piecework.server.api.reference import IDEMPOTENCY_KEY, PREFER, Parameter
from piecework.server.doors.attachments import Attachments
from piecework.server.doors.deliveries import Delivery
from piecework.server.doors.display import CatalogDisplay
from piecework.server.doors.threads import KeyedThreads
from piecework.server.store.tables.tasks import quotes
from piecework.server.tasks import mail
from piecework.server.tasks.planner.drafts import Proposal
from piecework.server.tasks.submissions import Submission
from piecework_adapters import hops
from piecework_adapters.doors.counter import Display, Files, Sending, Threads
from piecework_adapters.doors.options import Options
from piecework_schemas import limits, wire
from piecework_schemas.errors import PieceworkError
from piecework_schemas.quotes import Quote
from piecework_schemas.requests import Reply, TaskRequest
from piecework_schemas.tasks import Task

_MAX_PRICE = Parameter("Piecework-Max-Price", "header", "The most that a task may cost.")
_HOPS = Parameter(hops.HEADER, "header", "How many marketplaces the request has passed through.")
TASK_HEADERS = (IDEMPOTENCY_KEY, PREFER, _MAX_PRICE, _HOPS)


class CallCounter:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._market = market = call.market
        self.display: Display = CatalogDisplay(market, call.user)
        self.files: Files = Attachments(call)
        self.threads: Threads = KeyedThreads(call)
        self.origin = market.settings.origin(str(call.base_url))
        self.currency = market.settings.currency
        says_wait = "wait" in (call.header(b"prefer") or "").lower()
        self.wait_seconds: float = call.wait_seconds() if says_wait else limits.WAIT_SECONDS
        self.options = Options.read(
            {
                "max_price": call.headers.get(_MAX_PRICE.name),
                "idempotency_key": call.idempotency_key(),
                "agent": call.query_params.get("agent"),
            }
        )

    async def quote(self, request: TaskRequest) -> Quote:
        return await self._market.intake.quote(self._call.caller, request)

    async def quoted(self, id: str) -> tuple[Quote, TaskRequest] | None:
        own = quotes.c.account_id == self._call.caller.account_id
        async with self._market.database.connection() as connection:
            stored = await connection.scalar(
                select(quotes.c.proposal).where(quotes.c.id == id, own)
            )
        proposal = wire.load(stored, Proposal) if stored else None
        return (proposal.quote, proposal.request) if proposal and proposal.quote else None

    async def submit(self, request: TaskRequest, how: str | Sending, wait_seconds: float) -> Task:
        passed = hops.hops_in(self._call.headers.get(hops.HEADER))
        submission = Submission(self._call.caller, request, None, wait_seconds, hops=passed)
        if isinstance(how, Sending):
            return await Delivery(self._call, submission, how).run()
        submission = replace(submission, idempotency_key=how)
        # The SDKs cancel a handler whose client has gone, which must not part a task from its hold.
        return await asyncio.shield(self._market.intake.submit(submission))

    async def give_up(self, request_id: str) -> None:
        await self._market.doors.cancellations.announce(self._call.caller, request_id)

    async def task(self, id: str, wait_seconds: float) -> Task:
        self._call.caller.require("read", "buy")
        return await self._market.watcher.wait(self._call.caller, id, wait_seconds)

    async def reply(self, id: str, reply: Reply, wait_seconds: float) -> Task:
        return await mail.reply(self._market, self._call.caller, id, reply, wait_seconds)

    async def cancel(self, id: str) -> Task:
        return await mail.cancel(self._market, self._call.caller, id)

    async def follow(self, id: str) -> AsyncGenerator[Task | None]:
        async for event in self._market.watcher.events(self._call.caller, id, 0):
            yield await self.task(id, 0) if event and event.type == "task" else None

    def explain(self, error: Exception) -> PieceworkError:
        return known_error(self._call, error)
