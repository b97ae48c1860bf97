"""The inbox for results that HTTP agents post later. It has at most one row for an attempt.

Whoever writes that row first decides: the agent, with its result, or the task's owner, which closes
the attempt when it stops waiting. So a result that was accepted is never ignored as late.
"""

from collections.abc import Collection
from datetime import datetime, timedelta
from hashlib import sha256
from typing import NamedTuple

from sqlalchemy import delete, exists, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.db.database import among
from piecework.server.db.tables.tasks import attempts, posted_results, tasks
from piecework.server.tasks.grants import Grant
from piecework_schemas.errors import AttemptEnded, Conflict

#: For this long after its deadline, a token still gets an answer that says what happened.
TOKEN_GRACE = timedelta(days=1)
#: Longer than any attempt and its token last.
_KEPT = timedelta(days=3)
_ROW = posted_results.c


class Posted(NamedTuple):
    body: bytes
    at: datetime


async def add(connection: AsyncConnection, grant: Grant, body: bytes, now: datetime) -> None:
    """Storing the same result again changes nothing, even after the attempt has ended."""
    digest = sha256(body).hexdigest()
    stored = select(_ROW.digest).where(_ROW.attempt_id == grant.attempt_id)
    if not (found := await connection.scalar(stored)):
        await require_open(connection, grant, now)
        row = insert(posted_results).values(
            attempt_id=grant.attempt_id,
            task_id=grant.task_id,
            digest=digest,
            body=body,
            posted_at=now,
        )
        await connection.execute(row.on_conflict_do_nothing())
        if not (found := await connection.scalar(stored)):
            raise AttemptEnded("This attempt has just ended, so its result is not needed.")
    if found != digest:
        raise Conflict("Another result has been posted for this attempt, and that one counts.")


async def require_open(connection: AsyncConnection, grant: Grant, now: datetime) -> None:
    this = attempts.c.task_id == grant.task_id, attempts.c.id == grant.attempt_id
    if outcome := await connection.scalar(select(attempts.c.outcome).where(*this)):
        raise AttemptEnded(f'This attempt has ended with the outcome "{outcome}". Stop its work.')
    if grant.result_due and now > grant.result_due:
        raise AttemptEnded(f"This attempt's deadline passed at {grant.result_due:%FT%TZ}.")
    if await connection.scalar(select(tasks.c.finished_at).where(tasks.c.id == grant.task_id)):
        raise AttemptEnded("This attempt's task has finished. Stop its work.")


async def read(connection: AsyncConnection, attempt_ids: Collection[str]) -> Posted | None:
    first = select(_ROW.body, _ROW.posted_at).order_by(_ROW.posted_at).limit(1)
    unread = first.where(among(_ROW.attempt_id, attempt_ids), _ROW.body.is_not(None))
    row = (await connection.execute(unread)).first()
    return Posted(row.body, row.posted_at) if row else None


async def close(
    connection: AsyncConnection, task_id: str, attempt_ids: Collection[str], now: datetime
) -> Posted | None:
    """Refuses any later post, and returns the result if one came first."""
    rows = [{"attempt_id": id, "task_id": task_id, "posted_at": now} for id in attempt_ids]
    await connection.execute(insert(posted_results).on_conflict_do_nothing(), rows)
    return await read(connection, attempt_ids)


async def unread_ids(connection: AsyncConnection) -> Collection[str]:
    return (await connection.scalars(select(_ROW.attempt_id).where(_ROW.body.is_not(None)))).all()


async def clear_bodies(connection: AsyncConnection, attempt_ids: Collection[str]) -> None:
    """Once an attempt's own row has the result, only the digest is needed."""
    these = update(posted_results).where(among(_ROW.attempt_id, attempt_ids))
    await connection.execute(these.values(body=None))


async def clear_expired(connection: AsyncConnection, now: datetime) -> None:
    """Also clears the results that no attempt read, as soon as their tasks have finished."""
    is_over = ~exists().where(tasks.c.id == _ROW.task_id, tasks.c.finished_at.is_(None))
    unread = update(posted_results).where(_ROW.body.is_not(None), is_over)
    await connection.execute(unread.values(body=None))
    await connection.execute(delete(posted_results).where(_ROW.posted_at < now - _KEPT, is_over))
