"""Money that was paid out and came back. It is payable again at once."""

from datetime import datetime

from sqlalchemy import insert, select
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering import ledger
from piecework_metering.payouts import records
from piecework_metering.payouts.records import Record
from piecework_metering.payouts.tables import payout_returns
from piecework_schemas.errors import Conflict, IdempotencyConflict
from piecework_schemas.money import Money
from piecework_schemas.payouts import PayoutReturn


async def record_manual(
    connection: AsyncConnection, payout_id: str, asked: PayoutReturn, return_id: str, now: datetime
) -> tuple[Record, bool]:
    """Book the return of a manual payout. Also says whether it is new, as its id tells."""
    await records.lock(connection, f"return {return_id}")
    record = await records.locked(connection, payout_id)
    if record.destination:
        raise Conflict("This payout is Stripe's. Reverse its transfer there, and the books follow.")
    if await _was_recorded(connection, payout_id, asked, return_id):
        return record, False
    left = record.amount - record.returned
    if not 0 < (amount := asked.amount or left) <= left:
        raise Conflict(f"Only {Money(left)} of this payout has not come back yet.")
    return await _book(connection, record, return_id, amount, asked.reason, now), True


async def follow_reversals(
    connection: AsyncConnection, record: Record, reversed_total: int, now: datetime
) -> Record:
    """Catch up with what Stripe has reversed in all, so that old or repeated news moves nothing.

    The caller holds the seller's lock.
    """
    if (amount := reversed_total - record.returned) <= 0:
        return record
    return_id = f"{record.id}_{reversed_total}"
    return await _book(connection, record, return_id, amount, "Reversed at Stripe", now)


async def _was_recorded(
    connection: AsyncConnection, payout_id: str, asked: PayoutReturn, return_id: str
) -> bool:
    found = await connection.execute(select(payout_returns).where(payout_returns.c.id == return_id))
    if not (row := found.first()):
        return False
    same = (payout_id, asked.reason, asked.amount or row.amount)
    if (row.payout_id, row.reason, row.amount) != same:
        raise IdempotencyConflict("This Idempotency-Key was used for a different return.")
    return True


async def _book(
    connection: AsyncConnection,
    record: Record,
    return_id: str,
    amount: int,
    reason: str,
    now: datetime,
) -> Record:
    row = {"id": return_id, "payout_id": record.id, "owner_id": record.owner_id, "reason": reason}
    await connection.execute(
        insert(payout_returns).values(**row, amount=int(amount), returned_at=now)
    )
    target = ledger.earnings(record.owner_id)
    entry = ledger.Entry("payout_returned", return_id, ledger.PAID_OUT, target, amount)
    await ledger.post(connection, [entry], now)
    return await records.change(connection, record.id, returned=record.returned + amount)
