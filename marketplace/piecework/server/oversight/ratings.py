"""Ratings: a customer's stars for a task, which count for each listing that it paid."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.catalog import opinions
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.reputation import Reputation
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.tables.market import versions
from piecework.server.db.tables.operations import ratings
from piecework.server.db.tables.tasks import attempts, tasks
from piecework.server.tasks.queries import visible
from piecework_metering.tables import charges
from piecework_metering.waivers import FREE_PREFIX
from piecework_routing.reputation.observations import Rating
from piecework_routing.reputation.opinions import COMPLAINTS_BY_STARS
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
        caller.require("buy")
        now = self.clock.now()
        async with self.database.connection() as connection:
            await _require_finished(connection, caller, task_id)
            rated = await _ratings_of(connection, caller, task_id, stars, now)
        async with self.cache.change() as change:
            await _store(change.connection, task_id, stars, now)
            for each in rated:
                await _count(change, each.rating, now, was_paid=each.was_paid)
        for rating in (each.rating for each in rated if not each.was_free_call):
            self.reputation.observe(rating)
        return await self.of_task(caller, task_id)

    async def of_task(self, caller: Caller, task_id: str) -> TaskRating:
        async with self.database.connection() as connection:
            return await _of_task(connection, self.catalog, caller, task_id)


class _Rated(NamedTuple):
    rating: Rating
    was_paid: bool
    was_free_call: bool


async def _ratings_of(
    connection: AsyncConnection, caller: Caller, task_id: str, stars: int, now: datetime
) -> list[_Rated]:
    """One for each listing of another account that gave a result."""
    attempt, charge = attempts.c, charges.c
    served = (attempt.seller_id, versions.c.listing_id, attempt.capability_id)
    was_free = charge.waiver_id.startswith(FREE_PREFIX)
    was_paid = (charge.base + charge.overage > 0) | ~was_free
    query = (
        select(*served, func.max(versions.c.id), func.bool_or(was_paid), func.bool_or(was_free))
        .join_from(attempts, versions, versions.c.id == attempt.version_id)
        .outerjoin(charges, charge.id == attempt.step_id)
        .where(attempt.task_id == task_id, attempt.outcome == "verified")
        .group_by(*served)
    )
    if not (rows := (await connection.execute(query)).all()):
        raise Conflict("This task has no verified result, so there is nothing to rate.")
    rating = partial(Rating, customer_id=caller.account_id, stars=stars, at=now.timestamp())
    return [
        _Rated(
            rating(listing_id=listing_id, capability_id=capability_id, version_id=id),
            bool(paid),
            bool(free and not paid),
        )
        for seller_id, listing_id, capability_id, id, paid, free in rows
        if seller_id != caller.account_id
    ]


async def _store(connection: AsyncConnection, task_id: str, stars: int, now: datetime) -> None:
    row = insert(ratings).values(task_id=task_id, stars=stars, rated_at=now)
    if not (await connection.execute(row.on_conflict_do_nothing())).rowcount:
        raise Conflict("This task has been rated already, and a rating never changes.")


async def _count(change: Change, rating: Rating, now: datetime, *, was_paid: bool) -> None:
    """Free tasks earn no stars, or a seller could collect them from accounts of their own."""
    subject = opinions.Subject(rating.customer_id, rating.listing_id, rating.capability_id)
    await opinions.complain(change, subject, COMPLAINTS_BY_STARS[rating.stars], now)
    if was_paid:
        await opinions.add_stars(change, subject, rating.stars)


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
