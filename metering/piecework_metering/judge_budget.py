"""What the operator has spent on the judge, and whether the platform's cut covers more."""

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

#: One statement, which is as exact for several processes as for one.
_SPEND = text("""
    UPDATE judge_spending SET spent = spent + :cost
    WHERE (spent + :cost - :advance) * CAST(10000 AS numeric) <= CAST(:basis_points AS bigint) * (
        SELECT coalesce(sum(amount), 0) FROM tallies
        WHERE owner_id = 'platform' AND book = 'revenue'
    ) OR :cost = 0
    RETURNING true
""")
_ADD = text("UPDATE judge_spending SET spent = spent + :cost")


async def try_to_spend(
    connection: AsyncConnection, cost: int, basis_points: int, advance: int
) -> bool:
    """Counts `cost`, unless the total would pass that share of all revenue by over `advance`."""
    asked = {"cost": int(cost), "basis_points": basis_points, "advance": int(advance)}
    return bool(await connection.scalar(_SPEND, asked))


async def add(connection: AsyncConnection, cost: int) -> None:
    """Counts a cost that could not be refused. A negative one was counted, and then not spent."""
    await connection.execute(_ADD, {"cost": int(cost)})
