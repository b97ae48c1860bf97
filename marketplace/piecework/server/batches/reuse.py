"""Carries paid results over to the batch of an edited file, so that no row is paid twice."""

from sqlalchemy import select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.batches import state
from piecework.server.batches.state import Plan, Progress, Stored
from piecework.server.db.database import PLAN_BY_HASH
from piecework.server.db.tables.batches import batches
from piecework_schemas import limits, wire
from piecework_schemas.batches import ACTIVE
from piecework_schemas.errors import Conflict

#: Equal inputs are paired off one to one, so a row that is there once more is run once more.
_CARRY_OVER = text("""
    WITH paid AS (
        SELECT DISTINCT ON (task_id) * FROM batch_rows AS other
        WHERE batch_id = ANY(:others) AND input_digest IS NOT NULL AND task_id IS NOT NULL
          AND (status = 'completed' OR charge > 0 OR (:has_effects AND status <> 'pending'))
          AND NOT EXISTS (
              SELECT FROM batch_rows WHERE batch_id = :batch AND task_id = other.task_id
          )
    ), old AS (
        SELECT *, row_number() OVER (PARTITION BY input_digest ORDER BY status, task_id) AS nth
        FROM paid
    ), new AS (
        SELECT number, input_digest,
               row_number() OVER (PARTITION BY input_digest ORDER BY number) AS nth
        FROM batch_rows WHERE batch_id = :batch AND status = 'pending'
    ), kept AS (
        UPDATE batch_rows AS it
        SET status = old.status, tries = greatest(it.tries, old.tries), charge = old.charge,
            task_id = old.task_id, output = old.output, error = old.error,
            earlier_task_ids = array_remove(it.earlier_task_ids || it.task_id, NULL)
        FROM new JOIN old USING (input_digest, nth)
        WHERE it.batch_id = :batch AND it.number = new.number
        RETURNING it.status, it.charge
    )
    SELECT count(*) FILTER (WHERE status = 'completed'), count(*), coalesce(sum(charge), 0)
    FROM kept
""")


async def carry_over(
    connection: AsyncConnection, caller: Caller, batch: Stored, progress: Progress
) -> None:
    """Gives the pending rows the results that the source's other batches have, and counts them.

    A failure is carried over only if it was charged, or may have had effects.
    """
    request = select(batches.c.request).filter_by(id=batch.id).scalar_subquery().correlate(None)
    alike = state.visible_to(caller).filter_by(source=batch.source, request=request)
    if not (others := (await connection.execute(alike.where(batches.c.id != batch.id))).all()):
        return
    if running := next((each.id for each in others if each.status in ACTIVE), None):
        raise Conflict(
            f"{running} is still running another version of these rows. Wait for it, or cancel "
            "it. What it has paid for will then be kept."
        )
    has_effects = wire.load(batch.plan, Plan).has_effects
    given = {"batch": batch.id, "others": [it.id for it in others], "has_effects": has_effects}
    await connection.execute(PLAN_BY_HASH)
    completed, kept, spent = (await connection.execute(_CARRY_OVER, given)).one()
    progress.completed += completed
    progress.failed += kept - completed
    progress.spent += int(spent)
    outputs = [name for each in others for name in wire.load(each.progress, Progress).outputs]
    progress.outputs = list(dict.fromkeys(progress.outputs + outputs))[: limits.BATCH_COLUMNS]
