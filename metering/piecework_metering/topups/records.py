"""Stored top-ups, and what Stripe reports of their payments. Nothing here moves money."""

from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct
from sqlalchemy import ColumnElement, Row, Select, case, func, or_, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.topups.tables import card_movements, card_refunds, topup_receipts, topups
from piecework_schemas.money import Money
from piecework_schemas.topups import TopUpStatus

PaymentStatus = Literal["open", "processing", "paid", "failed", "expired"]
MovementKind = Literal["dispute", "dispute_won", "stripe_fee", "stripe_fee_returned"]


class Movement(Struct, frozen=True):
    """Money that a dispute or a fee took or gave back. `id` is the balance transaction's."""

    id: str
    kind: MovementKind
    amount: int


class PaymentRefund(Struct, frozen=True):
    id: str
    amount: int
    status: Literal["pending", "succeeded", "failed"]
    #: The id that it has in the books, if the marketplace asked for it.
    own_id: str | None = None


class Payment(Struct, frozen=True, kw_only=True):
    status: PaymentStatus
    amount: int
    currency: str
    livemode: bool
    #: The payment intent, once there is one.
    id: str | None = None
    refunds: tuple[PaymentRefund, ...] = ()
    movements: tuple[Movement, ...] = ()
    #: Why a saved card could not be charged, in words for its owner.
    failure: str | None = None


class TopUpRecord(Struct, frozen=True, kw_only=True):
    """A row of `topups`."""

    id: str
    owner_id: str
    amount: int
    currency: str
    livemode: bool
    #: None for an automatic top-up, which has its `payment_id` from the start.
    session_id: str | None
    created_at: datetime
    idempotency_key: str | None = None
    url: str | None = None
    payment_id: str | None = None
    status: TopUpStatus = "open"

    @property
    def stripe_id(self) -> str:
        """The object at Stripe that stands for it."""
        return self.session_id or self.payment_id or ""

    def status_by(self, payment: Payment) -> TopUpStatus:
        """A payment counts as paid only if its amount, currency and mode match the top-up."""
        fits = describe_amount(self) == describe_amount(payment)
        return "mismatched" if payment.status == "paid" and not fits else payment.status


def describe_amount(of: TopUpRecord | Payment) -> str:
    return f"{Money(of.amount)} {of.currency} ({'live' if of.livemode else 'sandbox'})"


async def add(connection: AsyncConnection, record: TopUpRecord) -> None:
    """Stores it, unless its owner already has a top-up with its idempotency key."""
    row = insert(topups).values(msgspec.structs.asdict(record))
    once = row.on_conflict_do_nothing(index_elements=["owner_id", "idempotency_key"])
    await connection.execute(once)


async def add_again(connection: AsyncConnection, record: TopUpRecord) -> None:
    """Stores a top-up that a restore lost. Another process may be doing the same."""
    row = insert(topups).values(msgspec.structs.asdict(record))
    await connection.execute(row.on_conflict_do_nothing())


async def where(
    connection: AsyncConnection, *conditions: ColumnElement[bool], most: int | None = None
) -> list[TopUpRecord]:
    found = select(topups).where(*conditions).order_by(topups.c.id).limit(most)
    return [_record(row) for row in await connection.execute(found)]


async def find(connection: AsyncConnection, **equal: str) -> TopUpRecord | None:
    found = await where(connection, *(topups.c[name] == value for name, value in equal.items()))
    return found[0] if found else None


async def lock(connection: AsyncConnection, topup_id: str) -> TopUpRecord:
    locked = select(topups).where(topups.c.id == topup_id).with_for_update(key_share=True)
    return _record((await connection.execute(locked)).one())


async def count_open(connection: AsyncConnection, owner_id: str, since: datetime) -> int:
    topup = topups.c
    counted = select(func.count()).where(
        topup.owner_id == owner_id, topup.status == "open", topup.created_at > since
    )
    return await connection.scalar(counted) or 0


async def mark_compared(
    connection: AsyncConnection, ids: list[str], now: datetime, unless_since: datetime
) -> bool:
    """Marks them as compared. Returns whether any had not been since `unless_since`."""
    compared_at = topups.c.compared_at
    stale = (
        select(topups.c.id)
        .where(topups.c.id.in_(ids), or_(compared_at.is_(None), compared_at < unless_since))
        .with_for_update(key_share=True, skip_locked=True)
    )
    noted = update(topups).where(topups.c.id.in_(stale)).values(compared_at=now)
    return (await connection.execute(noted)).rowcount > 0


def with_totals() -> Select[*tuple[Any, ...]]:
    """Top-ups, each with what is `refunded`, what is `disputed`, and its `receipt_number`."""
    refund, moved = card_refunds.c, card_movements.c
    taken = case({"dispute": moved.amount, "dispute_won": -moved.amount}, value=moved.kind)
    refunded = select(func.coalesce(func.sum(refund.amount), 0)).where(
        refund.topup_id == topups.c.id, refund.status != "failed"
    )
    disputed = select(func.coalesce(func.sum(taken), 0)).where(moved.topup_id == topups.c.id)
    number = select(topup_receipts.c.number).where(topup_receipts.c.topup_id == topups.c.id)
    return select(
        topups,
        refunded.label("refunded"),
        disputed.label("disputed"),
        number.label("receipt_number"),
    )


def _record(row: Row[*tuple[Any, ...]]) -> TopUpRecord:
    return msgspec.convert(row, TopUpRecord, from_attributes=True)
