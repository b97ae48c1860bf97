"""Orders: a request as it is submitted, and as it is read back from a task or a quote."""

from collections.abc import Callable
from hashlib import sha256

from msgspec import Struct, json
from msgspec.structs import replace
from sqlalchemy import func, select

from piecework.server.accounts.callers import Caller
from piecework.server.db.database import Database
from piecework.server.db.tables.tasks import quotes, tasks
from piecework.server.engine.journal import RequestIdentity
from piecework.server.engine.planner.drafts import Proposal
from piecework.server.engine.planner.workflows import as_asked
from piecework.server.memory import turns
from piecework.server.pacing import pace
from piecework.server.tasks import queries
from piecework.server.tasks.state import Order, Parent
from piecework_adapters.gateways.backend import ResponseRecord
from piecework_schemas import limits, wire
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.money import Money
from piecework_schemas.quotes import QuotedRequest
from piecework_schemas.requests import TaskRequest

_in_key_order = json.Encoder(order="sorted", enc_hook=str).encode


class OrderLimits(Struct, frozen=True):
    """What is left of a hiring attempt's budget and time, or a row's part of its batch's cap."""

    max_price: Money
    deadline_seconds: float | None = None


class Submission(Struct, frozen=True):
    """A request for a task, with its caller and how it was sent."""

    caller: Caller
    request: TaskRequest
    idempotency_key: str | None = None
    wait_seconds: float = 0
    parent: Parent | None = None
    #: How many marketplaces the request has passed through before this one.
    hops: int = 0
    #: These are not part of the request's digest, so a replay may have different ones.
    bounds: OrderLimits | None = None
    traceparent: str | None = None
    #: For a task ordered through the A2A gateway: the listing's name, and the `contextId`.
    a2a_listing: str | None = None
    a2a_context: str | None = None
    is_case_run: bool = False
    #: See `Order.is_repeat`.
    is_repeat: bool = False
    #: See `LiveTask.is_relayed`.
    is_relayed: bool = False
    #: Told the task's id as soon as there is one, before the wait.
    on_accepted: Callable[[str], None] | None = None
    #: Called, before the wait, if its idempotency key already has a task.
    on_replayed: Callable[[], None] | None = None
    #: It stands in for the digest of `request`, as does a gateway's digest of what it was sent.
    digest: str | None = None
    response: ResponseRecord | None = None

    def request_digest(self) -> str:
        return self.digest or digest_of(self.request)

    def identity(self) -> RequestIdentity:
        return RequestIdentity(
            key_id=self.caller.key_id,
            idempotency_key=self.idempotency_key,
            request_digest=self.request_digest() if self.idempotency_key else None,
            quote_id=self.request.quote,
            a2a_listing=self.a2a_listing,
            a2a_context=self.a2a_context,
        )

    def bounded_request(self) -> TaskRequest:
        """The request with its account's defaults, and within its `bounds`."""
        request, bounds = self.caller.with_defaults(self.request), self.bounds
        if not bounds:
            return request
        max_price = bounds.max_price if request.max_price is None else request.max_price
        seconds = min(
            filter(None, (request.deadline_seconds, bounds.deadline_seconds)), default=None
        )
        return replace(
            request, max_price=min(max_price, bounds.max_price), deadline_seconds=seconds
        )


def digest_of(request: TaskRequest) -> str:
    """A digest of the request that ignores whitespace and the order of keys."""
    return sha256(_in_key_order(request)).hexdigest()


class Orders:
    """Reads back what customers asked for, in a form that can be posted again."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def request_of(self, caller: Caller, task_id: str) -> TaskRequest:
        caller.require("read")
        if not (order := await self.order_of(caller, task_id)):
            raise NotFound(
                "This task's request was erased. Only its steps and its receipt are left."
            )
        return replace(as_asked(order.request), after=None)

    async def order_of(self, caller: Caller, task_id: str) -> Order | None:
        """None once it has been erased."""
        caller.require("read", "buy")
        async with self._database.connection() as connection:
            query = select(tasks.c.order).where(queries.visible(caller, task_id))
            if not (row := (await connection.execute(query)).first()):
                raise queries.no_such_task(task_id)
        await pace()
        return None if row.order is None else wire.load(row.order, Order)

    async def quote_of(self, caller: Caller, quote_id: str) -> QuotedRequest:
        caller.require("read")
        if not (found := await self.find_quote(caller.account_id, quote_id)):
            raise NotFound(
                f"This account has no quote {quoted(quote_id)}. Old ones are cleared away."
            )
        return found

    async def find_quote(self, account_id: str, quote_id: str) -> QuotedRequest | None:
        query = (
            select(quotes.c.proposal, tasks.c.id)
            .outerjoin_from(quotes, tasks, tasks.c.quote_id == quotes.c.id)
            .where(quotes.c.id == quote_id, quotes.c.account_id == account_id)
        )
        async with self._database.connection() as connection:
            row = (await connection.execute(query)).first()
        await pace()
        if not (row and (proposal := wire.load(row.proposal, Proposal)).quote):
            return None
        return QuotedRequest(proposal.quote, as_asked(proposal.request), row.id)

    async def turns_before(
        self, caller: Caller, task_id: str, count: int
    ) -> dict[str, TaskRequest]:
        """The small requests among the turns just before this one, by task id and newest first."""
        caller.require("read")
        recent = select(*tasks.c["id", "turn", "order"]).order_by(tasks.c.turn.desc())
        recent = recent.where(tasks.c.account_id == caller.account_id, turns.before(task_id))
        among = recent.limit(count).subquery()
        small = select(among).where(func.octet_length(among.c.order) <= limits.REQUEST_BYTES)
        async with self._database.connection() as connection:
            rows = await connection.execute(small.order_by(among.c.turn.desc()))
        return {row.id: as_asked(wire.load(row.order, Order).request) for row in rows}

    async def last_turn(self, task_id: str) -> str | None:
        """The id of the last task in the conversation of a task that the caller has read."""
        async with self._database.connection() as connection:
            return await turns.latest(connection, turns.beside(task_id))

    async def last_answered(self, caller: Caller, conversation: str) -> str | None:
        """The id of the conversation's last turn that completed."""
        answered = turns.unhired(caller.account_id, caller.own_name(conversation))
        answered &= tasks.c.status == "completed"
        async with self._database.connection() as connection:
            return await turns.latest(connection, answered)

    async def turn_to_follow(self, task_id: str) -> str:
        """The last turn of this task's conversation, if all since it failed. Otherwise itself."""
        has_not_failed = tasks.c.status.not_in(("failed", "cancelled"))
        async with self._database.connection() as connection:
            last = await turns.latest(connection, turns.beside(task_id))
            counted = await turns.latest(connection, turns.beside(task_id) & has_not_failed)
        return last if last and counted == task_id else task_id

    async def own_request(self, caller: Caller, task_id: str) -> TaskRequest | None:
        """Like `request_of`, but None if the task is another account's, or was erased."""
        own = select(tasks.c.id).filter_by(id=task_id, account_id=caller.account_id)
        async with self._database.connection() as connection:
            is_stored = await connection.scalar(own.where(tasks.c.order.is_not(None)))
        return await self.request_of(caller, task_id) if is_stored else None
