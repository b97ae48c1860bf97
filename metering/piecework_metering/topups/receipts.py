"""The numbering of receipts: one series, in the order of payment, with no gap or repeat."""

from datetime import datetime

from sqlalchemy import func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.topups.tables import topup_receipts

_stored = topup_receipts.c


async def assign(connection: AsyncConnection, topup_id: str, paid_at: datetime) -> int | None:
    """Returns the number, unless it had one already. Take no other lock after this one.

    A sequence would leave a gap for each transaction that is rolled back.
    """
    await connection.execute(select(func.pg_advisory_xact_lock(func.hashtext("topup_receipts"))))
    following = select(func.coalesce(func.max(_stored.number), 0) + 1).scalar_subquery()
    row = insert(topup_receipts).values(number=following, topup_id=topup_id, paid_at=paid_at)
    once = row.on_conflict_do_nothing(index_elements=["topup_id"])
    number: int | None = await connection.scalar(once.returning(_stored.number))
    return number


async def assign_again(
    connection: AsyncConnection, topup_id: str, number: int, paid_at: datetime
) -> None:
    """Keeps a number that a restore has lost from going to another top-up."""
    row = insert(topup_receipts).values(number=number, topup_id=topup_id, paid_at=paid_at)
    await connection.execute(row.on_conflict_do_nothing())


async def fix_parties(connection: AsyncConnection, topup_id: str, parties: bytes) -> None:
    unissued = update(topup_receipts).filter_by(topup_id=topup_id, parties=None)
    await connection.execute(unissued.values(parties=parties))
