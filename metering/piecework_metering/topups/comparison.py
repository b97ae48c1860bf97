"""For reconciliation: finds the top-ups that differ from a page of Stripe's objects.

Nothing here moves money.
"""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Row, or_, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.stripe.amounts import from_minor
from piecework_metering.topups import records
from piecework_metering.topups.checkout import (
    OWNER_KEY,
    TOPUP_KEY,
    Dispute,
    Payable,
    PaymentIntent,
    StripeRefund,
)
from piecework_metering.topups.records import Movement, Payment, TopUpRecord
from piecework_metering.topups.tables import card_movements, card_refunds, topups
from piecework_schemas.money import Money

_PAGE_ITEMS = 100


async def of_page(connection: AsyncConnection, page: Sequence[Payable]) -> dict[str, TopUpRecord]:
    ids = [each.id for each in page]
    named = or_(topups.c.session_id.in_(ids), topups.c.payment_id.in_(ids))
    return {record.stripe_id: record for record in await records.where(connection, named)}


async def differing_from_page(
    connection: AsyncConnection, page: Sequence[Payable], known: dict[str, TopUpRecord]
) -> list[TopUpRecord]:
    theirs = {known[each.id].id: each for each in page if each.id in known}
    fees = (moved for each in theirs.values() for moved in each.payment().movements)
    booked = await _booked(connection, fees)
    rows = await connection.execute(records.with_totals().where(topups.c.id.in_(theirs)))
    found = ((known[theirs[row.id].id], row) for row in rows)
    return [record for record, row in found if not _agrees(record, row, theirs[row.id], booked)]


def lost_record(paid: Payable) -> TopUpRecord | None:
    """The top-up that a payment was made for, in case a restore has lost it."""
    payment, metadata = paid.payment(), paid.metadata or {}
    topup_id, owner_id = metadata.get(TOPUP_KEY), metadata.get(OWNER_KEY)
    if not (payment.status in ("paid", "processing") and topup_id and owner_id):
        return None
    is_automatic = isinstance(paid, PaymentIntent)
    return TopUpRecord(
        id=topup_id,
        owner_id=owner_id,
        amount=int(payment.amount),
        currency=payment.currency,
        livemode=payment.livemode,
        session_id=None if is_automatic else paid.id,
        payment_id=payment.id,
        status="processing" if is_automatic else "open",
        created_at=datetime.fromtimestamp(paid.created, UTC),
    )


def _agrees(
    record: TopUpRecord,
    totals: Row[*tuple[Any, ...]],
    theirs: Payable,
    booked: set[Movement],
) -> bool:
    payment, charge = theirs.payment(), theirs.charge
    if record.status != "paid" or not charge:
        return record.status == record.status_by(payment)
    return (
        record.status_by(payment) == "paid"
        and booked.issuperset(payment.movements)
        and totals.refunded == from_minor(charge.amount_refunded, charge.currency)
        and (charge.disputed or not totals.disputed)
    )


async def differing_from_refunds(
    connection: AsyncConnection, page: Sequence[StripeRefund]
) -> list[TopUpRecord]:
    stored = card_refunds.c
    found = select(stored.stripe_id, stored.amount, stored.status)
    rows = await connection.execute(found.where(stored.stripe_id.in_([each.id for each in page])))
    followed = {tuple(row) for row in rows}
    booked = await _booked(connection, (moved for each in page for moved in each.movements()))
    differing = [
        each.payment_intent
        for each in page
        if (each.id, each.refund().amount, each.refund().status) not in followed
        or not booked.issuperset(each.movements())
    ]
    return await _paid_by(connection, differing)


async def differing_from_disputes(
    connection: AsyncConnection, page: Sequence[Dispute]
) -> list[TopUpRecord]:
    booked = await _booked(connection, (moved for each in page for moved in each.movements()))
    differing = [each.payment_intent for each in page if not booked.issuperset(each.movements())]
    return await _paid_by(connection, differing)


async def unlisted(
    connection: AsyncConnection, since: datetime, started_at: datetime, after_id: str
) -> list[TopUpRecord]:
    """A page of top-ups that Stripe's list did not include, and of older unfinished ones."""
    topup = topups.c
    return await records.where(
        connection,
        topup.id > after_id,
        or_(topup.created_at >= since, topup.status == "processing"),
        or_(topup.compared_at.is_(None), topup.compared_at < started_at),
        most=_PAGE_ITEMS,
    )


async def booked_amounts(connection: AsyncConnection, record: TopUpRecord) -> dict[str, Money]:
    """The refunds, disputes and fees that the books have for a top-up, by name."""
    refund, moved = card_refunds.c, card_movements.c
    refunds = select("refund " + refund.stripe_id, refund.amount).where(
        refund.topup_id == record.id, refund.stripe_id.is_not(None)
    )
    movements = select(moved.kind + " " + moved.id, moved.amount).where(moved.topup_id == record.id)
    rows = await connection.execute(refunds.union_all(movements))
    return {name: Money(amount) for name, amount in rows}


def contradictions(record: TopUpRecord, held: dict[str, Money], payment: Payment) -> list[str]:
    """Booked amounts that Stripe's `payment` contradicts. No new entry can fix these."""
    if record.status == "paid" and record.status_by(payment) != "paid":
        theirs = f"{records.describe_amount(payment)}, {payment.status}"
        return [
            f"The books have credited {records.describe_amount(record)}, but Stripe has {theirs}."
        ]
    stated = {f"refund {each.id}": each.amount for each in payment.refunds}
    stated |= {f"{each.kind} {each.id}": each.amount for each in payment.movements}
    return [
        f"The books have {name} as {amount}, but Stripe has {Money(stated.get(name, 0))}."
        for name, amount in held.items()
        if stated.get(name) != amount
    ]


async def _booked(connection: AsyncConnection, movements: Iterable[Movement]) -> set[Movement]:
    stored = card_movements.c
    found = select(stored.id, stored.kind, stored.amount)
    rows = await connection.execute(found.where(stored.id.in_([each.id for each in movements])))
    return {Movement(*row) for row in rows}


async def _paid_by(connection: AsyncConnection, payment_ids: list[str | None]) -> list[TopUpRecord]:
    topup = topups.c
    return await records.where(
        connection, topup.payment_id.in_(payment_ids), topup.status == "paid"
    )
