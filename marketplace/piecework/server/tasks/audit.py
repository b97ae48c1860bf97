"""The audit: checks the ledger's own invariants, and that the ledger agrees with the tasks."""

import logging
from datetime import datetime, timedelta

from sqlalchemy import func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db import schema
from piecework.server.db.database import Database, reachable
from piecework_metering import seals
from piecework_metering.audit import audit
from piecework_metering.invariants import AuditRule
from piecework_metering.statements.periods import Month
from piecework_schemas.accounts import Audit
from piecework_schemas.names import first_id_at

log = logging.getLogger(__name__)

TASK_RULES = (
    AuditRule(
        "hold {subject} does not agree with its task on whether it is open ({found} is left)",
        """
        SELECT id, coalesce(amount - spent, 0), 0
        FROM (SELECT * FROM holds WHERE released_at IS NULL) AS open
        FULL JOIN (SELECT id FROM tasks WHERE finished_at IS NULL) AS unfinished USING (id)
        WHERE open.id IS NULL OR unfinished.id IS NULL
        """,
    ),
    AuditRule(
        "{subject} cost {found}, but is not part of a task of the account that paid",
        """
        SELECT charges.id, base + overage, 0
        FROM charges LEFT JOIN tasks ON tasks.id = hold_id AND tasks.id >= :first_hold_id
        WHERE entry_id > :through AND hold_id >= :first_hold_id
          AND account_id IS DISTINCT FROM payer_id
        """,
    ),
    AuditRule(
        "step {subject} was charged {found}, but its attempts earned {due}",
        """
        SELECT id, sum(charged), sum(earned) FROM (
            SELECT id, payee_id, base + overage AS charged, 0 AS earned FROM charges
                WHERE entry_id > :through AND hold_id >= :first_hold_id
            UNION ALL SELECT step_id, seller_id, 0, charged FROM attempts
                WHERE outcome IN ('verified', 'cancelled') AND task_id >= :first_hold_id
        ) AS sides GROUP BY id, payee_id HAVING sum(charged) <> sum(earned)
        """,
    ),
)

#: By then nearly all of a month's tasks have finished, and its entries are summed.
_SEAL_AFTER = timedelta(days=1)
_TRY_SEAL_LOCK = select(func.pg_try_advisory_xact_lock(0x7365616C))  # "seal"
_OLDEST_UNFINISHED = text("""
    WITH unfinished AS MATERIALIZED (SELECT id FROM tasks WHERE finished_at IS NULL)
    SELECT least(min(id), :first_id) FROM unfinished
""")


async def audit_books(database: Database, *, from_seal: bool = False) -> Audit:
    async with database.snapshot() as connection:
        await schema.require_current(connection)
        start = await seals.latest(connection) if from_seal else seals.BEGINNING
        return await audit(connection, TASK_RULES, start)


async def audit_database(url: str, *, from_seal: bool = False) -> Audit:
    """The same audit, without a running server."""
    async with reachable(url) as database:
        return await audit_books(database, from_seal=from_seal)


async def seal_month(database: Database, now: datetime) -> None:
    """Seal the last month that is over, if an audit from the seal before it finds nothing."""
    async with database.snapshot() as connection:
        if not await connection.scalar(_TRY_SEAL_LOCK):
            return
        last = await seals.latest(connection)
        if not (new := await _seal_due(connection, last, now)):
            return
        if (await audit(connection, TASK_RULES, last)).ok:
            await seals.add(connection, last, new)
        else:
            log.warning("The books do not balance, so no month is sealed. Run: piecework audit")


async def _seal_due(
    connection: AsyncConnection, last: seals.Start, now: datetime
) -> seals.Start | None:
    """A seal is for good, so the database's clock must agree that the month is over."""
    now = min(now, (await connection.execute(select(func.now()))).scalar_one())
    ends_at = Month.at(now - _SEAL_AFTER, "UTC").previous.end("UTC")
    if ends_at <= last.ends_at:
        return None
    first_id = await connection.scalar(
        _OLDEST_UNFINISHED, {"first_id": first_id_at("task", ends_at)}
    )
    return await seals.following(connection, last, ends_at, first_id)
