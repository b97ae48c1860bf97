"""Running a comparison: one case at a time, on all its rivals at once, as ordinary paid tasks.

Any process may carry one on. A run's idempotency key is its place in the comparison, so a round
that is begun again after a crash finds its tasks, and pays for none twice.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Row, func, select, update

from piecework.server.accounts.authentication import (
    OPERATOR,
)
from piecework.server.accounts.callers import Caller
from piecework.server.accounts.delegation import Delegates
from piecework.server.admission.checker import Checker, Requester
from piecework.server.cache import Change, ReplicatedCache
from piecework.server.catalog import cases
from piecework.server.catalog.catalog import Catalog
from piecework.server.clock import Clock
from piecework.server.db.database import Database, is_outage
from piecework.server.db.tables.opinions import comparisons
from piecework.server.engine.orders import OrderLimits, Submission
from piecework.server.jobs import BackgroundJobs
from piecework.server.pacing import decoded
from piecework.server.tasks.verification import is_right_answer
from piecework_routing.offers import Offer
from piecework_routing.ranking.results import Ranked
from piecework_schemas import limits, wire
from piecework_schemas.cases import CaseComparison, CaseRequest, ComparedAgent
from piecework_schemas.errors import (
    BudgetExceeded,
    InsufficientFunds,
    NoAgentAvailable,
    PieceworkError,
    TryLater,
)
from piecework_schemas.money import Money
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import FINISHED, Task

_POLL_SECONDS = 1
_WAIT_SECONDS = 5
#: After this long without progress, another process takes the comparison over.
_LEASE = timedelta(seconds=3 * _WAIT_SECONDS)
_TAKEN_AT_ONCE = 20
_DUE = select(comparisons.c.id).where(comparisons.c.due_at <= func.now()).limit(_TAKEN_AT_ONCE)
_TAKE_DUE = (
    update(comparisons)
    .where(comparisons.c.id.in_(_DUE.with_for_update(skip_locked=True)))
    .values(due_at=func.now() + _LEASE)
    .returning(comparisons)
)
_WITHHELD = ("verification_failed", "check_failed")
_Row = Row[*tuple[Any, ...]]


class Rival(Struct, array_like=True):
    version_id: str
    #: What a result is expected to cost, and the most that it can.
    cost: int
    ceiling: int
    timeout_seconds: float
    #: The time of all its results so far.
    seconds: float = 0.0

    @classmethod
    def of(cls, entry: Ranked) -> Self:
        offer = entry.offer
        timeout_seconds = offer.capability.timeout_seconds
        return cls(offer.version_id, entry.estimate.cost, offer.ceiling, timeout_seconds)


class Round(Struct, frozen=True, array_like=True):
    case_id: str
    #: Indexes into the comparison's rivals.
    rivals: list[int]


class _Run(NamedTuple):
    offer: Offer
    task: Task
    #: None if it gave no result.
    right: bool | None


class Progress(Struct):
    """`rivals` and `shown.agents` are in the same order."""

    shown: CaseComparison
    rivals: list[Rival]
    rounds: list[Round]
    #: See `Caller.source_key_id`.
    source_key_id: str | None = None

    def view(self) -> CaseComparison:
        agents = sorted(self.shown.agents, key=lambda one: (-one.right, one.mean_charge or 0))
        return replace(self.shown, agents=agents)

    def expected_cost(self, round: Round) -> int:
        return sum(self.rivals[place].cost for place in round.rivals)

    def caps(self, round: Round) -> list[Money] | None:
        """Each run's `max_price`, or None if what is left does not cover the round."""
        if (slack := self.shown.max_price - self.shown.charged - self.expected_cost(round)) < 0:
            return None
        rivals = [self.rivals[place] for place in round.rivals]
        return [Money(min(one.ceiling, one.cost + slack // len(rivals))) for one in rivals]

    def count(self, place: int, task: Task | None, *, right: bool | None) -> None:
        agent, rival = self.shown.agents[place], self.rivals[place]
        charged = task.charge.total if task else 0
        agent.charged = Money(agent.charged + charged)
        self.shown.charged = Money(self.shown.charged + charged)
        if task is None or right is None:
            agent.failed += 1
            return
        agent.right, agent.wrong = agent.right + right, agent.wrong + (not right)
        rival.seconds += task.steps[0].attempts[-1].seconds
        agent.mean_charge = Money(agent.charged // _results(agent))
        agent.mean_seconds = round(rival.seconds / _results(agent), 3)

    def stop(self, detail: str) -> None:
        self.shown.status, self.shown.detail = "stopped", detail


def _results(agent: ComparedAgent) -> int:
    return agent.right + agent.wrong


@dataclass(kw_only=True)
class ComparisonRuns:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    catalog: Catalog
    delegates: Delegates
    checker: Checker
    submit: Callable[[Submission], Awaitable[Task]]

    def start(self, background: BackgroundJobs) -> None:
        self._background = background
        self.wake = background.every(_POLL_SECONDS, self._take_due, name="Comparisons.run_due")

    async def _take_due(self) -> None:
        async with self.database.connection() as connection:
            for row in await connection.execute(_TAKE_DUE):
                self._background.spawn(self._run(row))

    async def _run(self, row: _Row) -> None:
        stored = row.progress
        try:
            while (progress := wire.load(stored, Progress)).shown.status == "running":
                runs = await self._run_round(row, progress)
                if not (stored := await self._save(row, stored, progress, runs)):
                    return
        except Exception as error:
            # After an outage the lease runs out, and some process carries on.
            if not is_outage(error):
                raise

    async def _run_round(self, row: _Row, progress: Progress) -> list[_Run]:
        """Advances `progress`, unless a run is still going. Returns the runs that ended."""
        shown, round = progress.shown, progress.rounds[progress.shown.cases_run]
        async with self.database.connection() as connection:
            case = await cases.load(connection, round.case_id)
            versions = await self.catalog.load(connection, [r.version_id for r in progress.rivals])
        caller = await self.delegates.caller(row.account_id, row.key_id, progress.source_key_id)
        if not (case and caller and (caps := progress.caps(round))):
            progress.stop(_why_stopped(case, caller))
            return []
        orders = map(partial(self._order, caller, progress, case), round.rivals, caps)
        tasks = await asyncio.gather(*orders)
        if not all(map(_has_ended, tasks)):
            await asyncio.sleep(_POLL_SECONDS)
            return []
        runs = []
        for place, task in zip(round.rivals, tasks, strict=True):
            offer = versions[progress.rivals[place].version_id].offers[shown.capability]
            if isinstance(task, Task):
                right = await self._verdict(caller, case, offer, task)
                runs.append(_Run(offer, task, right))
                progress.count(place, task, right=right)
            elif isinstance(task, InsufficientFunds | BudgetExceeded):
                progress.stop(task.detail)
            else:
                progress.count(place, None, right=None)
        shown.cases_run += 1
        if shown.cases_run == shown.cases and shown.status == "running":
            shown.status = "finished"
        return runs

    async def _order(
        self, caller: Caller, progress: Progress, case: CaseRequest, place: int, cap: Money
    ) -> Task | PieceworkError:
        shown, rival = progress.shown, progress.rivals[place]
        agent = shown.agents[place].agent
        submission = Submission(
            caller,
            TaskRequest(capability=shown.capability, input=case.input, agent=agent),
            idempotency_key=f"{shown.id}:{shown.cases_run}:{place}",
            wait_seconds=_WAIT_SECONDS,
            # The deadline ends a run whose agent asks a question.
            bounds=OrderLimits(cap, limits.ATTEMPTS_PER_CANDIDATE * rival.timeout_seconds),
            is_case_run=True,
        )
        try:
            return await self.submit(submission)
        except PieceworkError as refusal:
            return refusal

    async def _verdict(
        self, caller: Caller, case: CaseRequest, offer: Offer, task: Task
    ) -> bool | None:
        """None if it gave no result. One that a check withheld was wrong."""
        if task.status != "completed":
            return False if task.error and task.error.code in _WITHHELD else None
        output = {name: await decoded(value) for name, value in task.output.items()}
        who = Requester(caller.account_id, is_accepted=True)
        return await is_right_answer(output, case, offer.capability, self.checker, who)

    async def _save(
        self,
        row: _Row,
        before: bytes,
        progress: Progress,
        runs: list[_Run],
    ) -> bytes | None:
        """Returns what is stored, or None if another process has moved the comparison on."""
        shown, stored = progress.shown, wire.encode(progress)
        due_at = func.now() + _LEASE if shown.status == "running" else None
        saved = update(comparisons).filter_by(id=row.id, progress=before)
        saved = saved.values(progress=stored, due_at=due_at)
        async with self.cache.change() as change:
            if not (await change.connection.execute(saved)).rowcount:
                return None
            # The operator's own cases are answer keys, whose results `sender.py` keeps.
            if runs and row.account_id != OPERATOR.account_id:
                case_id = progress.rounds[shown.cases_run - 1].case_id
                await self._record(change, row.account_id, case_id, runs)
        return stored

    async def _record(
        self,
        change: Change,
        account_id: str,
        case_id: str,
        runs: list[_Run],
    ) -> None:
        if await cases.load(connection := change.connection, case_id):
            for offer, task, right in runs:
                now, was_paid = self.clock.now(), task.charge.total > 0
                await cases.record(connection, case_id, offer, now, right=right, was_paid=was_paid)
            await change.touch("opinion", account_id)


def _has_ended(run: Task | PieceworkError) -> bool:
    """If the marketplace was busy, the run may exist all the same, and is asked for again."""
    if isinstance(run, Task):
        return run.status in FINISHED
    return isinstance(run, NoAgentAvailable) or not isinstance(run, TryLater)


def _why_stopped(case: CaseRequest | None, caller: Caller | None) -> str:
    if not caller:
        return "The key that began it can no longer be used."
    return "max_price does not cover another case." if case else "One of its cases was deleted."
