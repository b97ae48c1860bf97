"""What waits in the database, and so is the same from every process."""

import asyncio
from datetime import datetime
from typing import Any

from sqlalchemy import Column, ColumnElement, RowMapping, func, literal, select

from piecework.server.store.database import Database, IgnoringOutage
from piecework.server.store.tables.tasks import failed_undos, tasks
from piecework.server.store.tables.webhooks import deliveries
from piecework.server.telemetry.families import Readings, gauge, gauges
from piecework_metering.topups.tables import stripe_events

_QUERY_SECONDS = 2
#: Each count stops here, so that a scrape stays cheap when a backlog is at its worst.
_MOST_COUNTED = 10_000
_QUEUES = {"webhooks": deliveries.c.due_at, "stripe_events": stripe_events.c.due_at}
_UP = "Whether PostgreSQL answered this scrape."


async def of_database(database: Database, now: datetime) -> Readings:
    with IgnoringOutage():
        async with asyncio.timeout(_QUERY_SECONDS), database.connection() as connection:
            found = (await connection.execute(select(*_columns()))).mappings().one()
        return _readings(found, now)
    return [gauge("database_up", _UP, False)]


def _readings(found: RowMapping, now: datetime) -> Readings:
    waiting = {name: found[name] for name in ("tasks", *_QUEUES)}
    late = {name: max(0, (now - (found[f"{name}_due"] or now)).total_seconds()) for name in _QUEUES}
    return [
        gauge("database_up", _UP, True),
        gauges("backlog", "What waits to be run, sent or handled.", "queue", waiting),
        gauges("backlog_overdue_seconds", "How long the next try has been due.", "queue", late),
        gauge("failed_undos", "Failed undos that wait for the operator.", found["undos"]),
    ]


def _columns() -> list[ColumnElement[Any]]:
    """Each reads a partial index, but for the failed undos, which are few."""
    return [
        _count(tasks.c.finished_at.is_(None) & tasks.c.owner.is_(None)).label("tasks"),
        _count(failed_undos.c.resolved_at.is_(None)).label("undos"),
        *(_count(due_at.is_not(None)).label(name) for name, due_at in _QUEUES.items()),
        *(_earliest(due_at).label(f"{name}_due") for name, due_at in _QUEUES.items()),
    ]


def _count(which: ColumnElement[bool]) -> ColumnElement[int]:
    some = select(literal(1)).where(which).limit(_MOST_COUNTED).subquery()
    return select(func.count()).select_from(some).scalar_subquery()


def _earliest(due_at: Column[datetime]) -> ColumnElement[datetime]:
    return select(func.min(due_at)).where(due_at.is_not(None)).scalar_subquery()
