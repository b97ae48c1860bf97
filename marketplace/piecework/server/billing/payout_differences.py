"""Compares payouts with Stripe's transfers, from each side in turn."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy import select

from piecework.server.billing.payout_transfers import PayoutTransfers
from piecework_metering.payouts import records, transfers
from piecework_metering.payouts.records import Record
from piecework_metering.payouts.tables import payouts
from piecework_metering.payouts.transfers import Settlement, Transfer
from piecework_schemas.money import Money
from piecework_schemas.topups import Difference

if TYPE_CHECKING:
    from piecework.server.marketplace import Marketplace

_PAGE_ITEMS = 500


class Comparison:
    """One pass. It keeps the ids of the transfers that it has seen, and one page besides."""

    def __init__(self, market: "Marketplace", payout_transfers: PayoutTransfers) -> None:
        self._database = market.database
        self._transfers = payout_transfers
        self._seen: set[str | None] = set()

    async def differences(self, since: datetime) -> AsyncIterator[Difference]:
        async for page in transfers.pages_since(self._transfers.link, since):
            self._seen.update(transfer.id for transfer in page)
            for transfer in page:
                for difference in await self._of_transfer(transfer):
                    yield difference
        async for record in self._payouts_since(since):
            for difference in await self._of_payout(record):
                yield difference

    async def _of_transfer(self, transfer: Transfer) -> list[Difference]:
        if settled := await self._transfers.settle(transfer):
            return await self._of_settled(transfer, settled)
        async with self._database.connection() as connection:
            if by_hand := await transfers.booked_by_hand(connection, transfer):
                return _of_manual(by_hand, transfer)
            meant = await transfers.meant_for(connection, transfer)
        sent = (
            f"Stripe sent {transfer.micros} {transfer.currency.upper()} to {transfer.destination}"
        )
        if not meant and transfer.amount_reversed == transfer.amount:
            return []
        if not meant:
            return [Difference(transfer.id, f"{sent}, but no payout calls for that.")]
        booked = f"{Money(meant.amount)} to {meant.destination or 'a bank outside Stripe'}"
        return [Difference(meant.id, f"{sent} in {transfer.id}, but the payout is {booked}.")]

    async def _of_settled(self, transfer: Transfer, settled: Settlement) -> list[Difference]:
        payout_id, found = settled.record.id, []
        if settled.is_newly_paid:
            detail = (
                f"Stripe sent {transfer.micros} in {transfer.id}, which was not booked as paid."
            )
            found.append(Difference(payout_id, detail, mended=True))
        if returned := Money(settled.newly_returned):
            detail = f"Stripe reversed {returned} of {transfer.id}, which was not back in earnings."
            found.append(Difference(payout_id, detail, mended=True))
        if settled.record.returned > transfer.reversed_micros:
            found += await self._of_excess(settled.record)
        return found

    async def _of_excess(self, record: Record) -> list[Difference]:
        """A page may be older than the books, so Stripe is asked again."""
        transfer = await transfers.retrieve(self._transfers.link, str(record.reference))
        if not transfer or record.returned <= transfer.reversed_micros:
            return []
        detail = f"{Money(record.returned)} is booked as returned, but Stripe reversed"
        return [Difference(record.id, f"{detail} {transfer.reversed_micros} of {transfer.id}.")]

    async def _of_payout(self, record: Record) -> list[Difference]:
        amount = Money(record.amount)
        if record.status == "pending" and record.error:
            return [Difference(record.id, f"{amount} is still under way. {record.error}")]
        if not record.reference or record.reference in self._seen:
            return []
        if transfer := await transfers.retrieve(self._transfers.link, record.reference):
            return await self._of_transfer(transfer)
        detail = f"{amount} is booked as paid, but Stripe has no transfer {record.reference}."
        return [Difference(record.id, detail)]

    async def _payouts_since(self, since: datetime) -> AsyncIterator[Record]:
        is_recent = (payouts.c.created_at >= since) | (payouts.c.status == "pending")
        query = select(payouts).where(payouts.c.destination.is_not(None), is_recent)
        last: str | None = ""
        while last is not None:
            later = query.where(payouts.c.id > last).order_by(payouts.c.id).limit(_PAGE_ITEMS)
            async with self._database.connection() as connection:
                rows = (await connection.execute(later)).all()
            for row in rows:
                yield records.of_row(row)
            last = rows[-1].id if len(rows) == _PAGE_ITEMS else None


def _of_manual(record: Record, transfer: Transfer) -> list[Difference]:
    """The operator booked this transfer, and so books its reversals too."""
    if record.returned == transfer.reversed_micros:
        return []
    theirs = f"Stripe reversed {transfer.reversed_micros} of {transfer.id}"
    ours = f"{Money(record.returned)} is booked as returned. See: piecework payouts return --help"
    return [Difference(record.id, f"{theirs}, but {ours}")]
