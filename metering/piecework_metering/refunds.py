"""Refunds of a task's charges. Each reverses the split between seller and platform exactly."""

from collections.abc import Collection, Iterator
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import (
    BigInteger,
    CheckConstraint,
    Column,
    ColumnElement,
    DateTime,
    Index,
    Row,
    Table,
    Text,
    UniqueConstraint,
    func,
    insert,
    select,
    tuple_,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import ledger
from piecework_metering.ledger import REVENUE, LedgerEntry, earnings, wallet
from piecework_metering.rating import cut_given_back
from piecework_metering.tables import charges, metadata
from piecework_schemas.errors import Conflict, IdempotencyConflict
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.refunds import Refund, RefundedStep

#: The refunds of each charge. The caller's lock on the task guards them.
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
_TOTAL = charges.c.base + charges.c.overage
_SO_FAR = select(func.sum(refunds.c.amount)).where(refunds.c.charge_id == charges.c.id)
_LEFT = (_TOTAL - func.coalesce(_SO_FAR.scalar_subquery(), 0)).cast(BigInteger)
_WITH_LEFT = select(charges, _TOTAL.label("total"), _LEFT.label("left"))


class Sales(NamedTuple):
    """What one listing sold in a span of time, to accounts other than its seller's."""

    seller_id: str
    listing_id: str
    since: datetime
    until: datetime


class _Request(Struct, frozen=True, kw_only=True):
    id: str
    #: Distinguishes a repeat from a different request with the same id.
    digest: str
    reason: str


class ChargeRefund(_Request, frozen=True, kw_only=True):
    payer_id: str
    charge_ids: Collection[str]
    #: None for all that is left.
    amount: int | None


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


async def refundable_by_payer(connection: AsyncConnection, sales: Sales) -> list[_Record]:
    """For each `payer_id`, the number of `charges` that are not refunded, and their `amount`."""
    sums = select(
        charges.c.payer_id, func.count().label("charges"), func.sum(_LEFT).label("amount")
    )
    return list(await connection.execute(sums.where(*_open(sales)).group_by(charges.c.payer_id)))


async def refundable(
    connection: AsyncConnection, sales: Sales, after: tuple[datetime, str], limit: int
) -> list[_Record]:
    """The next charges that are not refunded, in the order of their times and ids."""
    position = charges.c.charged_at, charges.c.id
    query = select(*position, charges.c.hold_id).where(
        *_open(sales._replace(since=after[0])), tuple_(*position) > after
    )
    return list(await connection.execute(query.order_by(*position).limit(limit)))


async def refund_in_full(
    connection: AsyncConnection, charge_ids: list[str], digest: str, reason: str, now: datetime
) -> tuple[list[Refund], list[LedgerEntry]]:
    """Stores one refund for each task, of all that is left. The caller posts the entries."""
    query = _WITH_LEFT.where(charges.c.id.in_(charge_ids), _LEFT > 0).order_by(charges.c.hold_id)
    rows = []
    for _, of_task in groupby(await connection.execute(query), lambda charge: charge.hold_id):
        asked = _Request(id=new_id("refund", now), digest=digest, reason=reason)
        rows += [_row(asked, charge, charge.left, now) for charge in of_task]
    if not rows:
        return [], []
    added = insert(refunds).returning(refunds, sort_by_parameter_order=True)
    stored = (await connection.execute(added, rows)).all()
    made = [_view(list(parts)) for _, parts in groupby(stored, lambda row: row.request_id)]
    return made, [entry for row in stored for entry in _entries(row)]


async def replayed(connection: AsyncConnection, asked: ChargeRefund) -> Refund | None:
    """The refund that this request has already made, if any. It also locks the payer's wallet."""
    await ledger.lock_wallet(connection, asked.payer_id)
    rows = list(await connection.execute(select(refunds).where(refunds.c.request_id == asked.id)))
    if rows and rows[0].request_digest != asked.digest:
        raise IdempotencyConflict("This Idempotency-Key was used for a different refund.")
    return _view(rows) if rows else None


async def _unrefunded(connection: AsyncConnection, asked: ChargeRefund) -> list[_Record]:
    named = charges.c.id.in_(asked.charge_ids), charges.c.payer_id == asked.payer_id
    return list(await connection.execute(_WITH_LEFT.where(*named).order_by(charges.c.id)))


def _open(sales: Sales) -> tuple[ColumnElement[bool], ...]:
    """A seller's own purchases are left out, or the refund would hand a cheat the cut."""
    return (
        charges.c.payee_number == func.number_of(sales.seller_id),
        charges.c.charged_at.between(sales.since, sales.until),
        charges.c.listing_id == sales.listing_id,
        charges.c.payer_id != sales.seller_id,
        _LEFT > 0,
    )


def _shares(open_charges: list[_Record], amount: int) -> Iterator[tuple[_Record, int]]:
    left, so_far = sum(charge.left for charge in open_charges), 0
    for charge in open_charges:
        yield charge, amount * (so_far + charge.left) // left - amount * so_far // left
        so_far += charge.left


def _row(asked: _Request, charge: _Record, amount: int, now: datetime) -> dict[str, object]:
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
