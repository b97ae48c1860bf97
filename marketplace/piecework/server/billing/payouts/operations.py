"""Builds the parts of payouts, starts their periodic jobs, and records manual payouts."""

from piecework.server.accounts import accounts
from piecework.server.accounts.authentication import digest
from piecework.server.accounts.callers import Caller
from piecework.server.billing.context import BillingContext
from piecework.server.billing.payouts import onboarding, sender, withholding
from piecework.server.billing.payouts.books import PayoutBooks, visible
from piecework.server.billing.payouts.runs import PayoutRuns
from piecework.server.jobs import BackgroundJobs
from piecework_metering.payouts import booking
from piecework_schemas.errors import Conflict, InvalidRequest, quoted
from piecework_schemas.payouts import ManualPayout, Payout, PayoutReturn

FOLLOW_UP_SECONDS = 15
SCHEDULE_SECONDS = 60


class Payouts:
    def __init__(self, context: BillingContext) -> None:
        self._context = context
        self.books = PayoutBooks(context)
        self.accounts = onboarding.PayoutAccounts(context)
        self.transfers = sender.PayoutTransfers(context, self.books, self.accounts)
        self.runs = PayoutRuns(context, self.books, self.accounts, self.transfers)

    def start(self, background: BackgroundJobs) -> None:
        if not (stripe := self._context.stripe).api:
            return
        stripe.on(*onboarding.EVENTS, handler=self.accounts.handle_event)
        stripe.on(*sender.EVENTS, handler=self.transfers.handle_event)
        background.every(
            FOLLOW_UP_SECONDS, self.transfers.send_due, name="PayoutTransfers.send_due"
        )
        background.every(
            FOLLOW_UP_SECONDS,
            self.transfers.reverse_overpaid,
            name="PayoutTransfers.reverse_overpaid",
        )
        background.every(
            SCHEDULE_SECONDS, self.runs.run_on_schedule, name="PayoutRuns.run_on_schedule"
        )

    async def record(
        self, caller: Caller, name: str, payment: ManualPayout, idempotency_key: str | None
    ) -> Payout:
        caller.require_operator("manage")
        key, now = _required(idempotency_key), self._context.clock.now()
        async with self._context.database.transaction() as connection:
            account = await accounts.named(connection, name)
            record, is_new = await booking.record_manual_payout(
                connection, account.id, payment, key, self.books.terms, now, withholding.withheld
            )
            if is_new and account.suspension is not None:
                raise Conflict(f"{quoted(name)} is suspended, and is not paid. Reinstate it first.")
            if is_new and payment.advance and await withholding.is_frozen(connection, account.id):
                raise Conflict(
                    f"{quoted(name)} has frozen earnings, so it gets no advance. Release its "
                    "quarantine first."
                )
            if is_new:
                await self.books.emit(connection, "payout.paid", record)
            return await self.books.view_of(connection, record)

    async def record_return(
        self, caller: Caller, payout_id: str, asked: PayoutReturn, idempotency_key: str | None
    ) -> Payout:
        caller.require_operator("manage")
        return_id, now = f"return_{_required(idempotency_key)}", self._context.clock.now()
        async with self._context.database.transaction() as connection:
            await visible(connection, caller, payout_id)
            record, is_new = await booking.record_manual_return(
                connection, payout_id, asked, return_id, now
            )
            if is_new:
                await self.books.emit(connection, "payout.reversed", record)
            return await self.books.view_of(connection, record)


def _required(idempotency_key: str | None) -> str:
    if not idempotency_key:
        raise InvalidRequest("Send an Idempotency-Key, so that a repeat is not booked twice.")
    return digest(idempotency_key).hex()
