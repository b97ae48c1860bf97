"""Stored payouts, and the lock that serializes changes to one seller's payouts."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct
from sqlalchemy import ColumnElement, Row, func, select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.payouts.tables import payouts
from piecework_schemas.errors import NotFound, quoted


class PayoutRecord(Struct, frozen=True, kw_only=True):
    """A row of `payouts`."""

    id: str
    owner_id: str
    status: Literal["pending", "paid", "failed"]
    amount: int
    carried_in: int
    earned: int
    returned: int
    earned_until: datetime
    created_at: datetime
    destination: str | None
    reference: str | None
    request_key: str | None
    period: str | None
    error: str | None
    unanswered: int
    doubted_since: datetime | None
    next_try_at: datetime | None


def of_row(row: Row[*tuple[Any, ...]]) -> PayoutRecord:
    return PayoutRecord(**{name: getattr(row, name) for name in PayoutRecord.__struct_fields__})


async def find(
    connection: AsyncConnection, *conditions: ColumnElement[bool]
) -> PayoutRecord | None:
    row = (await connection.execute(select(payouts).where(*conditions).limit(1))).first()
    return of_row(row) if row else None


async def get(connection: AsyncConnection, payout_id: str) -> PayoutRecord:
    if not (record := await find(connection, payouts.c.id == payout_id)):
        raise no_such_payout(payout_id)
    return record


def no_such_payout(payout_id: str) -> NotFound:
    return NotFound(f"There is no payout {quoted(payout_id)}.")


async def lock(connection: AsyncConnection, name: str) -> None:
    """This is not the wallet's lock, because paid calls wait for that and a payout is slow."""
    key = func.hashtextextended(f"payouts of {name}", 0)
    await connection.execute(select(func.pg_advisory_xact_lock(key)))


async def locked(connection: AsyncConnection, payout_id: str) -> PayoutRecord:
    """Takes the seller's lock, and then reads the payout."""
    await lock(connection, (await get(connection, payout_id)).owner_id)
    return await get(connection, payout_id)


async def change(connection: AsyncConnection, payout_id: str, **values: object) -> PayoutRecord:
    changed = update(payouts).where(payouts.c.id == payout_id).values(values).returning(payouts)
    return of_row((await connection.execute(changed)).one())
