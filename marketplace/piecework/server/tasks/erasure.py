"""Removing every copy of what a task was given and gave. Its steps and its receipt stay."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace
from sqlalchemy import ColumnElement, Row, and_, delete, exists, select, text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.files import records as file_records
from piecework.server.store.arrays import among
from piecework.server.store.tables.billing import contests
from piecework.server.store.tables.memory import notes
from piecework.server.store.tables.tasks import attempts, failed_undos, quotes, replies, tasks
from piecework.server.tasks.state import StepState, TaskState
from piecework.server.webhooks import outbox
from piecework_schemas import wire
from piecework_schemas.tasks import Problem

Stored = Row[*tuple[Any, ...]]

#: An open contest or a failed undo that the operator has yet to see to.
IS_EVIDENCE = exists().where(
    contests.c.task_id.in_([tasks.c.id, tasks.c.trace_id]), contests.c.status == "open"
) | tasks.c.id.in_(select(failed_undos.c.task_id).where(failed_undos.c.resolved_at.is_(None)))

_STORE = text("""
    UPDATE tasks SET "order" = NULL, state = new.state
    FROM unnest(CAST(:ids AS text[]), CAST(:states AS bytea[])) AS new (id, state)
    WHERE tasks.id = new.id
""")


async def erase(
    connection: AsyncConnection, which: ColumnElement[bool], now: datetime
) -> Sequence[Stored]:
    """Erases those of these tasks that have finished and are no evidence, and returns them."""
    if not (rows := await _locked(connection, which)):
        return rows
    ids = [row.id for row in rows]
    states = [_bare(wire.load(row.state, TaskState), now) for row in rows]
    await connection.execute(_STORE, {"ids": ids, "states": list(map(wire.encode, states))})
    emptied = update(attempts).values(input=None, output=None, diagnosis=None)
    await connection.execute(emptied.where(among(attempts.c.task_id, ids)))
    await _erase_replies(connection, states)
    await _erase_copies(connection, rows, now)
    return rows


async def _locked(connection: AsyncConnection, which: ColumnElement[bool]) -> Sequence[Stored]:
    """A contest is opened under its task's lock, so only a later statement is sure to see it."""
    whole = and_(which, tasks.c.finished_at.is_not(None), tasks.c.order.is_not(None))
    locking = select(tasks.c.id).where(whole).order_by(tasks.c.id).with_for_update()
    ids = (await connection.scalars(locking)).all()
    found = select(*tasks.c["id", "account_id", "quote_id", "state", "created_at"])
    return (await connection.execute(found.where(among(tasks.c.id, ids), ~IS_EVIDENCE))).all()


async def _erase_replies(connection: AsyncConnection, states: list[TaskState]) -> None:
    steps = (step.shown for state in states for step in state.steps)
    asked = [step.id for step in steps if any(a.outcome == "input_required" for a in step.attempts)]
    await connection.execute(delete(replies).where(among(replies.c.step_id, asked)))


async def _erase_copies(connection: AsyncConnection, rows: Sequence[Stored], now: datetime) -> None:
    ids, customer_ids = [row.id for row in rows], {row.account_id for row in rows}
    quote_ids = [row.quote_id for row in rows if row.quote_id]
    await connection.execute(delete(quotes).where(among(quotes.c.id, quote_ids)))
    await connection.execute(
        delete(notes).where(among(notes.c.customer_id, customer_ids), among(notes.c.task_id, ids))
    )
    await file_records.delete_results(connection, ids, now)
    await outbox.withdraw(connection, ids, min(row.created_at for row in rows))


def _bare(state: TaskState, now: datetime) -> TaskState:
    steps = [_bare_step(step) for step in state.steps]
    return replace(state, steps=steps, error=_bare_problem(state.error), erased_at=now)


def _bare_step(step: StepState) -> StepState:
    """Details and flags go too, since they quote agents' words and customers' checks."""
    shown = replace(
        step.shown,
        attempts=[replace(attempt, detail=None) for attempt in step.shown.attempts],
        flags=[],
        error=_bare_problem(step.shown.error),
    )
    plan = replace(step.plan, when=None, checks={})
    return StepState(plan=plan, shown=shown, item=step.item)


def _bare_problem(problem: Problem | None) -> Problem | None:
    return problem and Problem(problem.code, "The details were erased.")
