"""Ratings: a customer's stars for a task, which count for each listing that it paid."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.reputation import Reputation
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.tables.market import versions
from piecework.server.db.tables.operations import ratings
from piecework.server.db.tables.tasks import attempts, tasks
from piecework.server.tasks.queries import visible
from piecework_routing.reputation.observations import Rating
from piecework_schemas.errors import Conflict, NotFound, quoted
from piecework_schemas.tasks import TaskRating


@dataclass(frozen=True)
class Ratings:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    catalog: Catalog
    reputation: Reputation

    async def rate(self, caller: Caller, task_id: str, stars: int) -> TaskRating:
        async with self.database.connection() as connection:
            observations = await _store(connection, caller, task_id, stars, self.clock.now())
        for observation in observations:
            self.reputation.observe(observation)
        await self.cache.refresh()
        return await self.of_task(caller, task_id)

    async def of_task(self, caller: Caller, task_id: str) -> TaskRating:
        async with self.database.connection() as connection:
            return await _of_task(connection, self.catalog, caller, task_id)


async def _store(
    connection: AsyncConnection, caller: Caller, task_id: str, stars: int, now: datetime
) -> list[Rating]:
    """Stores the rating, and returns an observation for each paid listing of another account."""
    caller.require("buy")
    await _require_finished(connection, caller, task_id)
    paid = select(
        attempts.c.seller_id, versions.c.listing_id, attempts.c.capability_id, versions.c.id
    )
    paid = paid.join_from(attempts, versions, versions.c.id == attempts.c.version_id)
    paid = paid.where(attempts.c.task_id == task_id, attempts.c.outcome == "verified").distinct()
    if not (rows := (await connection.execute(paid)).all()):
        raise Conflict("This task has no verified result, so there is nothing to rate.")
    row = insert(ratings).values(task_id=task_id, stars=stars, rated_at=now)
    if not (await connection.execute(row.on_conflict_do_nothing())).rowcount:
        raise Conflict("This task has been rated already, and a rating never changes.")
    return [
        Rating(
            listing_id=listing_id,
            capability_id=capability_id,
            version_id=version_id,
            customer_id=caller.account_id,
            stars=stars,
            at=now.timestamp(),
        )
        for seller_id, listing_id, capability_id, version_id in rows
        if seller_id != caller.account_id
    ]


async def _of_task(
    connection: AsyncConnection, catalog: Catalog, caller: Caller, task_id: str
) -> TaskRating:
    caller.require("read", "buy")
    given = select(ratings).where(ratings.c.task_id == tasks.c.id, visible(caller, task_id))
    if not (rating := (await connection.execute(given)).first()):
        raise NotFound(f"This account has rated no task {quoted(task_id)}.")
    paid = select(versions.c.listing_id).where(
        tasks.c.id == task_id,
        attempts.c.task_id == task_id,
        attempts.c.outcome == "verified",
        attempts.c.seller_id != tasks.c.account_id,
        versions.c.id == attempts.c.version_id,
    )
    rated = map(catalog.of_listing, await connection.scalars(paid))
    agents = sorted({version.listing.name for version in rated if version})
    return TaskRating(task_id, rating.stars, agents, rating.rated_at)


async def _require_finished(connection: AsyncConnection, caller: Caller, task_id: str) -> None:
    mine = (tasks.c.id == task_id, tasks.c.account_id == caller.account_id)
    if not (task := (await connection.execute(select(tasks.c.finished_at).where(*mine))).first()):
        raise NotFound(f"This account has no task {quoted(task_id)}.")
    if not task.finished_at:
        raise Conflict("This task is still running. Rate it once it has finished.")
