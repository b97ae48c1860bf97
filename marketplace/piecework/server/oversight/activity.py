"""A listing's activity, for its owner: its instances, its attempts, and their statistics."""
# ruff: noqa: S608 - only this package's own SQL is spliced, and values are always bound

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate
from typing import Any, NamedTuple, get_args

from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.admission.controller import Admission
from piecework.server.billing.statements.queries import one_of
from piecework.server.bus.instances import Instances
from piecework.server.catalog.listings import Listings
from piecework.server.catalog.versions import ListingRecord
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, bad_cursor, by_name
from piecework.server.tasks import attempt_sums, traces
from piecework.server.tasks.attempt_sums import BAND, HOUR, UNSUMMED
from piecework_metering.statements.periods import Days, day_at
from piecework_schemas.listings import Activity, Instance, Period, Stretch
from piecework_schemas.names import is_id
from piecework_schemas.pages import Page
from piecework_schemas.tasks import Outcome
from piecework_schemas.traces import AttemptSummary

#: The ways in which an attempt can fail, by kind.
FAILURES: dict[str, tuple[Outcome, ...]] = {
    "rejected": ("rejected", "check_failed"),
    "errors": ("error", "invalid_input", "needs_human", "undo_failed"),
    "unanswered": ("timeout", "lost", "unavailable"),
}
#: The outcomes that a list of attempts may be narrowed to.
SELECTIONS: dict[str, tuple[Outcome, ...]] = {
    "all": get_args(Outcome),
    "failed": tuple(outcome for some in FAILURES.values() for outcome in some),
    **FAILURES,
}
_DAYS = {"week": 7, "month": 30}
_AFTER_EVERY_ATTEMPT = "b"

_TALLIES = text(f"""
    SELECT width_bucket(starts_at, CAST(:starts AS timestamptz[])), outcome,
           CAST(sum(attempts) AS bigint), CAST(sum(elapsed_ms) AS bigint)
    FROM (
        SELECT starts_at, outcome, band, attempts, elapsed_ms FROM attempt_sums
        WHERE listing_id = :listing
        UNION ALL
        SELECT {HOUR}, outcome, {BAND}, 1, elapsed_ms FROM {UNSUMMED}
        WHERE version_id = ANY(:versions)
    ) AS sums
    WHERE starts_at >= :first GROUP BY 1, outcome, band
""")
_IS_WANTED = "version_id = ANY(:versions) AND outcome = ANY(:outcomes) AND id < :before"
_NEWEST = text(f"""
    (SELECT id FROM {UNSUMMED} WHERE {_IS_WANTED} ORDER BY id DESC LIMIT :most)
    UNION
    (SELECT id FROM (
        SELECT starts_at, min(first_id) AS first_id, max(last_id) AS last_id FROM attempt_sums
        WHERE listing_id = :listing AND outcome = ANY(:outcomes) AND first_id < :before
        GROUP BY starts_at ORDER BY starts_at DESC LIMIT :most
    ) AS hours, LATERAL (
        SELECT id FROM attempts
        WHERE seller_number = number_of(:seller) AND {_IS_WANTED}
          AND uuid BETWEEN uuid_of(first_id) AND uuid_of(last_id)
        ORDER BY uuid DESC LIMIT :most
    ) AS found ORDER BY starts_at DESC, id DESC LIMIT :most)
    ORDER BY id DESC LIMIT :most
""")


class _Tally(NamedTuple):
    """Attempts with one outcome, which took about as long as each other."""

    outcome: Outcome
    attempts: int
    elapsed_ms: int


@dataclass(frozen=True)
class ListingActivity:
    database: Database
    clock: Clock
    listings: Listings
    agents: Instances
    admission: Admission

    async def instances(self, caller: Caller, name: str, window: PageRequest) -> Page[Instance]:
        """Includes the instances of earlier versions. Every process receives every heartbeat."""
        listing = await self._own(caller, name)
        history = await self.listings.version_ids(listing.id)
        found = (each for version, id in history.items() for each in self.agents.views(id, version))
        return by_name(found, lambda each: f"{each.id}.{each.version}", window, lambda each: each)

    async def over_time(self, caller: Caller, name: str, period: str) -> Activity:
        listing, chosen = await self._own(caller, name), one_of("period", period, get_args(Period))
        starts = _starts(chosen, self.clock.now(), caller.time_zone)
        tallies: defaultdict[int, list[_Tally]] = defaultdict(list)
        turn = self.admission.heavy_jobs.turn(caller.account_id)
        async with turn, self.database.snapshot() as connection:
            given = await self._query_values(connection, listing)
            given |= {"starts": starts, "first": starts[0]}
            for place, *figures in await connection.execute(_TALLIES, given):
                tallies[place - 1].append(_Tally(*figures))
        return Activity(
            period=chosen,
            total=_stretch(starts[0], [tally for some in tallies.values() for tally in some]),
            stretches=[_stretch(start, tallies[place]) for place, start in enumerate(starts)],
        )

    async def attempts(
        self, caller: Caller, name: str, only: str, window: PageRequest
    ) -> Page[AttemptSummary]:
        """The newest first. A cursor is an attempt's id."""
        listing = await self._own(caller, name)
        if window.cursor and not is_id(window.cursor):
            raise bad_cursor()
        wanted = {
            "outcomes": SELECTIONS[one_of("only", only, tuple(SELECTIONS))],
            "before": window.cursor or _AFTER_EVERY_ATTEMPT,
            "most": window.limit + 1,
        }
        async with self.database.snapshot() as connection:
            given = await self._query_values(connection, listing) | wanted
            ids = list(await connection.scalars(_NEWEST, given))
            shown = await traces.sold_among(connection, caller, ids[: window.limit])
        return Page(shown, ids[window.limit - 1] if ids[window.limit :] else None)

    async def _own(self, caller: Caller, name: str) -> ListingRecord:
        caller.require("read")
        return (await self.listings.own(caller, name)).listing

    async def _query_values(
        self, connection: AsyncConnection, listing: ListingRecord
    ) -> dict[str, Any]:
        versions = list((await self.listings.catalog.history(connection, listing.id)).values())
        ids = {"listing": listing.id, "seller": listing.seller_id, "versions": versions}
        return await attempt_sums.mark(connection) | ids


def _starts(period: Period, now: datetime, time_zone: str) -> list[datetime]:
    if period == "day":
        hour = now.replace(minute=0, second=0, microsecond=0)
        return [hour - timedelta(hours=ago) for ago in reversed(range(24))]
    today = day_at(now, time_zone)
    return Days(today - timedelta(days=_DAYS[period] - 1), today, time_zone).bounds()[:-1]


def _stretch(starts_at: datetime, tallies: Sequence[_Tally]) -> Stretch:
    outcomes: Counter[Outcome] = Counter()
    for tally in tallies:
        outcomes[tally.outcome] += tally.attempts
    timed = sorted(
        (tally for tally in tallies if tally.outcome == "verified"),
        key=lambda tally: tally.elapsed_ms / tally.attempts,
    )
    return Stretch(
        starts_at=starts_at,
        attempts=outcomes.total(),
        outcomes=dict(outcomes.most_common()),
        p50_seconds=_quantile_seconds(timed, 0.5),
        p95_seconds=_quantile_seconds(timed, 0.95),
    )


def _quantile_seconds(quickest_first: Sequence[_Tally], share: float) -> float | None:
    """The mean time of the band in which the quantile falls."""
    counts = list(accumulate(tally.attempts for tally in quickest_first))
    for tally, count in zip(quickest_first, counts, strict=True):
        if count >= share * counts[-1]:
            return round(tally.elapsed_ms / tally.attempts) / 1000
    return None
