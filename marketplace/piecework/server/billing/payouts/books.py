"""Reads earnings and payouts for their seller or the operator, and emits payout webhooks."""

import re
from datetime import timedelta

from msgspec.structs import replace
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts import accounts
from piecework.server.accounts.callers import Caller
from piecework.server.billing.context import BillingContext
from piecework.server.billing.payouts import lost, withholding
from piecework.server.billing.statements.queries import names_of
from piecework.server.db import pagination
from piecework.server.db.pagination import PageRequest
from piecework.server.db.tables.market import accounts as account_rows
from piecework_metering.payouts import earnings, records
from piecework_metering.payouts.booking import PayoutTerms
from piecework_metering.payouts.earnings import EarningsBalance
from piecework_metering.payouts.records import PayoutRecord
from piecework_metering.payouts.tables import payouts
from piecework_metering.stripe.amounts import step_micros
from piecework_schemas.money import Money
from piecework_schemas.pages import Page
from piecework_schemas.payouts import Earnings, Payout, PayoutItem
from piecework_schemas.webhooks import EventType

_POSITION = re.compile(r"\d{1,12}", re.ASCII)


class PayoutBooks:
    def __init__(self, context: BillingContext) -> None:
        self._context = context

    @property
    def terms(self) -> PayoutTerms:
        shared = self._context.shared.current
        return PayoutTerms(
            wait_days=shared.payout_wait_days,
            minimum=shared.payout_minimum,
            minor_unit=step_micros(self._context.settings.currency),
        )

    async def earnings(self, caller: Caller, account: str | None = None) -> Earnings:
        context, wait = self._context, timedelta(days=self.terms.wait_days)
        async with context.database.snapshot() as connection:
            owner_id = (await accounts.readable(connection, caller, account)).id
            balance = await self.balance_of(connection, owner_id)
        oldest = balance.oldest_waiting if balance.waiting else None
        return Earnings(
            currency=context.settings.currency,
            total=Money(balance.total),
            waiting=Money(balance.waiting),
            frozen=Money(balance.frozen),
            payable=Money(balance.payable),
            next_payable_at=oldest + wait if oldest else None,
            under_way=Money(balance.under_way),
            wait_days=self.terms.wait_days,
            minimum=Money(self.terms.minimum),
            method="stripe" if context.stripe.api else "manual",
            schedule=context.shared.current.payout_schedule if context.stripe.api else "manual",
        )

    async def balance_of(self, connection: AsyncConnection, owner_id: str) -> EarningsBalance:
        """Refundable income counts as waiting. The connection is in a transaction."""
        until = self.terms.until(now := self._context.clock.now())
        balance = await earnings.balance_of(connection, owner_id, until)
        frozen = await withholding.frozen(connection, owner_id, until)
        waiting = max(0, balance.waiting - frozen.waiting)
        balance = replace(balance, waiting=waiting, frozen=frozen.total)
        refundable = await withholding.refundable(connection, owner_id, until, now)
        return replace(balance, waiting=waiting + min(refundable, max(0, balance.payable)))

    async def page(self, caller: Caller, account: str | None, window: PageRequest) -> Page[Payout]:
        """The operator sees everyone's, unless one account is named."""
        query = select(payouts, account_rows.c.name).join_from(
            payouts, account_rows, account_rows.c.id == payouts.c.owner_id
        )
        async with self._context.database.connection() as connection:
            owner_id = (await accounts.readable(connection, caller, account)).id
            if account or not caller.operator:
                query = query.where(payouts.c.owner_id == owner_id)
            return await pagination.newest_first(
                connection,
                query,
                payouts.c.id,
                window,
                lambda row: self._view(records.of_row(row), row.name),
            )

    async def one(self, caller: Caller, payout_id: str) -> Payout:
        caller.require("read")
        async with self._context.database.connection() as connection:
            return await self.view_of(connection, await visible(connection, caller, payout_id))

    async def items(self, caller: Caller, payout_id: str, window: PageRequest) -> Page[PayoutItem]:
        caller.require("read")
        if not _POSITION.fullmatch(window.cursor or "0"):
            raise pagination.bad_cursor()
        start = int(window.cursor or 0)
        stop = start + window.limit
        async with self._context.database.connection() as connection:
            await visible(connection, caller, payout_id)
            lines = await earnings.payout_lines(connection, payout_id, start, stop + 1)
            names = await names_of(connection, {line.agent for line in lines})
        lines = [replace(line, agent=names.get(line.agent)) for line in lines]
        return Page(lines[: window.limit], str(stop) if lines[window.limit :] else None)

    async def view_of(self, connection: AsyncConnection, record: PayoutRecord) -> Payout:
        name = select(account_rows.c.name).where(account_rows.c.id == record.owner_id)
        return self._view(record, (await connection.execute(name)).scalar_one())

    async def emit(
        self, connection: AsyncConnection, event: EventType, record: PayoutRecord
    ) -> None:
        await lost.note(connection, record)
        payout = await self.view_of(connection, record)
        await self._context.webhooks.emit(connection, record.owner_id, event, payout)

    def _view(self, record: PayoutRecord, account: str) -> Payout:
        return Payout(
            id=record.id,
            account=account,
            method="stripe" if record.destination else "manual",
            status="reversed" if record.returned == record.amount else record.status,
            currency=self._context.settings.currency,
            amount=Money(record.amount),
            carried_in=Money(record.carried_in),
            earned=Money(record.earned),
            carried_over=Money(record.carried_in + record.earned - record.amount),
            returned=Money(record.returned),
            reference=record.reference,
            error=record.error,
            created_at=record.created_at,
        )


async def visible(connection: AsyncConnection, caller: Caller, payout_id: str) -> PayoutRecord:
    record = await records.get(connection, payout_id)
    if not (caller.operator or record.owner_id == caller.account_id):
        raise records.no_such_payout(payout_id)
    return record
