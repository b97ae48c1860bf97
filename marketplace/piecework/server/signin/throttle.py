"""Counts tries in the database, so that more processes allow no more guesses."""

from datetime import datetime, timedelta
from hashlib import sha256
from math import ceil

from sqlalchemy import case, delete
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.store.tables.signin import throttles
from piecework_schemas.errors import RateLimited

_WINDOW = timedelta(minutes=15)


async def spend(connection: AsyncConnection, subject: str, most: int, now: datetime) -> None:
    """Count a try before it is made, so that a burst cannot outrun the count."""
    is_over = throttles.c.resets_at <= now
    row = insert(throttles).values(subject=_stored(subject), tries=1, resets_at=now + _WINDOW)
    row = row.on_conflict_do_update(
        index_elements=["subject"],
        set_={
            "tries": case((is_over, 1), else_=throttles.c.tries + 1),
            "resets_at": case((is_over, now + _WINDOW), else_=throttles.c.resets_at),
        },
    )
    count = (await connection.execute(row.returning(throttles))).one()
    if count.tries > most:
        seconds = ceil((count.resets_at - now).total_seconds())
        raise RateLimited(f"Too many tries. Try again in {ceil(seconds / 60)} min.", seconds)


async def forgive(connection: AsyncConnection, subject: str) -> None:
    await connection.execute(delete(throttles).where(throttles.c.subject == _stored(subject)))


def _stored(subject: str) -> str:
    """People type their password where the name belongs."""
    return sha256(subject.encode(errors="replace")).hexdigest()
