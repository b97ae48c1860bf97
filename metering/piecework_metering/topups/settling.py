"""Brings the books into line with a payment. Webhooks, returns and reconciliation all end here.

Everything moves one way only, so a view of the payment that is repeated or stale changes nothing.
"""

from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import Row, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import ledger
from piecework_metering.ledger import CARDS, COSTS, Entry, wallet
from piecework_metering.topups import records
from piecework_metering.topups.payments import Payment, Refund
from piecework_metering.topups.records import Record
from piecework_metering.topups.tables import card_movements, card_refunds, topups
from piecework_schemas.names import new_id
from piecework_schemas.topups import TopUpStatus

_TOPUP_ORDER = ("open", "processing", "expired", "failed", "mismatched", "paid")
#: A refund can fail a month after it succeeded.
_REFUND_ORDER = ("sending", "pending", "succeeded", "failed")


class Settlement(Struct, frozen=True):
    #: The top-up's new status, if it has one.
    status: TopUpStatus | None
    entries: list[Entry]


async def settle(
    connection: AsyncConnection, topup_id: str, payment: Payment, now: datetime
) -> Settlement:
    """Post what the books lack. What was spent and is now taken back becomes a debt."""
    record = await records.lock(connection, topup_id)
    status = await _advance(connection, record, payment, now)
    entries = [entry(record, "topup", record.id, record.amount)] if status == "paid" else []
    if record.status_by(payment) == "paid":
        for refund in payment.refunds:
            entries += await _follow_refund(connection, record, refund, now)
        entries += await _add_movements(connection, record, payment)
    if entries:
        await ledger.post(connection, entries, now, may_overdraw=True)
    return Settlement(status, entries)


def entry(record: Record, kind: str, reference: str, amount: int) -> Entry:
    own = wallet(record.owner_id)
    source, target = {
        "topup": (CARDS, own),
        "topup_refund": (own, CARDS),
        "topup_refund_failed": (CARDS, own),
        "dispute": (own, CARDS),
        "dispute_won": (CARDS, own),
        "stripe_fee": (COSTS, CARDS),
        "stripe_fee_returned": (CARDS, COSTS),
    }[kind]
    return Entry(kind, reference, source, target, amount)


async def _advance(
    connection: AsyncConnection, record: Record, payment: Payment, now: datetime
) -> TopUpStatus | None:
    status = record.status_by(payment)
    if _TOPUP_ORDER.index(status) <= _TOPUP_ORDER.index(record.status):
        return None
    paid_at = now if status == "paid" else None
    advanced = update(topups).values(
        status=status, url=None, payment_id=payment.id, paid_at=paid_at
    )
    await connection.execute(advanced.where(topups.c.id == record.id))
    return status


async def _follow_refund(
    connection: AsyncConnection, record: Record, refund: Refund, now: datetime
) -> list[Entry]:
    entries = []
    if not (known := await _known_refund(connection, record, refund)):
        known = await _add_refund(connection, record, refund, now)
        entries.append(entry(record, "topup_refund", known.id, known.amount))
    if _REFUND_ORDER.index(refund.status) > _REFUND_ORDER.index(known.status):
        advanced = update(card_refunds).values(status=refund.status, stripe_id=refund.id)
        await connection.execute(advanced.where(card_refunds.c.id == known.id))
        if refund.status == "failed":
            entries.append(entry(record, "topup_refund_failed", known.id, known.amount))
    return entries


async def _known_refund(
    connection: AsyncConnection, record: Record, refund: Refund
) -> Row[*tuple[Any, ...]] | None:
    """The one with Stripe's id, or else the one that was sent and still waits for its answer."""
    stored = card_refunds.c
    of_topup = select(card_refunds).where(stored.topup_id == record.id)
    answered = await connection.execute(of_topup.where(stored.stripe_id == refund.id))
    waiting = of_topup.where(
        stored.id == refund.own_id, stored.status == "sending", stored.amount == int(refund.amount)
    )
    return answered.first() or (await connection.execute(waiting)).first()


async def _add_refund(
    connection: AsyncConnection, record: Record, refund: Refund, now: datetime
) -> Row[*tuple[Any, ...]]:
    added = insert(card_refunds).values(
        id=new_id("cardrefund", now),
        topup_id=record.id,
        amount=int(refund.amount),
        status="pending",
        stripe_id=refund.id,
        created_at=now,
    )
    return (await connection.execute(added.returning(card_refunds))).one()


async def _add_movements(
    connection: AsyncConnection, record: Record, payment: Payment
) -> list[Entry]:
    rows = [
        {"id": moved.id, "kind": moved.kind, "topup_id": record.id, "amount": int(moved.amount)}
        for moved in payment.movements
    ]
    if not rows:
        return []
    once = insert(card_movements).values(rows).on_conflict_do_nothing()
    added = await connection.execute(once.returning(card_movements))
    return [entry(record, row.kind, row.id, row.amount) for row in added]
