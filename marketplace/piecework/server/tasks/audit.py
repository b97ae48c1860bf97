"""The audit: checks the ledger's own invariants, and that the ledger agrees with the tasks."""

from piecework.server.db import schema
from piecework.server.db.database import Database, reachable
from piecework_metering.audit import audit
from piecework_metering.invariants import AuditRule
from piecework_schemas.accounts import Audit

TASK_RULES = (
    AuditRule(
        "hold {subject} does not agree with its task on whether it is open ({found} is left)",
        """
        SELECT coalesce(holds.id, tasks.id), coalesce(amount - spent, 0), 0
        FROM holds FULL JOIN tasks ON tasks.id = holds.id
        WHERE holds.id IS NULL OR tasks.id IS NULL
           OR (released_at IS NULL) <> (finished_at IS NULL)
        """,
    ),
    AuditRule(
        "step {subject} was charged {found}, but its attempts earned {due}",
        """
        SELECT id, sum(charged), sum(earned) FROM (
            SELECT id, payee_id, base + overage AS charged, 0 AS earned FROM charges
            UNION ALL SELECT step_id, seller_id, 0, charged FROM attempts
                WHERE outcome IN ('verified', 'cancelled')
        ) AS sides GROUP BY id, payee_id HAVING sum(charged) <> sum(earned)
        """,
    ),
)


async def audit_books(database: Database) -> Audit:
    async with database.snapshot() as connection:
        await schema.require_current(connection)
        return await audit(connection, TASK_RULES)


async def audit_database(url: str) -> Audit:
    """The same audit, without a running server."""
    async with reachable(url) as database:
        return await audit_books(database)
