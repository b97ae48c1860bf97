"""Refunds of a task's charges. Each reverses the split between seller and platform exactly."""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    Column,
    DateTime,
    Index,
    Row,
    Table,
    Text,
    UniqueConstraint,
    func,
    insert,
    select,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import ledger
from piecework_metering.ledger import REVENUE, LedgerEntry, earnings, wallet
from piecework_metering.rating import cut_given_back
from piecework_metering.tables import charges, metadata
from piecework_schemas.errors import Conflict, IdempotencyConflict
from piecework_schemas.money import Money
from piecework_schemas.refunds import Refund, RefundedStep

#: The refunds of each charge. The payer's wallet lock guards them.
refunds = Table(
    "refunds",
    metadata,
    Column("id", Text, primary_key=True),
    #: Shared by the rows of one refund that covers several charges.
    Column("request_id", Text, nullable=False),
    Column("request_digest", Text, nullable=False),
    Column("charge_id", Text, nullable=False),
    Column("hold_id", Text, nullable=False),
    Column("payer_id", Text, nullable=False),
    Column("payee_id", Text, nullable=False),
    #: What was left of the charge. No two of its refunds can start from the same.
    Column("left_before", BigInteger, nullable=False),
    Column("amount", BigInteger, nullable=False),
    Column("cut", BigInteger, nullable=False),
    Column("reason", Text, nullable=False),
    Column("refunded_at", DateTime(timezone=True), nullable=False),
    UniqueConstraint("charge_id", "left_before"),
    Index("refunds_by_request", "request_id"),
    Index("refunds_by_hold", "hold_id"),
    CheckConstraint(
        "amount BETWEEN 1 AND left_before AND cut BETWEEN 0 AND amount", name="refunds_fit"
    ),
)
_Record = Row[*tuple[Any, ...]]


class ChargeRefund(Struct, frozen=True, kw_only=True):
    id: str
    #: Distinguishes a repeat from a different request with the same id.
    digest: str
    payer_id: str
    charge_ids: Collection[str]
    #: None for all that is left.
    amount: int | None
    reason: str


async def refund(connection: AsyncConnection, asked: ChargeRefund, now: datetime) -> Refund:
    """Splits the refund over the charges, in proportion to what is left of each.

    The seller's earnings may go negative.
    """
    await ledger.lock_wallet(connection, asked.payer_id)
    open_charges = await _unrefunded(connection, asked)
    left = sum(charge.left for charge in open_charges)
    if not left:
        raise Conflict("Nothing is left to refund.")
    if (amount := left if asked.amount is None else asked.amount) > left:
        raise Conflict(f"Only {Money(left)} is left to refund, which is less than {Money(amount)}.")
    rows = [
        _row(asked, charge, part, now) for charge, part in _shares(open_charges, amount) if part
    ]
    stored = (await connection.execute(insert(refunds).returning(refunds), rows)).all()
    await ledger.post(connection, [entry for row in stored for entry in _entries(row)], now)
    return _view(list(stored))


async def replayed(connection: AsyncConnection, asked: ChargeRefund) -> Refund | None:
    """The refund that this request has already made, if any. It also locks the payer's wallet."""
    await ledger.lock_wallet(connection, asked.payer_id)
    rows = list(await connection.execute(select(refunds).where(refunds.c.request_id == asked.id)))
    if rows and rows[0].request_digest != asked.digest:
        raise IdempotencyConflict("This Idempotency-Key was used for a different refund.")
    return _view(rows) if rows else None


async def _unrefunded(connection: AsyncConnection, asked: ChargeRefund) -> list[_Record]:
    total = charges.c.base + charges.c.overage
    so_far = select(func.sum(refunds.c.amount)).where(refunds.c.charge_id == charges.c.id)
    left = (total - func.coalesce(so_far.scalar_subquery(), 0)).cast(charges.c.base.type)
    query = select(charges, total.label("total"), left.label("left")).where(
        charges.c.id.in_(asked.charge_ids), charges.c.payer_id == asked.payer_id
    )
    return list(await connection.execute(query.order_by(charges.c.id)))


def _shares(open_charges: list[_Record], amount: int) -> Iterator[tuple[_Record, int]]:
    left, so_far = sum(charge.left for charge in open_charges), 0
    for charge in open_charges:
        yield charge, amount * (so_far + charge.left) // left - amount * so_far // left
        so_far += charge.left


def _row(asked: ChargeRefund, charge: _Record, amount: int, now: datetime) -> dict[str, object]:
    before = charge.total - charge.left
    return {
        "id": f"refund_{charge.id}_{before}",
        "request_id": asked.id,
        "request_digest": asked.digest,
        "charge_id": charge.id,
        "hold_id": charge.hold_id,
        "payer_id": charge.payer_id,
        "payee_id": charge.payee_id,
        "left_before": charge.left,
        "amount": amount,
        "cut": cut_given_back(charge.total, charge.cut, before, amount),
        "reason": asked.reason,
        "refunded_at": now,
    }


def _entries(row: _Record) -> list[LedgerEntry]:
    payer = wallet(row.payer_id)
    return [
        LedgerEntry("refund_fee", row.id, earnings(row.payee_id), payer, row.amount - row.cut),
        LedgerEntry("refund_cut", row.id, REVENUE, payer, row.cut),
    ]


def _view(rows: list[_Record]) -> Refund:
    steps = [
        RefundedStep(row.charge_id, Money(row.amount), Money(row.cut), Money(row.amount - row.cut))
        for row in sorted(rows, key=lambda row: row.charge_id)
    ]
    first, amount = rows[0], Money(sum(step.amount for step in steps))
    return Refund(first.request_id, first.hold_id, amount, first.reason, steps, first.refunded_at)
