"""The operator's list of steps whose effects could not be reversed."""

import logging
from datetime import datetime
from functools import partial

from sqlalchemy import select, update
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.market.callers import Caller
from piecework.server.store.paging import Window, newest_first
from piecework.server.store.tables.tasks import failed_undos
from piecework.server.tasks.live import LiveTask
from piecework_schemas.errors import NotFound, quoted
from piecework_schemas.pages import Page
from piecework_schemas.traces import FailedUndo

log = logging.getLogger(__name__)

_ADD = """
    INSERT INTO failed_undos (id, task_id, agent, failed_at) VALUES ($1, $2, $3, $4)
    ON CONFLICT DO NOTHING
"""


def add(task: LiveTask, step_id: str, agent: str, now: datetime) -> None:
    task.changes().riders.append((_ADD, (step_id, task.id, agent, now)))
    warn = partial(log.warning, "%s did not undo the effects of %s.", agent, step_id)
    task.changes().afterwards.append(warn)


async def page(connection: AsyncConnection, caller: Caller, window: Window) -> Page[FailedUndo]:
    caller.require_operator("read")
    return await newest_first(
        connection,
        select(failed_undos).where(failed_undos.c.resolved_at.is_(None)),
        failed_undos.c.id,
        window,
        lambda row: FailedUndo(row.id, row.task_id, row.agent, row.failed_at),
    )


async def resolve(connection: AsyncConnection, caller: Caller, id: str, now: datetime) -> None:
    caller.require_operator("manage")
    resolved = update(failed_undos).where(failed_undos.c.id == id).values(resolved_at=now)
    if not (await connection.execute(resolved)).rowcount:
        raise NotFound(f"There is no failed undo {quoted(id)}.")
