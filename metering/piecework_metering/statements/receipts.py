"""What each step of a task moved in its customer's wallet."""
# ruff: noqa: S608 - only this package's own SQL is spliced, and values are always bound

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework_metering.statements import clauses
from piecework_schemas.money import Money
from piecework_schemas.statements import Entry, ReceiptRefund, ReceiptStep
from piecework_schemas.tasks import Step

_ENTRIES = text(f"""
    WITH charged AS (SELECT * FROM charges WHERE id = ANY(:step_ids))
    SELECT reference AS step_id, kind, reference, amount, posted_at
    FROM ({clauses.sides_of_charges("charged")}) AS sides WHERE book = 'wallet'
    UNION ALL
    SELECT reference, kind, reference, amount, posted_at FROM entries
    WHERE kind = 'compensation' AND reference = ANY(:step_ids)
    UNION ALL
    SELECT charge_id, kind, reference, entries.amount, posted_at
    FROM refunds JOIN entries ON kind IN ('refund_fee', 'refund_cut') AND reference = refunds.id
    WHERE hold_id = :task_id
    ORDER BY posted_at, reference, kind DESC
""")
_REFUNDS = text("""
    SELECT charge_id, id, amount, reason, refunded_at FROM refunds WHERE hold_id = :task_id
    ORDER BY refunded_at, id
""")


async def itemise(
    connection: AsyncConnection, task_id: str, steps: Sequence[Step]
) -> list[ReceiptStep]:
    """`connection` must see the snapshot that the steps were read from."""
    values = {"task_id": task_id, "step_ids": [step.id for step in steps]}
    entries, refunds = defaultdict(list), defaultdict(list)
    for step_id, kind, reference, amount, at in await connection.execute(_ENTRIES, values):
        entry = Entry(kind=kind, reference=reference, amount=Money(amount), posted_at=at)
        entries[step_id].append(entry)
    for step_id, id, amount, reason, at in await connection.execute(_REFUNDS, values):
        refund = ReceiptRefund(id=id, amount=Money(amount), reason=reason, refunded_at=at)
        refunds[step_id].append(refund)
    return [_item(step, entries[step.id], refunds[step.id]) for step in steps]


def _item(step: Step, entries: list[Entry], refunds: list[ReceiptRefund]) -> ReceiptStep:
    return ReceiptStep(
        id=step.id,
        name=step.name,
        capability=step.capability,
        status=step.status,
        agent=step.agent,
        version=step.version,
        seconds=step.seconds,
        tool_calls=step.tool_calls,
        meters=step.meters,
        waived=step.waived,
        base=step.charge.base,
        overage=step.charge.overage,
        total=step.charge.total,
        compensation=Money(sum(each.amount for each in entries if each.kind == "compensation")),
        refunds=refunds,
        net=Money(-sum(each.amount for each in entries)),
        entries=entries,
    )
