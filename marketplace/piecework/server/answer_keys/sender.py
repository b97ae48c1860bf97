"""Sends the operator's answer keys to listings as probes, and turns the answers into findings.

A version gets a few keys at once, and one more now and then. A key that it has not seen goes first,
because a seller can remember the others.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from random import Random
from typing import Any

from sqlalchemy import Row, case, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import OPERATOR
from piecework.server.admission.checker import Checker, Requester
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog import cases, findings
from piecework.server.catalog.cases import CaseIndex, CaseOutline, CaseSet
from piecework.server.catalog.catalog import Catalog
from piecework.server.clock import Clock
from piecework.server.db.database import Database, among
from piecework.server.db.tables.opinions import case_results
from piecework.server.engine.prober import Prober
from piecework.server.jobs import BackgroundJobs, BatchRun
from piecework.server.pacing import pace
from piecework.server.tasks import probes
from piecework.server.tasks.accuracy import AccuracyRecords
from piecework.server.tasks.probes import Probe, ProbeAnswer
from piecework.server.tasks.verification import is_right_answer
from piecework_routing.accuracy.evidence import Finding
from piecework_routing.accuracy.policy import CheckPolicy
from piecework_routing.offers import Offer

#: A version's results, by case id.
_Results = dict[str, Row[*tuple[Any, ...]]]

_POLL_SECONDS = 0.25
#: With no change to the catalog and no new answer, a process looks for work only this often.
_IDLE_SECONDS = 60
#: An answer is taken before it is committed, so passes go on for this long after one.
_COMMIT_SECONDS = 1
#: How many keys a version gets at first, and how many more after a miss or when some are added.
_FIRST_KEYS, _FURTHER_KEYS = 12, 4
_ROUTINE_PERIOD = timedelta(hours=6)
#: A version that fails most keys gets each of those this many times, and then once in this period.
_SENDINGS, _REPEAT_PERIOD = 4, timedelta(hours=1)


@dataclass(kw_only=True)
class KeySender:
    database: Database
    cache: ReplicatedCache
    clock: Clock
    random: Random
    catalog: Catalog
    index: CaseIndex
    checker: Checker
    prober: Prober
    accuracy: AccuracyRecords
    policy: CheckPolicy
    #: The cache's revision at the last pass, the time of that pass, and that of the last answer.
    _revision: int = -1
    _passed_at: float = 0.0
    _answered_at: float = 0.0

    def start(self, background: BackgroundJobs) -> None:
        background.every(_POLL_SECONDS, self.send_due, name="KeySender.send_due")

    async def send_due(self) -> None:
        now = self.clock.now()
        has_news = (
            self._revision != self.cache.revision
            or self._passed_at < self._answered_at + _COMMIT_SECONDS
        )
        if not has_news and now.timestamp() - self._passed_at < _IDLE_SECONDS:
            return
        self._revision, self._passed_at = self.cache.revision, now.timestamp()
        if not (sets := self.index.sets.get(OPERATOR.account_id)):
            return
        await self.accuracy.catch_up()
        with BatchRun() as run:
            for capability_id, keys in sets.items():
                with run.item(capability_id):
                    await self._send(capability_id, keys, now)

    async def take_answer(self, connection: AsyncConnection, answer: ProbeAnswer) -> None:
        probe, now = answer.probe, self.clock.now()
        version = (await self.catalog.load(connection, [probe.version_id]))[probe.version_id]
        offer, case_id, right = version.offers[probe.capability], probe.origin_id or "", None
        if not (key := await cases.load(connection, case_id)):
            return
        if answer.output is not None:
            who = Requester(OPERATOR.account_id, is_accepted=True)
            right = await is_right_answer(answer.output, key, offer.capability, self.checker, who)
        is_news = await cases.record(connection, case_id, offer, now, right=right)
        asked = update(case_results).filter_by(case_id=case_id, version_id=offer.version_id)
        await connection.execute(asked.values(is_waiting=False))
        # One key that it is known to miss may be a mistaken key, and is no further evidence.
        if right is not None and (right or is_news or probe.context["fails_most"]):
            finding = Finding.of(offer, source="answer_key", right=right, at=now.timestamp())
            attempt = answer.task_id or "", answer.attempt_id or ""
            await findings.add(connection, finding, [attempt], case_id)
        self._answered_at = now.timestamp()

    async def _send(self, capability_id: str, keys: CaseSet, now: datetime) -> None:
        """A quarantined listing gets keys too, as passing them shows that it was right."""
        offers = [
            version.offers[capability_id]
            for version in self.catalog.offering(capability_id)
            if version.is_open_to_all and not version.listing.is_stopped
            if capability_id not in version.misfits
        ]
        outlines, has_sent = list(keys.outlines.values()), False
        async with self.database.transaction() as connection:
            await connection.execute(select(func.pg_advisory_xact_lock(func.hashtext(__name__))))
            results = await _results(connection, outlines)
            for offer in offers:
                await pace()
                known = results[offer.version_id]
                for key in self._due(offer, [k for k in outlines if k.fits(offer)], known, now):
                    await _ask(connection, offer, key.id, now, fails_most=_fails_most(known))
                    has_sent = True
        if has_sent:
            await self.prober.wake()

    def _due(
        self, offer: Offer, keys: list[CaseOutline], known: _Results, now: datetime
    ) -> Sequence[CaseOutline]:
        """Right answers are unpaid, so they must fit within the bound on those."""
        if any(row.is_waiting for row in known.values()):
            return []
        self.random.shuffle(keys)
        spare = max(0, int(self.policy.spare(offer)))
        if unseen := _unseen(keys, known)[:spare]:
            return unseen
        if _fails_most(known) and not offer.quarantined and (again := _missed(keys, known, now)):
            return again
        if known and now - max(row.asked_at for row in known.values()) < _ROUTINE_PERIOD:
            return []
        keys.sort(key=lambda key: known[key.id].asked_at.timestamp() if key.id in known else 0)
        return keys[: min(1, spare)]


def _unseen(keys: list[CaseOutline], known: _Results) -> list[CaseOutline]:
    unseen = [key for key in keys if key.id not in known]
    misses = sum(row.is_right is False for row in known.values())
    if (owed := _FIRST_KEYS + _FURTHER_KEYS * misses - len(known)) > 0:
        return unseen[: min(owed, _FIRST_KEYS)]
    last_asked = max(row.asked_at for row in known.values())
    return [key for key in unseen if key.created_at > last_asked][:_FURTHER_KEYS]


def _missed(keys: list[CaseOutline], known: _Results, now: datetime) -> list[CaseOutline]:
    missed = (key for key in keys if key.id in known and known[key.id].is_right is False)
    return [
        key
        for key in missed
        if known[key.id].sendings < _SENDINGS or now - known[key.id].asked_at > _REPEAT_PERIOD
    ][:_FURTHER_KEYS]


def _fails_most(known: _Results) -> bool:
    verdicts = [row.is_right for row in known.values()]
    return verdicts.count(False) > max(1, verdicts.count(True))


async def _results(
    connection: AsyncConnection, keys: list[CaseOutline]
) -> defaultdict[str, _Results]:
    query = select(case_results).where(among(case_results.c.case_id, (key.id for key in keys)))
    by_version: defaultdict[str, _Results] = defaultdict(dict)
    for row in await connection.execute(query):
        by_version[row.version_id][row.case_id] = row
    return by_version


async def _ask(
    connection: AsyncConnection, offer: Offer, case_id: str, now: datetime, *, fails_most: bool
) -> None:
    if not (key := await cases.load(connection, case_id, lock=True)):
        return
    old, values = case_results.c, {"version_id": offer.version_id, "asked_at": now}
    is_same = old.version_id == offer.version_id
    kept = {
        "is_right": case((is_same, old.is_right)),
        "sendings": case((is_same, old.sendings + 1), else_=1),
    }
    row = insert(case_results).values(case_id=case_id, listing_id=offer.listing_id, **values)
    await connection.execute(
        row.values(is_waiting=True).on_conflict_do_update(
            index_elements=["case_id", "listing_id"], set_={**values, **kept, "is_waiting": True}
        )
    )
    probe = Probe(
        "answer_key",
        offer.version_id,
        offer.capability.id,
        key.input,
        context={"fails_most": fails_most},
        customer_id=OPERATOR.account_id,
        origin_id=case_id,
    )
    await probes.enqueue(connection, probe, now)
