"""What a customer asked for, read back from its task or its quote so that it can be asked again."""

from typing import TYPE_CHECKING

from msgspec.structs import replace
from sqlalchemy import func, select

from piecework.server.load.pacing import pace
from piecework.server.market.callers import Caller
from piecework.server.store.tables.tasks import quotes, tasks
from piecework.server.tasks import records
from piecework.server.tasks.memory import turns
from piecework.server.tasks.planner.drafts import Proposal
from piecework.server.tasks.planner.written_values import as_asked
from piecework.server.tasks.state import Order
from piecework_schemas import limits, wire
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.quoted_requests import QuotedRequest
from piecework_schemas.requests import TaskRequest

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace


async def request_of(market: "Marketplace", caller: Caller, task_id: str) -> TaskRequest:
    caller.require("read")
    async with market.database.connection() as connection:
        query = select(tasks.c.order).where(records.visible(caller, task_id))
        if not (row := (await connection.execute(query)).first()):
            raise records.no_such_task(task_id)
    if row.order is None:
        raise NotFound("This task's request was erased. Only its steps and its receipt are left.")
    await pace()
    return replace(as_asked(wire.load(row.order, Order).request), after=None)


async def quote_of(market: "Marketplace", caller: Caller, quote_id: str) -> QuotedRequest:
    caller.require("read")
    query = (
        select(quotes.c.proposal, tasks.c.id)
        .outerjoin_from(quotes, tasks, tasks.c.quote_id == quotes.c.id)
        .where(quotes.c.id == quote_id, quotes.c.account_id == caller.account_id)
    )
    async with market.database.connection() as connection:
        row = (await connection.execute(query)).first()
    await pace()
    if not (row and (proposal := wire.load(row.proposal, Proposal)).quote):
        raise NotFound(f"This account has no quote {quoted(quote_id)}. Old ones are cleared away.")
    return QuotedRequest(proposal.quote, as_asked(proposal.request), row.id)


async def turns_before(
    market: "Marketplace", caller: Caller, task_id: str, count: int
) -> dict[str, TaskRequest]:
    """The small requests among the turns just before this one, by task id and newest first."""
    caller.require("read")
    recent = select(*tasks.c["id", "turn", "order"]).order_by(tasks.c.turn.desc())
    recent = recent.where(tasks.c.account_id == caller.account_id, turns.before(task_id))
    among = recent.limit(count).subquery()
    small = select(among).where(func.octet_length(among.c.order) <= limits.REQUEST_BYTES)
    async with market.database.connection() as connection:
        rows = await connection.execute(small.order_by(among.c.turn.desc()))
    return {row.id: as_asked(wire.load(row.order, Order).request) for row in rows}
