"""The audit log of the operator's decisions."""

from datetime import datetime

from msgspec.structs import asdict
from sqlalchemy import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.tables.operations import decisions
from piecework_schemas.names import new_id
from piecework_schemas.oversight import Decision, DecisionAction


async def record(
    connection: AsyncConnection,
    key_id: str,
    now: datetime,
    action: DecisionAction,
    subject: str,
    reason: str | None = None,
    **values: str,
) -> None:
    """`values` are a setting's `old_value` and `new_value`."""
    decision = Decision(new_id("decision", now), action, subject, reason, key_id, now, **values)
    await connection.execute(insert(decisions).values(asdict(decision)))
