"""Comparisons: planning which of an account's own cases to run on which rivals, at its cost.

`comparison_runs.py` runs them.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.answer_keys.comparison_runs import ComparisonRuns, Progress, Rival, Round
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog.availability import Availability
from piecework.server.catalog.cases import CaseIndex, CaseOutline
from piecework.server.clock import Clock
from piecework.server.db.database import Database
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.opinions import comparisons
from piecework.server.engine.planner.planner import Buyer, Planner
from piecework.server.jobs import BackgroundJobs
from piecework_routing.ranking.results import Ranked
from piecework_routing.ranking.router import Router
from piecework_schemas import limits, wire
from piecework_schemas.cases import (
    CaseComparison,
    ComparedAgent,
    ComparedSellers,
    ComparisonEstimate,
    ComparisonRequest,
)
from piecework_schemas.errors import Conflict, NoPlan, NotFound, PriceAboveCap, quoted
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.pages import Page
from piecework_schemas.requests import TaskRequest

_KEPT = timedelta(days=30)


@dataclass(kw_only=True)
class Comparisons:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    index: CaseIndex
    planner: Planner
    router: Router
    availability: Availability
    runs: ComparisonRuns

    def start(self, background: BackgroundJobs) -> None:
        self.runs.start(background)

    async def estimate(
        self, caller: Caller, capability_id: str, sellers: ComparedSellers
    ) -> ComparisonEstimate:
        ranked, rounds = await self._plan(caller, capability_id, sellers)
        runs = [ranked[place] for each in rounds for place in each.rivals]
        return ComparisonEstimate(
            cases=len(rounds),
            agents=[entry.offer.listing for entry in ranked],
            runs=len(runs),
            expected=Money(sum(entry.estimate.cost for entry in runs)),
            ceiling=Money(sum(entry.offer.ceiling for entry in runs)),
        )

    async def begin(
        self, caller: Caller, capability_id: str, asked: ComparisonRequest
    ) -> CaseComparison:
        ranked, rounds = await self._plan(caller, capability_id, asked)
        progress = self._progress(ranked, rounds, asked.max_price)
        progress.source_key_id = caller.source_key_id
        if (least := progress.expected_cost(rounds[0])) > asked.max_price:
            raise PriceAboveCap(
                f"One case on every rival usually costs {Money(least)}, and max_price is "
                f"{asked.max_price}. Raise max_price, or compare fewer with allow."
            )
        async with self.database.transaction() as connection:
            if not await self._store(connection, caller.account_id, caller.key_id, progress):
                raise Conflict("A comparison of this capability is running. Wait for it to end.")
        self.runs.wake()
        return progress.view()

    async def get(self, caller: Caller, id: str) -> CaseComparison:
        caller.require("read", "buy")
        query = select(comparisons.c.progress).filter_by(id=id, account_id=caller.account_id)
        async with self.database.connection() as connection:
            if not (stored := await connection.scalar(query)):
                raise NotFound(f"This account has no comparison {quoted(id)}.")
        return wire.load(stored, Progress).view()

    async def page(
        self, caller: Caller, capability_id: str, window: PageRequest
    ) -> Page[CaseComparison]:
        caller.require("read")
        own = select(comparisons).filter_by(
            account_id=caller.account_id, capability_id=capability_id
        )
        async with self.database.connection() as connection:
            return await newest_first(
                connection,
                own,
                comparisons.c.id,
                window,
                lambda row: wire.load(row.progress, Progress).view(),
            )

    async def _plan(
        self, caller: Caller, capability_id: str, sellers: ComparedSellers
    ) -> tuple[list[Ranked], list[Round]]:
        caller.require("buy")
        await self.cache.refresh()
        if not (own := self.index.of(caller.account_id, capability_id)):
            raise NotFound(
                f"This account has no cases for {quoted(capability_id)}. Add some first."
            )
        lists = {"deny": sellers.deny} | ({"allow": sellers.allow} if sellers.allow else {})
        request = wire.convert({"capability": capability_id, "trials": False, **lists}, TaskRequest)
        buyer, outlines = Buyer(caller.account_id, agrees_to_ceiling=True), own.outlines.values()
        context = self.planner.context(buyer, caller.with_defaults(request))
        offers = context.scope.open.offers(capability_id)
        fitting = [offer for offer in offers if any(case.fits(offer) for case in outlines)]
        now = self.clock.now().timestamp()
        ranking = self.router.rank(fitting, context.constraints, self.availability.of, now)
        ranked = ranking.ranked[: limits.COMPARED_LISTINGS]
        if not (rounds := _rounds(outlines, ranked)):
            raise NoPlan(f'No agent that you allow can run your cases for "{capability_id}" now.')
        return ranked, rounds

    def _progress(self, ranked: list[Ranked], rounds: list[Round], cap: Money) -> Progress:
        now = self.clock.now()
        shown = CaseComparison(
            id=new_id("comparison", now),
            capability=ranked[0].offer.capability.id,
            status="running",
            max_price=cap,
            charged=Money(0),
            cases=len(rounds),
            agents=[ComparedAgent(agent=each.offer.listing, charged=Money(0)) for each in ranked],
            created_at=now,
        )
        return Progress(shown, [Rival.of(entry) for entry in ranked], rounds)

    async def _store(
        self, connection: AsyncConnection, account_id: str, key_id: str, progress: Progress
    ) -> bool:
        """Returns False if the account has one running for that capability."""
        shown, row = progress.shown, comparisons.c
        is_old = row.id < new_id("comparison", shown.created_at - _KEPT)
        await connection.execute(delete(comparisons).where(row.account_id == account_id, is_old))
        new = insert(comparisons).values(
            id=shown.id,
            account_id=account_id,
            key_id=key_id,
            capability_id=shown.capability,
            progress=wire.encode(progress),
            due_at=func.now(),
        )
        return bool((await connection.execute(new.on_conflict_do_nothing())).rowcount)


def _rounds(outlines: Collection[CaseOutline], ranked: Sequence[Ranked]) -> list[Round]:
    rounds = (
        Round(case.id, [place for place, entry in enumerate(ranked) if case.fits(entry.offer)])
        for case in outlines
    )
    return [each for each in rounds if each.rivals]
