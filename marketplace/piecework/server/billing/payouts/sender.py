"""Sends each pending payout to Stripe, with retries, until it is paid or has failed.

The rules that prevent double payment are in `piecework_metering.payouts.sending`.
"""

import logging
from contextlib import suppress
from datetime import datetime

from sqlalchemy import select

from piecework.server.billing.context import BillingContext
from piecework.server.billing.payouts import withholding
from piecework.server.billing.payouts.books import PayoutBooks
from piecework.server.billing.payouts.onboarding import PayoutAccounts
from piecework.server.db.tables.market import accounts
from piecework_metering.payouts import sending, transfers
from piecework_metering.payouts.records import PayoutRecord
from piecework_metering.payouts.transfers import Transfer, TransferSettlement
from piecework_metering.stripe.api import StripeApi
from piecework_metering.stripe.errors import OutcomeUnknown, StripeApiError, StripeRefusal
from piecework_metering.stripe.events import StripeEvent

log = logging.getLogger(__name__)

EVENTS = ("transfer.created", "transfer.reversed")
_TRIES_PER_RUN = 1_000


class PayoutTransfers:
    def __init__(
        self, context: BillingContext, books: PayoutBooks, payout_accounts: PayoutAccounts
    ) -> None:
        self._context = context
        self._books = books
        self._accounts = payout_accounts
        self._currency = context.settings.currency

    @property
    def api(self) -> StripeApi:
        return self._context.stripe.require_api(
            "Pay each seller yourself, and book it with: piecework payouts record"
        )

    async def send_due(self) -> None:
        for _ in range(_TRIES_PER_RUN):
            async with self._context.database.transaction() as connection:
                record = await sending.claim_due(connection, self._context.clock.now())
            if not record:
                return
            await self.attempt(record)

    async def reverse_overpaid(self) -> None:
        """Takes back each transfer that appeared after its earnings had been paid another way."""
        for _ in range(_TRIES_PER_RUN):
            async with self._context.database.transaction() as connection:
                record = await sending.claim_reversal(connection, self._context.clock.now())
            if not record:
                return
            try:
                await self._reverse(record)
            except StripeApiError as error:
                log.warning("%s overpaid, and is not reversed yet: %s", record.id, error.detail)
                async with self._context.database.connection() as connection:
                    await sending.record_reversal_error(connection, record.id, error.detail)

    async def _reverse(self, record: PayoutRecord) -> None:
        """The transfer is read first, in case an earlier reversal's answer was lost."""
        transfer = await self._catch_up(str(record.reference))
        if transfer and (amount := await self._overpaid(record)):
            await transfers.reverse(self.api, transfer, amount, self._context.clock.now())
            await self._catch_up(transfer.id)
            await self._overpaid(record)

    async def _overpaid(self, record: PayoutRecord) -> int:
        async with self._context.database.transaction() as connection:
            return await sending.overpaid(connection, record.id, self._books.terms.minor_unit)

    async def attempt(self, record: PayoutRecord, *, is_new: bool = False) -> None:
        try:
            await self._try(record, is_new)
        except StripeApiError as error:
            await self._record_error(record, error)

    async def book_late(self, owner_id: str) -> None:
        """Books any transfer that has appeared for a payout that was given up."""
        async with self._context.database.connection() as connection:
            given_up = await sending.given_up(connection, owner_id, self._context.clock.now())
        for record in given_up:
            await self._is_found(record)

    async def handle_event(self, event: StripeEvent) -> None:
        if event.object_id and not event.account:
            await self._catch_up(event.object_id)

    async def _catch_up(self, transfer_id: str) -> Transfer | None:
        if transfer := await transfers.retrieve(self.api, transfer_id):
            await self.settle(transfer)
        return transfer

    async def settle(self, transfer: Transfer) -> TransferSettlement | None:
        terms, now = self._books.terms, self._context.clock.now()
        async with self._context.database.transaction() as connection:
            settled = await transfers.settle(connection, transfer, self._currency, terms, now)
            if settled and settled.is_newly_paid:
                await self._books.emit(connection, "payout.paid", settled.record)
            if settled and settled.newly_returned:
                await self._books.emit(connection, "payout.reversed", settled.record)
        return settled

    async def _try(self, record: PayoutRecord, is_new: bool) -> None:
        """A retry searches Stripe first, because restored books may not know of a sent request."""
        asked_at = self._context.clock.now() if record.doubted_since else None
        if not is_new and await self._is_found(record):
            return
        if obstacle := await self._obstacle(record):
            await self._fail(record, obstacle, asked_at)
        elif await self._begin_request(record):
            await self._send(record)
        else:
            await self._fail(record, "Stripe never made the transfer.", asked_at)

    async def _begin_request(self, record: PayoutRecord) -> bool:
        async with self._context.database.transaction() as connection:
            return await sending.begin_request(connection, record.id, self._context.clock.now())

    async def _send(self, record: PayoutRecord) -> None:
        try:
            await self.settle(await transfers.send(self.api, record, self._currency))
        except StripeRefusal as refusal:
            await self._refused(record, refusal)
        except OutcomeUnknown as error:
            await self._record_error(record, error)
            await self._is_found(record)

    async def _refused(self, record: PayoutRecord, refusal: StripeRefusal) -> None:
        async with self._context.database.transaction() as connection:
            await sending.record_refusal(connection, record.id)
            await sending.record_error(connection, record.id, refusal.detail)
        await self._fail(record, refusal.detail, None)
        with suppress(StripeApiError):
            await self._accounts.check(record.destination)

    async def _is_found(self, record: PayoutRecord) -> bool:
        found = await transfers.made_for(self.api, record, self._currency)
        for transfer in reversed(found):
            await self.settle(transfer)
        return bool(found)

    async def _fail(self, record: PayoutRecord, error: str, absent_at: datetime | None) -> None:
        now = self._context.clock.now()
        async with self._context.database.transaction() as connection:
            if failed := await sending.fail(connection, record.id, error, now, absent_at=absent_at):
                await self._books.emit(connection, "payout.failed", failed)

    async def _record_error(self, record: PayoutRecord, error: StripeApiError) -> None:
        async with self._context.database.connection() as connection:
            await sending.record_error(connection, record.id, error.detail)

    async def _obstacle(self, record: PayoutRecord) -> str | None:
        """Why a payout that has been booked must not be sent after all."""
        suspension = select(accounts.c.suspension).where(accounts.c.id == record.owner_id)
        async with self._context.database.connection() as connection:
            if await connection.scalar(suspension) is not None:
                return "The account was suspended before it was paid."
            if await withholding.is_frozen(connection, record.owner_id, record.created_at):
                return "A listing of the account was quarantined before it was paid."
        return None
