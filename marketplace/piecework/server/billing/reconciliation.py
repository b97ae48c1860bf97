"""Compares the books with Stripe a page at a time, and posts what missed webhooks left out."""

import logging
from collections.abc import AsyncIterator, Iterable, Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from sqlalchemy import exists, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.background import Background
from piecework.server.market.callers import Caller
from piecework.server.store.tables.market import accounts
from piecework_metering.stripe_link.faults import StripeFault
from piecework_metering.topups import comparing, inbox, records
from piecework_metering.topups.records import Record
from piecework_metering.topups.settling import Settlement
from piecework_metering.topups.stripe_objects import OWNER_KEY, TOPUP_KEY, Session
from piecework_metering.topups.tables import card_refunds, reconciliations
from piecework_schemas import limits
from piecework_schemas.errors import InvalidRequest
from piecework_schemas.money import Money
from piecework_schemas.topups import Difference, Reconciliation

if TYPE_CHECKING:
    from piecework.server.billing.topups import TopUps
    from piecework.server.marketplace import Marketplace

log = logging.getLogger(__name__)

#: Longer than a dispute usually lasts.
USUAL_DAYS = 180
_MOST_NAMED = 1_000
_ROUND_SECONDS = 300
#: How often each runs, and how many days it looks back.
_TIMED = {"daily": (timedelta(days=1), USUAL_DAYS), "hourly": (timedelta(hours=1), 3)}

_MISSED = {
    "topup": "a payment",
    "topup_refund": "a refund",
    "topup_refund_failed": "the failure of a refund",
    "dispute": "a dispute",
    "dispute_won": "the return of a dispute",
    "stripe_fee": "a fee",
    "stripe_fee_returned": "the return of a fee",
}


class Reconciler:
    def __init__(self, market: "Marketplace", topups: "TopUps") -> None:
        self._market = market
        self._topups = topups
        self._connection = market.database.connection

    def start(self, background: Background) -> None:
        background.every(_ROUND_SECONDS, self.run_due, name="Reconciler.run_due")

    async def reconcile(self, caller: Caller, days: int) -> Reconciliation:
        caller.require_operator("manage")
        self._market.stripe.require_link("To check its books, run: piecework audit")
        if not 1 <= days <= limits.RECONCILED_DAYS:
            raise InvalidRequest(f"days must be from 1 to {limits.RECONCILED_DAYS:,}.")
        return await self._run(days)

    async def run_due(self) -> None:
        due = [name for name in _TIMED if await self._claim(name)]
        if not due:
            return
        try:
            outcome = await self._run(max(_TIMED[name][1] for name in due))
        except StripeFault as fault:
            log.warning("The books could not be compared with Stripe. %s", fault.detail)
            await self._release(due)
        else:
            for difference in outcome.differences:
                log.warning("Reconciling %s: %s", difference.subject, difference.detail)

    async def _claim(self, name: str) -> bool:
        now, stored = self._market.clock.now(), reconciliations.c
        later = {"due_at": now + _TIMED[name][0]}
        claim = insert(reconciliations).values(name=name, **later)
        claim = claim.on_conflict_do_update(
            index_elements=["name"], set_=later, where=stored.due_at <= now
        )
        async with self._connection() as connection:
            return await connection.scalar(claim.returning(stored.name)) is not None

    async def _release(self, names: list[str]) -> None:
        again = update(reconciliations).values(due_at=self._market.clock.now())
        async with self._connection() as connection:
            await connection.execute(again.where(reconciliations.c.name.in_(names)))

    async def _run(self, days: int) -> Reconciliation:
        now = self._market.clock.now()
        since, found = now - timedelta(days=days), 0
        named: dict[Difference, None] = {}
        for part in (
            self._sessions(since, now),
            self._unlisted(since, now),
            self._refunds_and_disputes(since),
            self._unfinished(),
            self._market.payouts.reconcile(since),
        ):
            async for difference in part:
                found += difference not in named
                if len(named) < _MOST_NAMED:
                    named[difference] = None
        return Reconciliation(ok=not found, since=since, found=found, differences=list(named))

    async def _sessions(self, since: datetime, now: datetime) -> AsyncIterator[Difference]:
        async for page in self._topups.checkout().sessions_since(since):
            async with self._connection() as connection:
                await self._add_lost(connection, page, now)
                known = await comparing.of_sessions(connection, page)
                doubted = await comparing.doubted_by_sessions(connection, page, known)
                await records.note_compared(connection, [r.id for r in known.values()], now, now)
            async for difference in self._examine(doubted):
                yield difference
            for difference in _uncredited(page, known):
                yield difference

    async def _add_lost(
        self, connection: AsyncConnection, page: list[Session], now: datetime
    ) -> None:
        """Stores again the paid top-ups that a restore has lost, where their accounts exist."""
        known = await comparing.of_sessions(connection, page)
        for session in (each for each in page if each.id not in known):
            payment, marks = session.payment(), session.metadata or {}
            topup_id, owner_id = marks.get(TOPUP_KEY), marks.get(OWNER_KEY)
            is_due = payment.status == "paid" and payment.currency == self._market.settings.currency
            if not (is_due and topup_id and owner_id):
                continue
            if await connection.scalar(select(exists().where(accounts.c.id == owner_id))):
                lost = Record(
                    id=topup_id,
                    owner_id=owner_id,
                    amount=int(payment.amount),
                    currency=payment.currency,
                    livemode=payment.livemode,
                    session_id=session.id,
                    created_at=now,
                )
                await records.add_again(connection, lost)

    async def _unlisted(self, since: datetime, now: datetime) -> AsyncIterator[Difference]:
        after_id = ""
        while True:
            async with self._connection() as connection:
                page = await comparing.unlisted(connection, since, now, after_id)
            if not page:
                return
            async for difference in self._examine(page):
                yield difference
            after_id = page[-1].id

    async def _refunds_and_disputes(self, since: datetime) -> AsyncIterator[Difference]:
        async for refunds in self._topups.checkout().refunds_since(since):
            async with self._connection() as connection:
                doubted = await comparing.doubted_by_refunds(connection, refunds)
            async for difference in self._examine(doubted):
                yield difference
        async for disputes in self._topups.checkout().disputes_since(since):
            async with self._connection() as connection:
                doubted = await comparing.doubted_by_disputes(connection, disputes)
            async for difference in self._examine(doubted):
                yield difference

    async def _unfinished(self) -> AsyncIterator[Difference]:
        sending = select(card_refunds).filter_by(status="sending").limit(_MOST_NAMED)
        async with self._connection() as connection:
            refunds = (await connection.execute(sending)).all()
            events = await inbox.failing(connection, _MOST_NAMED)
        for refund in refunds:
            detail = f"A refund of {Money(refund.amount)} has not yet reached Stripe."
            yield Difference(refund.topup_id, f"{detail} It is sent again every five minutes.")
        for event in events:
            yield Difference(event.id, f"This {event.type} is not yet handled. {event.error}")

    async def _examine(self, doubted: Iterable[Record]) -> AsyncIterator[Difference]:
        for record in doubted:
            for difference in await self._differences(record):
                yield difference

    async def _differences(self, record: Record) -> list[Difference]:
        """A page may be stale by now, so the books are read first and then Stripe is asked anew."""
        async with self._connection() as connection:
            held = await comparing.holdings(connection, record)
        try:
            payment = await self._topups.checkout().payment(record.session_id)
        except StripeFault as fault:
            detail = f"The books have {records.terms(record)} as {record.status}."
            return [Difference(record.id, f"{detail} {fault.detail}")]
        mended = _missed(await self._topups.apply(record, payment))
        return [
            *(Difference(record.id, detail, mended=True) for detail in mended),
            *(Difference(record.id, d) for d in comparing.contradictions(record, held, payment)),
        ]


def _missed(settlement: Settlement) -> Iterator[str]:
    if settlement.status not in (None, "paid", "mismatched"):
        yield f"The books had missed that it is {settlement.status}."
    for entry in settlement.entries:
        yield (
            f"The books had missed {_MISSED[entry.kind]} of {Money(entry.amount)}, "
            f"now posted as {entry.reference}."
        )


def _uncredited(page: list[Session], known: dict[str, Record]) -> Iterator[Difference]:
    """Money that Stripe has taken for a top-up, and that no wallet may have."""
    for session in page:
        payment, record = session.payment(), known.get(session.id)
        charge = session.charge
        if payment.status != "paid" or (charge and charge.amount_refunded >= charge.amount):
            continue
        taken = f"Stripe took {records.terms(payment)} in {payment.id}"
        way_out = "Nothing was credited. Refund it in Stripe's dashboard."
        if record and record.status != "paid" and record.status_by(payment) == "mismatched":
            yield Difference(record.id, f"{taken} for {records.terms(record)}. {way_out}")
        elif not record and TOPUP_KEY in (session.metadata or {}):
            yield Difference(session.id, f"{taken} for a top-up that the books lack. {way_out}")
