"""Refunds of finished tasks, which only the operator can make."""

from hashlib import sha256
from typing import Any

from sqlalchemy import Row, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import digest
from piecework.server.accounts.callers import Caller
from piecework.server.billing.context import BillingContext
from piecework.server.db.tables.tasks import tasks
from piecework.server.tasks import packing, queries
from piecework.server.tasks.state import TaskState
from piecework_metering import refunds
from piecework_metering.refunds import ChargeRefund
from piecework_schemas import wire
from piecework_schemas.errors import Conflict, NotFound, quoted
from piecework_schemas.names import new_id
from piecework_schemas.refunds import Refund, RefundRequest


class Refunds:
    """Sellers cannot refund: with a second account, one could farm compensation for nothing."""

    def __init__(self, context: BillingContext) -> None:
        self._context = context

    async def refund(
        self, caller: Caller, task_id: str, asked: RefundRequest, idempotency_key: str | None
    ) -> Refund:
        caller.require_operator("manage")
        async with self._context.database.transaction() as connection:
            refund = await self.refund_in(connection, caller, task_id, asked, idempotency_key)
        self._context.webhooks.sender.wake()
        return refund

    async def refund_in(
        self,
        connection: AsyncConnection,
        caller: Caller,
        task_id: str,
        asked: RefundRequest,
        idempotency_key: str | None = None,
    ) -> Refund:
        now, task = self._context.clock.now(), await finished_task(connection, caller, task_id)
        state = packing.unpack(task.state)
        reversal = ChargeRefund(
            id=f"refund_{digest(idempotency_key).hex()}"
            if idempotency_key
            else new_id("refund", now),
            digest=sha256(wire.encode([task_id, asked])).hexdigest(),
            payer_id=task.account_id,
            charge_ids=step_ids(state, asked.step),
            amount=asked.amount,
            reason=asked.reason,
        )
        if earlier := await refunds.replayed(connection, reversal):
            return earlier
        refund = await refunds.refund(connection, reversal, now)
        state.refunded += refund.amount
        this = update(tasks).where(tasks.c.id == task_id)
        await connection.execute(this.values(state=packing.pack(state)))
        await self._context.webhooks.emit(connection, task.account_id, "task.refunded", refund)
        return refund


async def finished_task(
    connection: AsyncConnection, caller: Caller, task_id: str
) -> Row[*tuple[Any, ...]]:
    """The task's row, locked until the transaction ends."""
    query = select(*tasks.c["account_id", "state", "finished_at"])
    found = await connection.execute(
        query.where(queries.visible(caller, task_id)).with_for_update()
    )
    if not (task := found.first()):
        raise queries.no_such_task(task_id)
    if not task.finished_at:
        raise Conflict("This task is still running. Wait for it, or cancel it.")
    return task


def step_ids(state: TaskState, named: str | None) -> list[str]:
    """The name of a `for_each` step stands for all its runs."""
    ids = [
        s.shown.id for s in state.steps if named in (None, s.shown.id, s.shown.name, s.plan.name)
    ]
    if not ids:
        raise NotFound(f"This task has no step {quoted(named or '')}.")
    return ids
