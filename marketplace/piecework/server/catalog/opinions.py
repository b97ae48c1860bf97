"""Customers' opinions of listings, and the stars that they add up to.

Each process keeps them in the replicated cache, so a complaint moves the customer's next task.
"""

from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Float, Select, cast, func, select, true, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import OPERATOR
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.clock import Clock
from piecework.server.db.database import among
from piecework.server.db.tables.opinions import case_results, cases, opinions
from piecework_routing.reputation.opinions import Opinion, forgiven_after
from piecework_routing.reputation.profiles import Profiles
from piecework_schemas.listings import Stars


class Subject(NamedTuple):
    """Whose opinion it is, and of what."""

    account_id: str
    listing_id: str
    capability_id: str


async def complain(change: Change, subject: Subject, complaints: float, now: datetime) -> None:
    """Adds complaints, or takes them back if they are negative."""
    row = subject._asdict()
    before = await change.connection.scalar(select(opinions.c.forgiven_at).filter_by(**row))
    if complaints > 0 or (before and before > now):
        until = forgiven_after((before or now).timestamp(), complaints, now.timestamp())
        await _update(change, subject, forgiven_at=datetime.fromtimestamp(until, UTC))
        await change.touch("opinion", subject.account_id)


async def add_stars(change: Change, subject: Subject, stars: int) -> None:
    await _update(change, subject, ratings=opinions.c.ratings + 1, stars=opinions.c.stars + stars)
    await change.touch("stars", subject.listing_id)


async def _update(change: Change, subject: Subject, **values: object) -> None:
    row = subject._asdict()
    await change.connection.execute(insert(opinions).values(row).on_conflict_do_nothing())
    await change.connection.execute(update(opinions).filter_by(**row).values(values))


class OpinionCache:
    """Keeps the router's `Profiles.opinions` and `Profiles.stars` equal to the database."""

    def __init__(self, cache: ReplicatedCache, profiles: Profiles, clock: Clock) -> None:
        self._profiles = profiles
        self._clock = clock
        cache.follow("opinion", self._reload_opinions)
        cache.follow("stars", self._reload_stars)

    async def _reload_opinions(
        self, connection: AsyncConnection, account_ids: Collection[str] | None
    ) -> None:
        row = opinions.c
        query = select(*row["account_id", "listing_id", "capability_id", "forgiven_at"]).where(
            _any_of(row.account_id, account_ids), row.forgiven_at > self._clock.now()
        )
        found = {
            Subject(each.account_id, each.listing_id, each.capability_id): Opinion(
                each.forgiven_at.timestamp()
            )
            for each in await connection.execute(query)
        }
        for each in await connection.execute(_case_counts(account_ids)):
            subject = Subject(each.account_id, each.listing_id, each.capability_id)
            complaints = found.get(subject, Opinion())
            found[subject] = Opinion(complaints.forgiven_at, each.answered, each.wrong)
        known = self._profiles.opinions
        for id in account_ids or ():
            known.pop(id, None)
        for (account_id, listing_id, capability_id), opinion in found.items():
            known.setdefault(account_id, {}).setdefault(capability_id, {})[listing_id] = opinion

    async def _reload_stars(
        self, connection: AsyncConnection, listing_ids: Collection[str] | None
    ) -> None:
        row, rated = opinions.c, opinions.c["listing_id", "capability_id"]
        mean = func.avg(cast(row.stars, Float) / row.ratings).label("mean")
        counts = func.sum(row.ratings).label("ratings"), func.count().label("customers")
        query = select(*rated, mean, *counts).group_by(*rated)
        query = query.where(_any_of(row.listing_id, listing_ids), row.ratings > 0)
        found: defaultdict[str, dict[str, Stars]] = defaultdict(dict)
        for each in await connection.execute(query):
            stars = Stars(round(each.mean, 2), int(each.ratings), each.customers)
            found[each.listing_id][each.capability_id] = stars
        for id in listing_ids or ():
            self._profiles.stars.pop(id, None)
        self._profiles.stars.update(found)


def _case_counts(account_ids: Collection[str] | None) -> Select[*tuple[Any, ...]]:
    """The operator's cases are left out, as they count in the shared records of accuracy."""
    subject = cases.c.account_id, case_results.c.listing_id, cases.c.capability_id
    is_right = case_results.c.is_right
    counts = func.count().label("answered"), func.count().filter(~is_right).label("wrong")
    query = select(*subject, *counts).join_from(cases, case_results).group_by(*subject)
    return query.where(
        _any_of(cases.c.account_id, account_ids),
        cases.c.account_id != OPERATOR.account_id,
        is_right.is_not(None),
    )


def _any_of(column: ColumnElement[str], ids: Collection[str] | None) -> ColumnElement[bool]:
    return true() if ids is None else among(column, ids)
