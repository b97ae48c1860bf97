"""Finishes the cross-checks that are made after delivery, and refunds the results that lose."""

from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import delete, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import OPERATOR
from piecework.server.billing.refunds import Refunds, finished_task
from piecework.server.catalog import findings
from piecework.server.catalog.catalog import Catalog
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.tables.accuracy import owed_refunds
from piecework.server.db.tables.tasks import tasks
from piecework.server.engine import later_checks
from piecework.server.engine.later_checks import LaterCheck
from piecework.server.engine.rivals import Rivals
from piecework.server.jobs import BackgroundJobs, BatchRun
from piecework.server.tasks import packing
from piecework.server.tasks.probes import ProbeAnswer
from piecework_routing.accuracy.evidence import Comparison
from piecework_schemas import wire
from piecework_schemas.errors import Conflict
from piecework_schemas.refunds import RefundRequest

_REFUND_SECONDS = 1
_REFUNDS_AT_ONCE = 100
_ENDED_AT = select(tasks.c.finished_at).filter_by(id=owed_refunds.c.task_id).scalar_subquery()
_REFUNDS_DUE = select(owed_refunds).where(_ENDED_AT.is_not(None)).limit(_REFUNDS_AT_ONCE)
_FOUND_WRONG = "A cross-check after delivery found this result wrong, so it is free."


@dataclass(frozen=True)
class CrossChecks:
    database: Database
    clock: Clock
    catalog: Catalog
    rivals: Rivals
    refunds: Refunds

    def start(self, background: BackgroundJobs) -> None:
        background.every(_REFUND_SECONDS, self.refund_owed, name="CrossChecks.refund_owed")

    async def take_answer(self, connection: AsyncConnection, answer: ProbeAnswer) -> None:
        """Add a probe's answer to its case. Then ask the next rival, or conclude."""
        probe, now = answer.probe, self.clock.now()
        check = wire.convert(probe.context, LaterCheck)
        ids = {probe.version_id, *check.rivals, *(id for id, _ in check.answers)}
        versions = await self.catalog.load(connection, ids)
        offers = {id: version.offers[probe.capability] for id, version in versions.items()}
        case, asked, attempts = check.case(offers), offers[probe.version_id], check.attempts
        if answer.output is not None and answer.task_id and answer.attempt_id:
            case.add(asked, self.rivals.digest(asked, answer.output))
            attempts.append((answer.task_id, answer.attempt_id))
        else:
            case.failed(asked)
        rivals = [offers[id] for id in check.rivals if self.rivals.can_answer(offers[id])]
        if offer := self.rivals.policy.next_offer(case, rivals):
            check = LaterCheck.of(check.step_id, case, rivals, attempts)
            await connection.exec_driver_sql(
                *later_checks.statement(check, offer, probe.input, now)
            )
        elif len(case.answers) > 1:
            comparison = self.rivals.policy.conclude(case, now.timestamp())
            await findings.add(connection, comparison, attempts)
            if _first_was_wrong(comparison):
                owed = insert(owed_refunds).values(step_id=check.step_id, task_id=check.task_id)
                await connection.execute(owed.on_conflict_do_nothing())

    async def refund_owed(self) -> None:
        async with self.database.connection() as connection:
            rows = (await connection.execute(_REFUNDS_DUE)).all()
        with BatchRun() as run:
            for row in rows:
                with run.item(row.step_id):
                    await self._refund(row.task_id, row.step_id)

    async def _refund(self, task_id: str, step_id: str) -> None:
        async with self.database.transaction() as connection:
            taken = await connection.execute(delete(owed_refunds).filter_by(step_id=step_id))
            if not taken.rowcount:
                return
            await _flag(connection, task_id, step_id)
            # Nothing may be left to refund: the call was free, or it has been refunded already.
            with suppress(Conflict):
                asked = RefundRequest(step=step_id, reason=_FOUND_WRONG)
                await self.refunds.refund_in(connection, OPERATOR, task_id, asked)


def _first_was_wrong(comparison: Comparison) -> bool:
    """A doubt is not enough to take a seller's fee back."""
    mark = comparison.entries[0].mark
    return mark is not None and mark.verdict == "wrong"


async def _flag(connection: AsyncConnection, task_id: str, step_id: str) -> None:
    state = packing.unpack((await finished_task(connection, OPERATOR, task_id)).state)
    for step in state.steps:
        if step.shown.id == step_id:
            step.shown.flags.append(_FOUND_WRONG)
    await connection.execute(update(tasks).filter_by(id=task_id).values(state=packing.pack(state)))
