"""Comparisons: planning which of an account's own cases to run on which rivals.

A customer asks for one, or one of their orders begins a small one. `comparison_runs.py` runs it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from sqlalchemy import delete, exists, func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.answer_keys.comparison_runs import ComparisonRuns, Progress, Rival, Round
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog.cases import CaseIndex, CaseOutline, CaseSet
from piecework.server.catalog.catalog import Availability
from piecework.server.clock import Clock
from piecework.server.db.database import Database, among
from piecework.server.db.pagination import PageRequest, newest_first
from piecework.server.db.tables.opinions import case_results, comparisons
from piecework.server.engine.planner.planner import Buyer, Planner
from piecework.server.jobs import BackgroundJobs, BatchRun
from piecework.server.shared_settings import SettingsStore
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import StepState
from piecework_metering import ledger
from piecework_routing.offers import Offer
from piecework_routing.ranking.constraints import RoutingConstraints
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

_POLL_SECONDS = 1
#: How long a process goes without looking again whether a version has answered a customer's cases.
_RECHECK_SECONDS = 600
#: Automatic runs may take one part in this many of the wallet.
_WALLET_PARTS = 4
_KEPT = timedelta(days=30)


@dataclass(kw_only=True)
class Comparisons:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    shared: SettingsStore
    currency: str
    index: CaseIndex
    planner: Planner
    router: Router
    availability: Availability
    runs: ComparisonRuns
    #: By account and capability: the key of an order, and the offers that it allowed.
    _ordered: dict[tuple[str, str], tuple[str, list[Offer]]] = field(default_factory=dict)

    def start(self, background: BackgroundJobs) -> None:
        self.runs.start(background)
        self._soon = background.every(_POLL_SECONDS, self._begin_due, name="Comparisons.begin_due")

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
        progress = self._progress(ranked, rounds, asked.max_price, automatic=False)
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

    def note_order(self, task: LiveTask, step: StepState, own: CaseSet) -> None:
        """Has the step's candidates run the customer's cases, if they have not yet."""
        order, plan, now = task.order, step.plan, self.clock.now().timestamp()
        if len(plan.candidates) < 2 or not order.request.trials:
            return
        if any(now - own.seen_to_at.get(id, 0) > _RECHECK_SECONDS for id in plan.candidates):
            own.seen_to_at |= dict.fromkeys(plan.candidates, now)
            offers = [task.versions[id].offers[plan.capability] for id in plan.candidates]
            self._ordered[order.account_id, plan.capability] = order.key_id, offers
            self._soon()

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
        ranked = self._rank(fitting, context.constraints)[: limits.COMPARED_LISTINGS]
        if not (rounds := _rounds(outlines, ranked)):
            raise NoPlan(f'No agent that you allow can run your cases for "{capability_id}" now.')
        return ranked, rounds

    def _rank(self, offers: list[Offer], constraints: RoutingConstraints) -> list[Ranked]:
        now = self.clock.now().timestamp()
        return self.router.rank(offers, constraints, self.availability.of, now).ranked

    async def _begin_due(self) -> None:
        with BatchRun() as run:
            for which in list(self._ordered):
                with run.item(which[0]):
                    order = self._ordered.pop(which)
                    if not await self._begin_automatic(*which, *order):
                        self._ordered.setdefault(which, order)

    async def _begin_automatic(
        self, account_id: str, capability_id: str, key_id: str, offers: list[Offer]
    ) -> bool:
        """Returns False if it must wait for another comparison to end."""
        if not (own := self.index.of(account_id, capability_id)):
            return True
        outlines = list(own.outlines.values())[-limits.AUTOMATIC_CASES :]
        ranked = self._rank(offers, RoutingConstraints(customer_id=account_id, trials=False))
        async with self.database.transaction() as connection:
            is_running = exists().where(
                comparisons.c.account_id == account_id,
                comparisons.c.capability_id == capability_id,
                comparisons.c.due_at.is_not(None),
            )
            if await connection.scalar(select(is_running)):
                return False
            rounds = _rounds(outlines, ranked, await _answered(connection, outlines))
            cap = await self._automatic_cap(connection, account_id, capability_id)
            if not rounds:
                return True
            progress = self._progress(ranked, rounds, cap, automatic=True)
            if progress.expected_cost(rounds[0]) <= cap:
                await self._store(connection, account_id, key_id, progress)
        self.runs.wake()
        return True

    async def _automatic_cap(
        self, connection: AsyncConnection, account_id: str, capability_id: str
    ) -> Money:
        since = new_id("comparison", self.clock.now() - timedelta(days=1))
        spent = select(func.sum(comparisons.c.charged)).where(comparisons.c.id > since)
        spent = spent.filter_by(account_id=account_id, capability_id=capability_id, automatic=True)
        left = self.shared.current.safe_ceiling - int(await connection.scalar(spent) or 0)
        wallet = await ledger.balance(connection, account_id, self.currency)
        return Money(max(0, min(left, wallet.available // _WALLET_PARTS)))

    def _progress(
        self, ranked: list[Ranked], rounds: list[Round], cap: Money, *, automatic: bool
    ) -> Progress:
        now = self.clock.now()
        shown = CaseComparison(
            id=new_id("comparison", now),
            capability=ranked[0].offer.capability.id,
            status="running",
            automatic=automatic,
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
            automatic=shown.automatic,
            progress=wire.encode(progress),
            due_at=func.now(),
        )
        return bool((await connection.execute(new.on_conflict_do_nothing())).rowcount)


def _rounds(
    outlines: Collection[CaseOutline],
    ranked: Sequence[Ranked],
    answered: Collection[tuple[str, str]] = (),
) -> list[Round]:
    def is_due(case: CaseOutline, offer: Offer) -> bool:
        return case.fits(offer) and (case.id, offer.version_id) not in answered

    rounds = (
        Round(case.id, [place for place, entry in enumerate(ranked) if is_due(case, entry.offer)])
        for case in outlines
    )
    return [each for each in rounds if each.rivals]


async def _answered(
    connection: AsyncConnection, outlines: Collection[CaseOutline]
) -> set[tuple[str, str]]:
    query = select(*case_results.c["case_id", "version_id"])
    query = query.where(among(case_results.c.case_id, (case.id for case in outlines)))
    return {(row.case_id, row.version_id) for row in await connection.execute(query)}
