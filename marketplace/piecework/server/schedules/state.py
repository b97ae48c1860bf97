"""Schedules and their runs as they are stored, and as their customer sees them."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Row, exists, select, true, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.db.database import among
from piecework.server.db.tables.market import accounts
from piecework.server.db.tables.schedules import schedule_runs, schedules
from piecework.server.pacing import pace
from piecework.server.schedules.cron import Cron
from piecework_metering import label_budgets
from piecework_schemas import wire
from piecework_schemas.accounts import BudgetStanding
from piecework_schemas.batches import BatchRequest
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.labels import SCHEDULE_LABEL
from piecework_schemas.money import Money
from piecework_schemas.requests import TaskRequest
from piecework_schemas.schedules import Schedule, ScheduleRun
from piecework_schemas.tasks import Problem

Stored = Row[*tuple[Any, ...]]
#: With the time zone from the database, since a process's cached copy may be a moment behind.
SCHEDULES = select(schedules, accounts.c.time_zone).join_from(schedules, accounts)


async def find(connection: AsyncConnection, caller: Caller, id: str) -> Stored:
    own = SCHEDULES.where(schedules.c.id == id, schedules.c.account_id == caller.account_id)
    if not (row := (await connection.execute(own)).first()):
        raise no_such_schedule(id)
    return row


async def locked(connection: AsyncConnection, id: str) -> Stored | None:
    """Its lock guards its runs too. It is read after the wait, to see a new time zone."""
    await connection.execute(select(schedules.c.id).filter_by(id=id).with_for_update())
    return (await connection.execute(SCHEDULES.where(schedules.c.id == id))).first()


def no_such_schedule(id: str) -> NotFound:
    return NotFound(f"This account has no schedule {quoted(id)}.")


async def change(connection: AsyncConnection, id: str, **values: object) -> None:
    await connection.execute(update(schedules).filter_by(id=id).values(values))


def request_of(row: Stored) -> TaskRequest:
    """What one run orders. It is a `BatchRequest` for a batch."""
    return wire.load(row.batch, BatchRequest) if row.batch else wire.load(row.task, TaskRequest)


async def move_to_time_zone(
    connection: AsyncConnection, account_id: str, old_zone: str, new_zone: str, now: datetime
) -> None:
    """Call it in the transaction that changes an account's time zone."""
    has_run = exists().where(
        schedule_runs.c.schedule_id == schedules.c.id, ~schedule_runs.c.by_hand
    )
    own = select(*schedules.c["id", "cron", "next_at"], has_run.label("has_run"))
    own = own.where(schedules.c.account_id == account_id).order_by(schedules.c.id)
    for row in await connection.execute(own.with_for_update(of=schedules)):
        if row.next_at and row.next_at > now:
            cron = Cron(row.cron)
            moved = cron.moved(row.next_at, old_zone, new_zone, now)
            next_at = moved if row.has_run else cron.next_after(now, new_zone)
            await change(connection, row.id, next_at=next_at)


async def views(
    connection: AsyncConnection, rows: Sequence[Stored], now: datetime
) -> list[Schedule]:
    """The rows must be of one account."""
    if not rows:
        return []
    labels = [(SCHEDULE_LABEL, row.id) for row in rows]
    budgets = await label_budgets.standings(
        connection, rows[0].account_id, labels, now, rows[0].time_zone
    )
    runs = await _last_runs(connection, [row.id for row in rows])
    found = []
    for row, label in zip(rows, labels, strict=True):
        await pace()
        found.append(_view(row, budgets[label], runs.get(row.id), now))
    return found


async def _last_runs(connection: AsyncConnection, ids: list[str]) -> dict[str, ScheduleRun]:
    its_runs = select(schedule_runs).where(schedule_runs.c.schedule_id == schedules.c.id)
    last = its_runs.order_by(schedule_runs.c.id.desc()).limit(1).lateral()
    query = select(last).select_from(schedules.join(last, true())).where(among(schedules.c.id, ids))
    return {row.schedule_id: run_view(row) for row in await connection.execute(query)}


def _view(
    row: Stored, budget: BudgetStanding, last_run: ScheduleRun | None, now: datetime
) -> Schedule:
    cron, request = Cron(row.cron), request_of(row)
    return Schedule(
        id=row.id,
        name=row.name,
        status="active" if row.next_at else "paused",
        reason=_problem(row.reason),
        cron=row.cron,
        description=cron.in_words(),
        time_zone=row.time_zone,
        next_times=cron.times_from(row.next_at, now, row.time_zone) if row.next_at else [],
        budget=budget,
        task=None if row.batch else request,
        batch=request if isinstance(request, BatchRequest) else None,
        key_id=row.key_id,
        last_run=last_run,
        created_at=row.created_at,
    )


def run_view(row: Stored) -> ScheduleRun:
    return ScheduleRun(
        id=row.id,
        status=row.status,
        due_at=row.due_at,
        by_hand=row.by_hand,
        task_id=row.task_id,
        batch_id=row.batch_id,
        charge=Money(row.charge),
        error=_problem(row.error),
    )


def _problem(stored: bytes | None) -> Problem | None:
    return wire.load(stored, Problem) if stored else None
