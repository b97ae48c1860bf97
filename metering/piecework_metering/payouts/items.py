"""The lines of a payout."""

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_schemas.money import Money
from piecework_schemas.payouts import PayoutItem

_LINES = text("""
    SELECT item.kind, item.reference, item.amount, item.posted_at,
           charges.hold_id AS task_id, charges.capability_id AS capability
    FROM payout_items AS item
    LEFT JOIN refunds ON item.kind = 'refund_fee' AND refunds.id = item.reference
    LEFT JOIN charges
        ON charges.id = CASE WHEN item.kind = 'fee' THEN item.reference ELSE refunds.charge_id END
    WHERE payout_id = :payout AND position >= :start AND position < :stop
    ORDER BY position
""")


async def lines(
    connection: AsyncConnection, payout_id: str, start: int, stop: int
) -> list[PayoutItem]:
    """A slice of them. What was carried in comes first, and what was carried over last."""
    rows = await connection.execute(_LINES, {"payout": payout_id, "start": start, "stop": stop})
    return [PayoutItem(**{**row, "amount": Money(row["amount"])}) for row in rows.mappings()]
