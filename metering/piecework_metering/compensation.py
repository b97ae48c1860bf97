"""Credit for a failed step, out of the platform's cut."""

from datetime import datetime

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

_COMPENSATE = text("SELECT compensate(ROW(:id, :hold, :owner, CAST(:amount AS bigint), :now))")


async def compensate(
    connection: AsyncConnection,
    step_id: str,
    *,
    hold_id: str,
    owner_id: str,
    amount: int,
    now: datetime,
) -> int:
    """How much of `amount` the cap allows. The same step again is told the same, and gets none."""
    asked = {"id": step_id, "hold": hold_id, "owner": owner_id, "amount": amount, "now": now}
    paid: int = (await connection.execute(_COMPENSATE, asked)).scalar_one()
    return paid
