"""Payout runs: finds who is due, checks Stripe's balance, and pays on request or on schedule."""

import logging

from msgspec import Struct
from sqlalchemy import select

from piecework.server.accounts import accounts
from piecework.server.accounts.callers import Caller
from piecework.server.billing.context import BillingContext
from piecework.server.billing.payouts import withholding
from piecework.server.billing.payouts.books import PayoutBooks
from piecework.server.billing.payouts.lost import recovery_status
from piecework.server.billing.payouts.onboarding import PayoutAccounts
from piecework.server.billing.payouts.sender import PayoutTransfers
from piecework.server.billing.stripe import WITHOUT_STRIPE
from piecework.server.clock import loop_seconds
from piecework.server.db.database import among
from piecework.server.db.tables.market import accounts as account_rows
from piecework.server.jobs import BatchRun
from piecework_metering.payouts import booking, earnings, records, sending, transfers
from piecework_metering.payouts.records import PayoutRecord
from piecework_metering.payouts.tables import payouts
from piecework_metering.payouts.transfers import Transfer
from piecework_metering.stripe.api import StripeBalance, read_balance
from piecework_metering.stripe.errors import StripeApiError
from piecework_schemas.money import ZERO, Money
from piecework_schemas.payouts import Obstacle, Payout, Run, RunLine, RunRequest

log = logging.getLogger(__name__)

#: A run waits this long for its transfers, and leaves the rest to be sent in the background.
SENDING_SECONDS = 20
_RESTORED = (
    "The books were restored from a backup, so some of these earnings may have been paid since. "
    "Pay nobody until you have confirmed that: piecework recovery show"
)
_TEMPORARY_OBSTACLES = (
    "restore_unconfirmed",
    "balance_short",
    "status_unknown",
    "unbooked_transfer",
)
_OUT_OF_TIME = "The run had no time left for it, so it will be sent in a few minutes."


class _RunItem(Struct):
    """One seller's line in a run."""

    owner_id: str
    account: str
    amount: int = 0
    frozen: int = 0
    destination: str | None = None
    skipped: Obstacle | None = None
    payout: Payout | None = None
    unbooked: list[Transfer] = []

    @property
    def outcome(self) -> str:
        """`skipped`, the status of its payout, or `due` in a dry run."""
        if self.skipped:
            return "skipped"
        return self.payout.status if self.payout else "due"


class PayoutRuns:
    def __init__(
        self,
        context: BillingContext,
        books: PayoutBooks,
        payout_accounts: PayoutAccounts,
        payout_transfers: PayoutTransfers,
    ) -> None:
        self._context = context
        self._books = books
        self._accounts = payout_accounts
        self._transfers = payout_transfers

    async def run(self, caller: Caller, asked: RunRequest) -> Run:
        caller.require_operator("read" if asked.dry_run else "manage")
        return await self._run(asked, None)

    async def run_on_schedule(self) -> None:
        """A period's run is repeated for its unpaid sellers until no temporary obstacle is left."""
        context = self._context
        if (frequency := context.shared.current.payout_schedule) == "manual":
            return
        period = sending.period_at(frequency, now := context.clock.now())
        async with context.database.connection() as connection:
            if not await sending.claim_period(connection, period, now):
                return
        try:
            run = await self._run(RunRequest(), period)
        except StripeApiError as error:
            log.warning("The payouts of %s wait: %s", period, error.detail)
            return
        for warning in run.warnings:
            log.warning("The payouts of %s: %s", period, warning)
        if not any(line.skipped in _TEMPORARY_OBSTACLES for line in run.lines):
            async with context.database.connection() as connection:
                await sending.finish_period(connection, period)

    async def _run(self, asked: RunRequest, period: str | None) -> Run:
        uses_stripe = self._context.stripe.api or not asked.dry_run
        funds = await read_balance(self._transfers.api) if uses_stripe else None
        balance = await self._spendable(funds) if funds else None
        items = await self._items(asked, period)
        warnings = (
            self._fit_to_balance(items, balance or ZERO, funds) if funds else [WITHOUT_STRIPE]
        )
        if any(item.skipped == "restore_unconfirmed" for item in items):
            warnings.append(_RESTORED)
        if not asked.dry_run:
            await self._pay([item for item in items if not item.skipped], period)
        return Run(
            dry_run=asked.dry_run,
            currency=self._context.settings.currency,
            total=_sum_of(items, "due", "paid", "reversed"),
            pending=_sum_of(items, "pending"),
            failed=_sum_of(items, "failed"),
            stripe_balance=balance,
            warnings=warnings + _payout_warnings(items) + _unbooked_warnings(items),
            lines=[_line(item) for item in items],
        )

    async def _spendable(self, funds: StripeBalance) -> Money:
        available = funds.available_in(self._context.settings.currency)
        async with self._context.database.connection() as connection:
            return Money(available - await sending.total_under_way(connection))

    async def _items(self, asked: RunRequest, period: str | None) -> list[_RunItem]:
        """Largest first, so that a short balance cannot skip the large payouts for ever."""
        async with self._context.database.connection() as connection:
            chosen = [(await accounts.named(connection, name)).id for name in asked.accounts or ()]
            ids = chosen or await earnings.sellers_owed(connection)
            found = select(account_rows).where(among(account_rows.c.id, ids))
            rows = (await connection.execute(found)).all()
        approved = {row.name: None for row in rows} if asked.at_most is None else asked.at_most
        items = [
            await self._item_for(row.id, row.name, row.suspension, period, approved[row.name])
            for row in rows
            if row.name in approved
        ]
        return sorted(items, key=lambda item: (-item.amount, item.account))

    async def _item_for(
        self,
        owner_id: str,
        name: str,
        suspension: str | None,
        period: str | None,
        at_most: int | None,
    ) -> _RunItem:
        terms, own = self._books.terms, payouts.c.owner_id == owner_id
        async with self._context.database.snapshot() as connection:
            balance = await self._books.balance_of(connection, owner_id)
            had_one = period and await records.find(connection, own, payouts.c.period == period)
            recovery = await recovery_status(connection)
        item = _RunItem(owner_id, name, terms.sendable(balance.payable, at_most), balance.frozen)
        if not recovery.payouts_confirmed:
            item.skipped = "restore_unconfirmed"
        elif suspension is not None:
            item.skipped = "suspended"
        elif had_one:
            item.skipped = "already_paid"
        elif balance.under_way:
            item.skipped = "under_way"
        elif not terms.is_enough(item.amount):
            item.skipped = "below_minimum"
        elif self._context.stripe.api:
            await self._find_destination(item)
        return item

    async def _find_destination(self, item: _RunItem) -> None:
        try:
            item.destination = await self._accounts.destination(item.owner_id)
            if not item.destination:
                item.skipped = "not_onboarded"
            elif unbooked := await self._unbooked(item.destination):
                item.skipped, item.unbooked = "unbooked_transfer", unbooked
        except StripeApiError:
            item.skipped = "status_unknown"

    async def _unbooked(self, destination: str) -> list[Transfer]:
        """After a restore or a failover, earnings that were paid out look payable again."""
        sent = await transfers.payouts_to(self._transfers.api, destination)
        async with self._context.database.connection() as connection:
            return await transfers.unbooked(connection, sent)

    def _fit_to_balance(
        self, items: list[_RunItem], balance: Money, funds: StripeBalance
    ) -> list[str]:
        """Skips the sellers whom the balance does not cover, and returns the warnings."""
        due, left = [item for item in items if not item.skipped], int(balance)
        for item in due:
            if item.amount > left:
                item.skipped = "balance_short"
            else:
                left -= item.amount
        currency = self._context.settings.currency
        if cause := funds.currency_problem(currency):
            return [cause]
        if not any(item.skipped for item in due):
            return []
        total, others = Money(sum(item.amount for item in due)), funds.held_besides(currency)
        converted = (
            f" Stripe also holds {' and '.join(others)}, which cannot be paid out. If top-ups "
            f"arrive in that, add {currency} as a settlement currency in Stripe's dashboard."
        )
        return [
            f"{total} {currency} is due, but only {balance} is available at Stripe. "
            f"Add {Money(total - balance)} there, or wait for card payments to settle."
            + (converted if others else "")
        ]

    async def _pay(self, items: list[_RunItem], period: str | None) -> None:
        deadline = loop_seconds() + SENDING_SECONDS
        with BatchRun() as batch:
            for item in items:
                with batch.item(item.account):
                    await self._pay_one(item, period, deadline)

    async def _pay_one(self, item: _RunItem, period: str | None, deadline: float) -> None:
        opened = await self._open(item, period)
        if not isinstance(opened, PayoutRecord):
            item.skipped = opened
            return
        if loop_seconds() < deadline:
            await self._transfers.attempt(opened, is_new=True)
        async with self._context.database.connection() as connection:
            record = await records.get(connection, opened.id)
            item.payout = await self._books.view_of(connection, record)
        item.amount = record.amount

    async def _open(self, item: _RunItem, period: str | None) -> PayoutRecord | Obstacle:
        try:
            await self._transfers.book_late(item.owner_id)
        except StripeApiError:
            return "status_unknown"
        terms, now = self._books.terms, self._context.clock.now()
        async with self._context.database.transaction() as connection:
            return await booking.open_payout(
                connection,
                item.owner_id,
                str(item.destination),
                terms,
                now,
                period,
                withholding.withheld,
                at_most=item.amount,
            )


def _line(item: _RunItem) -> RunLine:
    return RunLine(
        account=item.account,
        amount=Money(item.amount),
        frozen=Money(item.frozen),
        skipped=item.skipped,
        payout=item.payout,
    )


def _sum_of(items: list[_RunItem], *outcomes: str) -> Money:
    return Money(sum(item.amount for item in items if item.outcome in outcomes))


def _unbooked_warnings(items: list[_RunItem]) -> list[str]:
    return [
        f"Stripe has paid {item.account} in {each.id}, which the books lack. Book it: piecework "
        f"payouts record {item.account} {each.micros} --reference {each.id} --advance"
        for item in items
        for each in item.unbooked
    ]


def _payout_warnings(items: list[_RunItem]) -> list[str]:
    return [
        f"{payout.id} to {payout.account} is {payout.status}. {payout.error or _OUT_OF_TIME}"
        for item in items
        if (payout := item.payout) and payout.status in ("pending", "failed")
    ]
