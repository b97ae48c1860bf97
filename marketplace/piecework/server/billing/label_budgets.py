"""Setting, listing and deleting an account's budgets by label."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from sqlalchemy import Row, delete, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.billing.context import BillingContext
from piecework.server.db.pagination import PageRequest, newest_first
from piecework_metering import label_budgets
from piecework_metering.tables import label_budgets as table
from piecework_schemas.accounts import Budget
from piecework_schemas.budgets import LabelBudget, LabelBudgetRequest
from piecework_schemas.errors import InvalidRequest, NotFound, quoted
from piecework_schemas.labels import SCHEDULE_LABEL
from piecework_schemas.money import Money
from piecework_schemas.pages import Page

_Row = Row[*tuple[Any, ...]]
#: A schedule's budget is one of these too, but it is managed with its schedule.
_IS_SET_BY_HAND = table.c.key != SCHEDULE_LABEL


class LabelBudgets:
    def __init__(
        self, context: BillingContext, require_storage: Callable[[str], Awaitable[None]]
    ) -> None:
        self._context = context
        self._require_storage = require_storage

    async def put(self, caller: Caller, asked: LabelBudgetRequest) -> LabelBudget:
        caller.require_billing()
        if asked.key == SCHEDULE_LABEL:
            raise InvalidRequest("key: to change a schedule's budget, edit the schedule.")
        await self._require_storage(caller.account_id)
        budget, now = Budget(asked.amount, asked.period), self._context.clock.now()
        async with self._context.database.transaction() as connection:
            row = await label_budgets.put(
                connection, caller.account_id, asked.key, asked.value, budget, now
            )
            return (await self._views(connection, caller, [row]))[0]

    async def page(
        self, caller: Caller, window: PageRequest, key: str | None, value: str | None
    ) -> Page[LabelBudget]:
        """With `key` and `value`, the one budget that applies to that label, even as a default."""
        caller.require("read")
        if value is not None and not key:
            raise InvalidRequest("value needs key, as in: ?key=user&value=alice")
        query = select(table).where(table.c.owner_id == caller.account_id, _IS_SET_BY_HAND)
        query = query.where(table.c.key == key) if key else query
        async with self._context.database.snapshot() as connection:
            if value is None:
                rows = await newest_first(connection, query, table.c.id, window, lambda row: row)
                return Page(await self._views(connection, caller, rows.items), rows.next)
            applying = query.where((table.c.value == value) | table.c.value.is_(None))
            found = await connection.execute(applying.order_by(table.c.value).limit(1))
            return Page(await self._views(connection, caller, found.all(), value))

    async def delete(self, caller: Caller, budget_id: str) -> None:
        caller.require_billing()
        own = delete(table).filter_by(id=budget_id, owner_id=caller.account_id)
        async with self._context.database.connection() as connection:
            if not (await connection.execute(own.where(_IS_SET_BY_HAND))).rowcount:
                raise NotFound(f"This account has no budget {quoted(budget_id)}.")

    async def _views(
        self,
        connection: AsyncConnection,
        caller: Caller,
        rows: Sequence[_Row],
        value: str | None = None,
    ) -> list[LabelBudget]:
        """A default has a standing only for a given `value`."""
        labels = [(row.key, row.value if value is None else value) for row in rows]
        standings = await label_budgets.standings(
            connection,
            caller.account_id,
            [label for label in labels if label[1] is not None],
            self._context.clock.now(),
            caller.time_zone,
        )
        return [
            LabelBudget(
                row.id, row.key, row.value, Money(row.amount), row.period, standings.get(label)
            )
            for row, label in zip(rows, labels, strict=True)
        ]
