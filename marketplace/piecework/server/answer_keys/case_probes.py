"""Tries a few of a customer's own cases, unpaid, on the listings that their orders could go to.

The customer is shown neither the answers nor the verdicts, which only steer their tasks.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf
from weakref import WeakValueDictionary

from sqlalchemy import case, func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.admission.checker import Checker, Requester
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog import cases, findings
from piecework.server.catalog.availability import Availability
from piecework.server.catalog.cases import CaseOutline, CaseSet
from piecework.server.catalog.opinions import Subject
from piecework.server.clock import Clock
from piecework.server.db.database import Database, IgnoringOutage, among
from piecework.server.db.tables.opinions import case_results, opinions
from piecework.server.engine.prober import Prober
from piecework.server.jobs import BackgroundJobs
from piecework.server.tasks.accuracy import AccuracyRecords
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.probes import Probe
from piecework.server.tasks.state import StepState
from piecework.server.tasks.verification import is_right_answer
from piecework_metering.tables import charges
from piecework_routing.accuracy.evidence import UnpaidAnswer
from piecework_routing.accuracy.policy import CheckPolicy
from piecework_routing.offers import Offer
from piecework_routing.ranking.results import Capacity
from piecework_schemas import limits
from piecework_schemas.cases import CaseRequest

#: A version answers this many cases for a customer, and one more for so many of their paid calls.
_FIRST_CASES, _CALLS_PER_CASE = 5, 50
#: Paid calls are counted among this many of the customer's latest charges.
_LATEST_CHARGES = 2_000
#: A version's last unpaid answers are kept for the checks that protect everyone.
_KEPT_ANSWERS = 4
_RETRY_SECONDS = 2


@dataclass(kw_only=True)
class CaseProbes:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    checker: Checker
    availability: Availability
    prober: Prober
    accuracy: AccuracyRecords
    policy: CheckPolicy
    #: By version id. Customers take turns, so that each sees what the others have left.
    _turns: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)

    def start(self, background: BackgroundJobs) -> None:
        self._background = background

    def note_order(self, task: LiveTask, step: StepState, own: CaseSet) -> None:
        plan, now = step.plan, self.clock.monotonic()
        if len(plan.candidates) < 2 or not task.order.request.trials:
            return
        for id in plan.candidates:
            if now >= own.probe_at.get(id, now):
                own.probe_at[id] = inf
                offer = task.versions[id].offers[plan.capability]
                self._background.spawn(self._probe(task.order.account_id, own, offer))

    async def _probe(self, customer_id: str, own: CaseSet, offer: Offer) -> None:
        """What is left unanswered is tried again on a later order."""
        subject = Subject(customer_id, offer.listing_id, offer.capability.id)
        newest = [each for each in own.outlines.values() if each.fits(offer)]
        with IgnoringOutage():
            if await self._probe_all(subject, offer, newest[-limits.AUTOMATIC_CASES :]):
                return
        own.probe_at[offer.version_id] = self.clock.monotonic() + _RETRY_SECONDS

    async def _probe_all(self, subject: Subject, offer: Offer, own: Sequence[CaseOutline]) -> bool:
        """Says whether the version has now been sent them all."""
        async with self._turns.setdefault(offer.version_id, asyncio.Lock()):
            async with self.database.connection() as connection:
                unanswered = await _unanswered(connection, own, offer)
            for case_id in reversed(unanswered):
                if not (found := await self._if_allowed(subject, offer, case_id)):
                    return False
                await self._record(
                    subject, offer, case_id, right=await self._ask(subject, offer, case_id, found)
                )
                await self.accuracy.catch_up()
        return True

    async def _if_allowed(self, subject: Subject, offer: Offer, case_id: str) -> CaseRequest | None:
        has_room = self.availability.of(offer) is Capacity.FREE
        if not has_room or self.policy.unreserved(offer) < _KEPT_ANSWERS + 1:
            return None
        async with self.database.connection() as connection:
            is_allowed = await _has_allowance(connection, subject, offer.version_id)
            return await cases.load(connection, case_id) if is_allowed else None

    async def _ask(
        self, subject: Subject, offer: Offer, case_id: str, asked: CaseRequest
    ) -> bool | None:
        """Whether it was right, or None if it gave no result.

        Another process that asks the same, or this one after a crash, finds the same task.
        """
        terms, customer_id = offer.capability, subject.account_id
        probe = Probe(
            "own_case",
            offer.version_id,
            terms.id,
            asked.input,
            customer_id=customer_id,
            origin_id=case_id,
        )
        answer = await self.prober.ask(probe, terms.timeout_seconds, case_id + offer.version_id)
        if answer.output is None:
            return None
        who = Requester(customer_id, is_accepted=True)
        return await is_right_answer(answer.output, asked, terms, self.checker, who)

    async def _record(
        self, subject: Subject, offer: Offer, case_id: str, *, right: bool | None
    ) -> None:
        """Even a wrong answer counts as unpaid, since the customer said what is right."""
        now = self.clock.now()
        async with self.cache.change() as change:
            connection = change.connection
            if await cases.load(connection, case_id) and not await cases.record(
                connection, case_id, offer, now, right=right, is_hidden=True
            ):
                return
            await _count_probe(connection, subject, offer.version_id)
            await findings.add(connection, UnpaidAnswer.of(offer, at=now.timestamp()))
            await change.touch("opinion", subject.account_id)


async def _unanswered(
    connection: AsyncConnection, own: Sequence[CaseOutline], offer: Offer
) -> list[str]:
    row, ids = case_results.c, [each.id for each in own]
    query = select(row.case_id).filter_by(listing_id=offer.listing_id)
    query = query.where(among(row.case_id, ids), row.version_id >= offer.version_id)
    answered = set(await connection.scalars(query))
    return [id for id in ids if id not in answered]


async def _has_allowance(connection: AsyncConnection, subject: Subject, version_id: str) -> bool:
    """The count outlives the cases, so deleting them and adding others earns no more."""
    sent = select(opinions.c.probes).filter_by(**subject._asdict(), probed_version_id=version_id)
    if (beyond_first := (await connection.scalar(sent) or 0) + 1 - _FIRST_CASES) <= 0:
        return True
    own = select(charges).filter_by(payer_number=func.number_of(subject.account_id))
    latest = own.order_by(charges.c.charged_at.desc()).limit(_LATEST_CHARGES).subquery()
    paid = select(func.count()).where(latest.c.listing_id == subject.listing_id, latest.c.base > 0)
    return (await connection.execute(paid)).scalar_one() >= beyond_first * _CALLS_PER_CASE


async def _count_probe(connection: AsyncConnection, subject: Subject, version_id: str) -> None:
    old = opinions.c
    probes = case((old.probed_version_id == version_id, old.probes + 1), else_=1)
    row = insert(opinions).values(**subject._asdict(), probed_version_id=version_id, probes=1)
    await connection.execute(
        row.on_conflict_do_update(
            index_elements=subject._fields, set_={"probed_version_id": version_id, "probes": probes}
        )
    )
