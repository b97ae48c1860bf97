"""Reconciliation: compares top-ups and payouts with Stripe, and posts what webhooks missed."""

import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from sqlalchemy import select, update
from sqlalchemy.dialects.postgresql import insert

from piecework.server.accounts.callers import Caller
from piecework.server.billing.context import BillingContext
from piecework.server.billing.payouts.sender import PayoutTransfers
from piecework.server.billing.topups import TopUps
from piecework.server.db.database import Database
from piecework.server.jobs import BackgroundJobs
from piecework_metering.payouts import transfers
from piecework_metering.payouts.records import PayoutRecord, of_row
from piecework_metering.payouts.tables import payouts
from piecework_metering.payouts.transfers import Transfer, TransferSettlement
from piecework_metering.stripe import events
from piecework_metering.stripe.errors import StripeApiError
from piecework_metering.topups import comparison, records
from piecework_metering.topups.checkout import TOPUP_KEY, Payable
from piecework_metering.topups.records import TopUpRecord
from piecework_metering.topups.settlement import TopUpSettlement
from piecework_metering.topups.tables import card_refunds, reconciliations
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.money import Money
from piecework_schemas.topups import Difference, Reconciliation

log = logging.getLogger(__name__)

#: Longer than a dispute usually lasts.
USUAL_DAYS = 180
_MOST_LISTED = 1_000
_POLL_SECONDS = 300
#: How often each runs, and how many days it looks back.
_SCHEDULES = {"daily": (timedelta(days=1), USUAL_DAYS), "hourly": (timedelta(hours=1), 3)}

_MISSED = {
    "topup": "a payment",
    "topup_refund": "a refund",
    "topup_refund_failed": "the failure of a refund",
    "dispute": "a dispute",
    "dispute_won": "the return of a dispute",
    "stripe_fee": "a fee",
    "stripe_fee_returned": "the return of a fee",
}
_PAGE_ITEMS = 500


class Reconciler:
    def __init__(
        self, context: BillingContext, topups: TopUps, payout_transfers: PayoutTransfers
    ) -> None:
        self._transfers = payout_transfers
        self._context = context
        self._topups = topups
        self._connection = context.database.connection

    def start(self, background: BackgroundJobs) -> None:
        background.every(_POLL_SECONDS, self.run_due, name="Reconciler.run_due")

    async def reconcile(self, caller: Caller, days: int) -> Reconciliation:
        caller.require_operator("manage")
        self._context.stripe.require_api("To check its books, run: piecework audit")
        if not 1 <= days <= limits.RECONCILED_DAYS:
            raise InvalidRequest(f"days must be from 1 to {limits.RECONCILED_DAYS:,}.")
        return await self._run(days)

    async def run_due(self) -> None:
        due = [name for name in _SCHEDULES if await self._claim(name)]
        if not due:
            return
        try:
            outcome = await self._run(max(_SCHEDULES[name][1] for name in due))
        except StripeApiError as error:
            log.warning("The books could not be compared with Stripe. %s", error.detail)
            await self._release(due)
        else:
            for difference in outcome.differences:
                log.warning("Reconciling %s: %s", difference.subject, difference.detail)

    def compare_payouts(self, since: datetime) -> AsyncIterator[Difference]:
        """Yields each difference from Stripe, and books missed transfers and reversals."""
        return _PayoutComparison(self._context.database, self._transfers).differences(since)

    async def _claim(self, name: str) -> bool:
        now, stored = self._context.clock.now(), reconciliations.c
        later = {"due_at": now + _SCHEDULES[name][0]}
        claim = insert(reconciliations).values(name=name, **later)
        claim = claim.on_conflict_do_update(
            index_elements=["name"], set_=later, where=stored.due_at <= now
        )
        async with self._connection() as connection:
            return await connection.scalar(claim.returning(stored.name)) is not None

    async def _release(self, names: list[str]) -> None:
        again = update(reconciliations).values(due_at=self._context.clock.now())
        async with self._connection() as connection:
            await connection.execute(again.where(reconciliations.c.name.in_(names)))

    async def _run(self, days: int) -> Reconciliation:
        now = self._context.clock.now()
        since, found = now - timedelta(days=days), 0
        named: dict[Difference, None] = {}
        for part in (
            self._payments(self._topups.checkout().sessions_since(since), now),
            self._payments(self._topups.checkout().automatic_since(since), now),
            self._unlisted(since, now),
            self._refunds_and_disputes(since),
            self._unfinished(),
            self.compare_payouts(since),
        ):
            async for difference in part:
                found += difference not in named
                if len(named) < _MOST_LISTED:
                    named[difference] = None
        return Reconciliation(ok=not found, since=since, found=found, differences=list(named))

    async def _payments(
        self, pages: AsyncIterator[Sequence[Payable]], now: datetime
    ) -> AsyncIterator[Difference]:
        async for page in pages:
            known = await self._topups.add_lost(page)
            async with self._connection() as connection:
                differing = await comparison.differing_from_page(connection, page, known)
                await records.mark_compared(connection, [r.id for r in known.values()], now, now)
            async for difference in self._examine(differing):
                yield difference
            for difference in _uncredited(page, known):
                yield difference

    async def _unlisted(self, since: datetime, now: datetime) -> AsyncIterator[Difference]:
        after_id = ""
        while True:
            async with self._connection() as connection:
                page = await comparison.unlisted(connection, since, now, after_id)
            if not page:
                return
            async for difference in self._examine(page):
                yield difference
            after_id = page[-1].id

    async def _refunds_and_disputes(self, since: datetime) -> AsyncIterator[Difference]:
        async for refunds in self._topups.checkout().refunds_since(since):
            async with self._connection() as connection:
                differing = await comparison.differing_from_refunds(connection, refunds)
            async for difference in self._examine(differing):
                yield difference
        async for disputes in self._topups.checkout().disputes_since(since):
            async with self._connection() as connection:
                differing = await comparison.differing_from_disputes(connection, disputes)
            async for difference in self._examine(differing):
                yield difference

    async def _unfinished(self) -> AsyncIterator[Difference]:
        sending = select(card_refunds).filter_by(status="sending").limit(_MOST_LISTED)
        async with self._connection() as connection:
            refunds = (await connection.execute(sending)).all()
            failing = await events.failing(connection, _MOST_LISTED)
        for refund in refunds:
            detail = f"A refund of {Money(refund.amount)} has not yet reached Stripe."
            yield Difference(refund.topup_id, f"{detail} It is sent again every five minutes.")
        for event in failing:
            yield Difference(event.id, f"This {event.type} is not yet handled. {event.error}")

    async def _examine(self, differing: Iterable[TopUpRecord]) -> AsyncIterator[Difference]:
        for record in differing:
            for difference in await self._differences(record):
                yield difference

    async def _differences(self, record: TopUpRecord) -> list[Difference]:
        """A page may be stale by now, so the books are read first and then Stripe is asked anew."""
        async with self._connection() as connection:
            held = await comparison.booked_amounts(connection, record)
        try:
            payment = await self._topups.checkout().payment_of(record)
        except StripeApiError as error:
            detail = f"The books have {records.describe_amount(record)} as {record.status}."
            return [Difference(record.id, f"{detail} {error.detail}")]
        fixed = _missed(await self._topups.apply(record, payment))
        return [
            *(Difference(record.id, detail, mended=True) for detail in fixed),
            *(Difference(record.id, d) for d in comparison.contradictions(record, held, payment)),
        ]


def _missed(settlement: TopUpSettlement) -> Iterator[str]:
    if settlement.status not in (None, "paid", "mismatched"):
        yield f"The books had missed that it is {settlement.status}."
    for entry in settlement.entries:
        yield (
            f"The books had missed {_MISSED[entry.kind]} of {Money(entry.amount)}, "
            f"now posted as {entry.reference}."
        )


def _uncredited(page: Sequence[Payable], known: dict[str, TopUpRecord]) -> Iterator[Difference]:
    """Payments that Stripe has taken for a top-up, but that cannot be credited to any wallet."""
    for session in page:
        payment, record = session.payment(), known.get(session.id)
        charge = session.charge
        if payment.status != "paid" or (charge and charge.amount_refunded >= charge.amount):
            continue
        taken = f"Stripe took {records.describe_amount(payment)} in {payment.id}"
        way_out = "Nothing was credited. Refund it in Stripe's dashboard."
        if record and record.status != "paid" and record.status_by(payment) == "mismatched":
            yield Difference(record.id, f"{taken} for {records.describe_amount(record)}. {way_out}")
        elif not record and TOPUP_KEY in (session.metadata or {}):
            yield Difference(session.id, f"{taken} for a top-up that the books lack. {way_out}")


class _PayoutComparison:
    """One pass over payouts and transfers. It keeps only one page and the ids that it has seen."""

    def __init__(self, database: Database, payout_transfers: PayoutTransfers) -> None:
        self._database = database
        self._transfers = payout_transfers
        self._seen: set[str | None] = set()

    async def differences(self, since: datetime) -> AsyncIterator[Difference]:
        async for page in transfers.pages_since(self._transfers.api, since):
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
            payout = await transfers.payout_of(connection, transfer)
        sent = (
            f"Stripe sent {transfer.micros} {transfer.currency.upper()} to {transfer.destination}"
        )
        if not payout and transfer.amount_reversed == transfer.amount:
            return []
        if not payout:
            return [Difference(transfer.id, f"{sent}, but no payout calls for that.")]
        booked = f"{Money(payout.amount)} to {payout.destination or 'a bank outside Stripe'}"
        return [Difference(payout.id, f"{sent} in {transfer.id}, but the payout is {booked}.")]

    async def _of_settled(
        self, transfer: Transfer, settled: TransferSettlement
    ) -> list[Difference]:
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

    async def _of_excess(self, record: PayoutRecord) -> list[Difference]:
        """A page may be older than the books, so Stripe is asked again."""
        transfer = await transfers.retrieve(self._transfers.api, str(record.reference))
        if not transfer or record.returned <= transfer.reversed_micros:
            return []
        detail = f"{Money(record.returned)} is booked as returned, but Stripe reversed"
        return [Difference(record.id, f"{detail} {transfer.reversed_micros} of {transfer.id}.")]

    async def _of_payout(self, record: PayoutRecord) -> list[Difference]:
        amount = Money(record.amount)
        if record.status == "pending" and record.error:
            return [Difference(record.id, f"{amount} is still under way. {record.error}")]
        if not record.reference or record.reference in self._seen:
            return []
        if transfer := await transfers.retrieve(self._transfers.api, record.reference):
            return await self._of_transfer(transfer)
        detail = f"{amount} is booked as paid, but Stripe has no transfer {record.reference}."
        return [Difference(record.id, detail)]

    async def _payouts_since(self, since: datetime) -> AsyncIterator[PayoutRecord]:
        is_recent = (payouts.c.created_at >= since) | (payouts.c.status == "pending")
        query = select(payouts).where(payouts.c.destination.is_not(None), is_recent)
        last: str | None = ""
        while last is not None:
            later = query.where(payouts.c.id > last).order_by(payouts.c.id).limit(_PAGE_ITEMS)
            async with self._database.connection() as connection:
                rows = (await connection.execute(later)).all()
            for row in rows:
                yield of_row(row)
            last = rows[-1].id if len(rows) == _PAGE_ITEMS else None


def _of_manual(record: PayoutRecord, transfer: Transfer) -> list[Difference]:
    """The operator booked this transfer, and so books its reversals too."""
    if record.returned == transfer.reversed_micros:
        return []
    theirs = f"Stripe reversed {transfer.reversed_micros} of {transfer.id}"
    ours = f"{Money(record.returned)} is booked as returned. See: piecework payouts return --help"
    return [Difference(record.id, f"{theirs}, but {ours}")]
