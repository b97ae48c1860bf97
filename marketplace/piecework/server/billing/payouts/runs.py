"""A run: who is due, whether Stripe's balance covers them, and their payouts."""

import logging

from msgspec import Struct
from sqlalchemy import select

from piecework.server.accounts import accounts
from piecework.server.accounts.callers import Caller
from piecework.server.billing.context import BatchRun, BillingContext
from piecework.server.billing.payouts.books import PayoutBooks
from piecework.server.billing.payouts.lost import recovery_status
from piecework.server.billing.payouts.onboarding import PayoutAccounts
from piecework.server.billing.payouts.sender import PayoutTransfers
from piecework.server.billing.stripe import WITHOUT_STRIPE
from piecework.server.clock import loop_seconds
from piecework.server.db.database import among
from piecework.server.db.tables.market import accounts as account_rows
from piecework_metering.payouts import booking, earnings, records, sending, transfers
from piecework_metering.payouts.records import PayoutRecord
from piecework_metering.payouts.tables import payouts
from piecework_metering.payouts.transfers import Transfer
from piecework_metering.stripe.api import StripeBalance, read_balance
from piecework_metering.stripe.errors import StripeApiError
from piecework_schemas.money import ZERO, Money
from piecework_schemas.payouts import Obstacle, Payout, Run, RunLine, RunRequest

log = logging.getLogger(__name__)

#: A run waits so long for its transfers, and leaves the rest to be sent in the background.
SENDING_SECONDS = 20
_RESTORED = (
    "The books were restored from a backup, so some of these earnings may have been paid since. "
    "Pay nobody until you have confirmed that: piecework recovery show"
)
_PASSING = ("restore_unconfirmed", "balance_short", "status_unknown", "unbooked_transfer")
_OUT_OF_TIME = "The run had no time left for it, so it will be sent in a few minutes."


class _Share(Struct):
    """One seller's part in a run."""

    owner_id: str
    account: str
    amount: int = 0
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
        """A period's run is repeated, for those not yet paid in it, until none is left short."""
        context = self._context
        if (frequency := context.shared.current.payout_schedule) == "manual":
            return
        period = sending.period_at(frequency, now := context.clock.now())
        async with context.database.connection() as connection:
            if not await sending.claim_period(connection, period, now):
                return
        try:
            run = await self._run(RunRequest(), period)
        except StripeApiError as fault:
            log.warning("The payouts of %s wait: %s", period, fault.detail)
            return
        for warning in run.warnings:
            log.warning("The payouts of %s: %s", period, warning)
        if not any(line.skipped in _PASSING for line in run.lines):
            async with context.database.connection() as connection:
                await sending.finish_period(connection, period)

    async def _run(self, asked: RunRequest, period: str | None) -> Run:
        uses_stripe = self._context.stripe.api or not asked.dry_run
        funds = await read_balance(self._transfers.api) if uses_stripe else None
        balance = await self._spendable(funds) if funds else None
        shares = await self._shares(asked, period)
        warnings = self._fit(shares, balance or ZERO, funds) if funds else [WITHOUT_STRIPE]
        if any(share.skipped == "restore_unconfirmed" for share in shares):
            warnings.append(_RESTORED)
        if not asked.dry_run:
            await self._pay([share for share in shares if not share.skipped], period)
        return Run(
            dry_run=asked.dry_run,
            currency=self._context.settings.currency,
            total=_sum_of(shares, "due", "paid", "reversed"),
            pending=_sum_of(shares, "pending"),
            failed=_sum_of(shares, "failed"),
            stripe_balance=balance,
            warnings=warnings + _troubles(shares) + _bookings_due(shares),
            lines=[_line(share) for share in shares],
        )

    async def _spendable(self, funds: StripeBalance) -> Money:
        available = funds.available_in(self._context.settings.currency)
        async with self._context.database.connection() as connection:
            return Money(available - await sending.total_under_way(connection))

    async def _shares(self, asked: RunRequest, period: str | None) -> list[_Share]:
        """The largest first, so that a short balance cannot pass them over for ever."""
        async with self._context.database.connection() as connection:
            chosen = [(await accounts.named(connection, name)).id for name in asked.accounts or ()]
            ids = chosen or await earnings.sellers_owed(connection)
            found = select(account_rows).where(among(account_rows.c.id, ids))
            rows = (await connection.execute(found)).all()
        approved = {row.name: None for row in rows} if asked.at_most is None else asked.at_most
        shares = [
            await self._share(row.id, row.name, row.suspension, period, approved[row.name])
            for row in rows
            if row.name in approved
        ]
        return sorted(shares, key=lambda share: (-share.amount, share.account))

    async def _share(
        self,
        owner_id: str,
        name: str,
        suspension: str | None,
        period: str | None,
        at_most: int | None,
    ) -> _Share:
        terms, own = self._books.terms, payouts.c.owner_id == owner_id
        async with self._context.database.snapshot() as connection:
            standing = await self._books.standing(connection, owner_id)
            had_one = period and await records.find(connection, own, payouts.c.period == period)
            recovery = await recovery_status(connection)
        share = _Share(owner_id, name, terms.sendable(standing.payable, at_most))
        if not recovery.payouts_confirmed:
            share.skipped = "restore_unconfirmed"
        elif suspension is not None:
            share.skipped = "suspended"
        elif had_one:
            share.skipped = "already_paid"
        elif standing.under_way:
            share.skipped = "under_way"
        elif not terms.is_enough(share.amount):
            share.skipped = "below_minimum"
        elif self._context.stripe.api:
            await self._address(share)
        return share

    async def _address(self, share: _Share) -> None:
        try:
            share.destination = await self._accounts.destination(share.owner_id)
            if not share.destination:
                share.skipped = "not_onboarded"
            elif unbooked := await self._unbooked(share.destination):
                share.skipped, share.unbooked = "unbooked_transfer", unbooked
        except StripeApiError:
            share.skipped = "status_unknown"

    async def _unbooked(self, destination: str) -> list[Transfer]:
        """After a restore or a failover, earnings that were paid out look payable again."""
        sent = await transfers.payouts_to(self._transfers.api, destination)
        async with self._context.database.connection() as connection:
            return await transfers.unbooked(connection, sent)

    def _fit(self, shares: list[_Share], balance: Money, funds: StripeBalance) -> list[str]:
        """Skips those whom the balance does not reach, and gives the warning."""
        due, left = [share for share in shares if not share.skipped], int(balance)
        for share in due:
            if share.amount > left:
                share.skipped = "balance_short"
            else:
                left -= share.amount
        currency = self._context.settings.currency
        if cause := funds.currency_problem(currency):
            return [cause]
        if not any(share.skipped for share in due):
            return []
        total, others = Money(sum(share.amount for share in due)), funds.held_besides(currency)
        converted = (
            f" Stripe also holds {' and '.join(others)}, which cannot be paid out. If top-ups "
            f"arrive in that, add {currency} as a settlement currency in Stripe's dashboard."
        )
        return [
            f"{total} {currency} is due, but only {balance} is available at Stripe. "
            f"Add {Money(total - balance)} there, or wait for card payments to settle."
            + (converted if others else "")
        ]

    async def _pay(self, shares: list[_Share], period: str | None) -> None:
        deadline = loop_seconds() + SENDING_SECONDS
        with BatchRun() as batch:
            for share in shares:
                with batch.item(share.account):
                    await self._pay_one(share, period, deadline)

    async def _pay_one(self, share: _Share, period: str | None, deadline: float) -> None:
        opened = await self._open(share, period)
        if not isinstance(opened, PayoutRecord):
            share.skipped = opened
            return
        if loop_seconds() < deadline:
            await self._transfers.attempt(opened, is_new=True)
        async with self._context.database.connection() as connection:
            record = await records.get(connection, opened.id)
            share.payout = await self._books.shown(connection, record)
        share.amount = record.amount

    async def _open(self, share: _Share, period: str | None) -> PayoutRecord | Obstacle:
        try:
            await self._transfers.book_late(share.owner_id)
        except StripeApiError:
            return "status_unknown"
        terms, now = self._books.terms, self._context.clock.now()
        async with self._context.database.transaction() as connection:
            withheld = await self._books.contested(connection, share.owner_id)
            return await booking.open_payout(
                connection,
                share.owner_id,
                str(share.destination),
                terms,
                now,
                period,
                withheld,
                at_most=share.amount,
            )


def _line(share: _Share) -> RunLine:
    amount = Money(share.amount)
    return RunLine(account=share.account, amount=amount, skipped=share.skipped, payout=share.payout)


def _sum_of(shares: list[_Share], *outcomes: str) -> Money:
    return Money(sum(share.amount for share in shares if share.outcome in outcomes))


def _bookings_due(shares: list[_Share]) -> list[str]:
    return [
        f"Stripe has paid {share.account} in {each.id}, which the books lack. Book it: piecework "
        f"payouts record {share.account} {each.micros} --reference {each.id} --advance"
        for share in shares
        for each in share.unbooked
    ]


def _troubles(shares: list[_Share]) -> list[str]:
    return [
        f"{payout.id} to {payout.account} is {payout.status}. {payout.error or _OUT_OF_TIME}"
        for share in shares
        if (payout := share.payout) and payout.status in ("pending", "failed")
    ]
