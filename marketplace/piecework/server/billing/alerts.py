"""Low-balance and budget alerts. A periodic job polls for them, so paid calls do no extra work."""

from typing import Any

from sqlalchemy import Row, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.billing.context import BillingContext
from piecework.server.db.tables.market import accounts, api_keys
from piecework.server.jobs import BackgroundJobs, BatchRun
from piecework_metering import budgets, ledger
from piecework_metering.tables import wallets
from piecework_schemas.money import Money
from piecework_schemas.webhooks import BudgetNotice

_POLL_SECONDS = 2
_ACCOUNTS_AT_ONCE = 100

# Held money is often released again, so it still counts towards the balance.
_IS_LOW = wallets.c.balance < accounts.c.low_balance
_HAS_CROSSED = (
    wallets.c.owner_id == accounts.c.id,
    accounts.c.low_balance.is_not(None),
    accounts.c.told_of_low_balance != _IS_LOW,
)


class Alerts:
    def __init__(self, context: BillingContext) -> None:
        self._context = context

    def start(self, background: BackgroundJobs) -> None:
        background.every(_POLL_SECONDS, self.run_once, name="Alerts.look")

    async def run_once(self) -> None:
        async with self._context.database.connection() as connection:
            crossed = select(accounts.c.id).where(*_HAS_CROSSED).limit(_ACCOUNTS_AT_ONCE)
            account_ids = list(await connection.scalars(crossed))
            budget_ids = await budgets.with_alerts_due(connection)
        with BatchRun() as batch:
            for account_id in account_ids:
                with batch.item(account_id):
                    await self._alert_balance(account_id)
            for budget_id in budget_ids:
                with batch.item(budget_id):
                    await self._alert_budget(budget_id)
        if account_ids or budget_ids:
            self._context.webhooks.sender.wake()

    async def _alert_balance(self, account_id: str) -> None:
        context = self._context
        noted = update(accounts).where(accounts.c.id == account_id, *_HAS_CROSSED)
        noted = noted.values(told_of_low_balance=_IS_LOW)
        async with context.database.transaction() as connection:
            if await connection.scalar(noted.returning(accounts.c.told_of_low_balance)):
                balance = await ledger.balance(connection, account_id, context.settings.currency)
                await context.webhooks.emit(connection, account_id, "balance.low", balance)

    async def _alert_budget(self, budget_id: str) -> None:
        async with self._context.database.transaction() as connection:
            budget, events = await budgets.claim_alerts(connection, budget_id)
            notice = await _notice_of(connection, budget)
            # A key's budget may have been taken away since.
            for event in events if notice.period else ():
                await self._context.webhooks.emit(connection, budget.owner_id, event, notice)


async def _notice_of(connection: AsyncConnection, budget: Row[*tuple[Any, ...]]) -> BudgetNotice:
    amount, spent = Money(budget.amount), Money(budget.spent)
    if budget.key_id is None:
        label = {budget.label_key: budget.label_value}
        return BudgetNotice(None, None, budget.period, amount, spent, label)
    key = (await connection.execute(select(api_keys).where(api_keys.c.id == budget.key_id))).one()
    return BudgetNotice(key.id, key.name, key.budget_period, amount, spent)
