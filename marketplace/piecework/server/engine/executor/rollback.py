"""Saga rollback: reverses a step's effects, free of charge, on the version that caused them.

An undo that fails is put on a list for the operator.
"""

import asyncio
import logging
from functools import partial

from sqlalchemy import select, update

from piecework.server.accounts.callers import Caller
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.tasks import failed_undos
from piecework.server.engine.executor.attempts import AttemptRun, back_off_seconds
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.engine.executor.inputs import input_of
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import PAID, Fields, StepState
from piecework_schemas import limits
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.pages import Page
from piecework_schemas.tasks import Problem
from piecework_schemas.traces import FailedUndo

log = logging.getLogger(__name__)

_ADD_FAILED_UNDO = """
    INSERT INTO failed_undos (id, task_id, agent, failed_at) VALUES ($1, $2, $3, $4)
    ON CONFLICT DO NOTHING
"""
_NOT_UNDONE = "Its effects may stand: they could not be undone. The operator has been told."
_UNKNOWN = "It was sent and gave no verified result, so its effects may have happened."


async def undo(task: LiveTask, step: StepState, deps: ExecutorDeps, output: Fields) -> bool:
    """Return whether the effects are gone. If a promised undo fails, the step is flagged."""
    version = task.versions[step.plan.candidates[step.turn]]
    if not (undo_id := version.offers[step.plan.capability].capability.undo):
        return False
    offer = deps.stand_ins.for_undo(task, step, undo_id).offers[undo_id]
    fields = deps.dictionary.for_capability(version.offers[step.plan.capability].capability)
    known = input_of(task, step, fields) | output
    # After a time-out there is no output, and an undo that needs one cannot be asked for.
    is_fed = all(name in known for name in offer.capability.inputs)
    can_ask = is_fed and not deps.availability.is_suspended(offer.listing_id)
    for tries in range(1, limits.ATTEMPTS_PER_CANDIDATE + 1 if can_ask else 0):
        attempt = AttemptRun(task, step, offer, known, deps)
        attempt.record(result := await attempt.undo())
        if result.outcome == "undone":
            step.exposed = False
            return True
        if not result.retryable:
            break
        await asyncio.sleep(back_off_seconds(tries))
    flag_failed_undo(task, step, deps)
    return False


async def roll_back(task: LiveTask, step: StepState, deps: ExecutorDeps) -> None:
    """A step that is rolled back stays paid. A step that has no undo keeps its effects."""
    if await undo(task, step, deps, task.outputs.get(step.shown.id, {})):
        if step.shown.status == "completed":
            task.move_step(step, "rolled_back")
    else:
        flag_failed_undo(task, step, deps)


def report_unknown_outcomes(task: LiveTask) -> None:
    """Warn the customer of each step that has no result but may have had its effects."""
    state = task.state
    if not (steps := [s.shown for s in state.steps if s.exposed and s.shown.status not in PAID]):
        return
    for step in steps:
        step.flags.append(_UNKNOWN)
    if state.error:
        names = ", ".join(f'"{step.name}"' for step in steps)
        warning = f"The effects of {names} may have happened. Check before you order again."
        state.error = Problem(state.error.code, f"{state.error.detail} {warning}")


def flag_failed_undo(task: LiveTask, step: StepState, deps: ExecutorDeps) -> None:
    if step.undo_failed:
        return
    step.undo_failed = True
    step.shown.flags.append(_NOT_UNDONE)
    agent = task.versions[step.plan.candidates[step.turn]].listing.name
    changes, step_id = task.changes(), step.shown.id
    changes.extra_statements.append((_ADD_FAILED_UNDO, (step_id, task.id, agent, deps.clock.now())))
    changes.on_commit.append(
        partial(log.warning, "%s did not undo the effects of %s.", agent, step_id)
    )
    deps.webhooks.undo_failed(task, step, agent)


class FailedUndos:
    """The operator's list of steps whose effects could not be reversed."""

    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock

    async def page(self, caller: Caller, window: PageRequest) -> Page[FailedUndo]:
        caller.require_operator("read")
        async with self._database.connection() as connection:
            return await newest_first(
                connection,
                select(failed_undos).where(failed_undos.c.resolved_at.is_(None)),
                failed_undos.c.id,
                window,
                lambda row: FailedUndo(row.id, row.task_id, row.agent, row.failed_at),
            )

    async def resolve(self, caller: Caller, id: str) -> None:
        caller.require_operator("manage")
        resolved = update(failed_undos).filter_by(id=id).values(resolved_at=self._clock.now())
        async with self._database.connection() as connection:
            if not (await connection.execute(resolved)).rowcount:
                raise NotFound(f"There is no failed undo {quoted(id)}.")
