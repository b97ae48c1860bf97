"""Keeps the records of accuracy: adds committed evidence to them once, and loads every change.

Evidence from a task of this process applies here as soon as it is committed.
"""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from sqlalchemy import bindparam, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.bus.signals import Signals
from piecework.server.catalog import findings
from piecework.server.db.database import Database
from piecework.server.db.tables.accuracy import accuracy_records as records
from piecework.server.db.tables.accuracy import new_evidence
from piecework.server.jobs import BackgroundJobs, BatchRun
from piecework.server.pacing import pace
from piecework.server.tasks.live import LiveTask
from piecework_routing.accuracy.evidence import AccuracyEvidence
from piecework_routing.accuracy.records import Accuracy, Record
from piecework_schemas import wire

_POLL_SECONDS = 1
#: A record is written whole, so evidence that comes this close together shares one write.
_GATHER_SECONDS = 0.1
#: A row is stamped before it is committed, so each read overlaps the last.
_OVERLAP = timedelta(seconds=5)
_EVIDENCE_AT_ONCE = 500
_WAITING = select(new_evidence.c.capability_id).distinct()
_NOW = select(func.now())
_SAVED_SINCE = select(records.c.capability_id, records.c.revision).where(
    records.c.saved_at > bindparam("since")
)


class AccuracyRecords:
    def __init__(self, database: Database, signals: Signals, accuracy: Accuracy) -> None:
        self._database = database
        self._signals = signals
        self._accuracy = accuracy
        #: The revision of the stored record that each one in memory was loaded from.
        self._revisions: dict[str, int] = {}
        #: By id, the evidence that has been applied here since the last load began.
        self._applied: dict[str, AccuracyEvidence] = {}
        self._read_until = datetime.fromtimestamp(0, UTC)
        self._catching_up = asyncio.Lock()

    async def start(self, background: BackgroundJobs) -> None:
        await self._load()
        self._soon = background.every(_POLL_SECONDS, self._keep_up, name="Accuracy.catch_up")
        await self._signals.listen("findings", lambda _: self._soon())

    def note(
        self, task: LiveTask, evidence: AccuracyEvidence, attempts: Sequence[findings.AttemptId]
    ) -> None:
        """Store the evidence with the task's next commit."""
        id, changes = findings.id_for(evidence), task.changes()
        changes.extra_statements += findings.statements(id, evidence, attempts)
        changes.on_commit.append(partial(self._apply, id, evidence))

    async def catch_up(self) -> None:
        """Afterwards this process's records have the evidence that was committed before."""
        async with self._catching_up:
            async with self._database.connection() as connection:
                waiting = (await connection.scalars(_WAITING)).all()
            with BatchRun() as run:
                for capability_id in waiting:
                    with run.item(capability_id):
                        await self._save(capability_id)
                await self._load()

    async def _keep_up(self) -> None:
        await self.catch_up()
        await asyncio.sleep(_GATHER_SECONDS)

    def _apply(self, id: str, evidence: AccuracyEvidence) -> None:
        self._accuracy.observe(evidence)
        self._applied[id] = evidence
        self._soon()

    async def _save(self, capability_id: str) -> None:
        async with self._database.transaction() as connection:
            record = await _locked(connection, capability_id)
            if not (queued := await _take_evidence(connection, capability_id)):
                return
            for evidence in queued:
                record.observe(evidence)
            saved = (
                update(records)
                .where(records.c.capability_id == capability_id)
                .values(
                    record=wire.encode(record),
                    revision=records.c.revision + 1,
                    saved_at=func.clock_timestamp(),
                )
            )
            await connection.execute(saved)
        await self._signals.send("findings")

    async def _load(self) -> None:
        stale = {evidence.capability_id for evidence in self._applied.values()}
        self._applied = {}
        async with self._database.connection() as connection:
            now = (await connection.execute(_NOW)).scalar_one()
            found = await connection.execute(_SAVED_SINCE, {"since": self._read_until - _OVERLAP})
        stale.update(id for id, revision in found if self._revisions.get(id) != revision)
        for capability_id in stale:
            await self._reload(capability_id)
        self._read_until = now

    async def _reload(self, capability_id: str) -> None:
        """The stored record, with the evidence that is still queued or has just been applied."""
        async with self._database.snapshot() as connection:
            stored = (
                await connection.execute(select(records).filter_by(capability_id=capability_id))
            ).first()
            queued = await connection.execute(
                select(new_evidence).filter_by(capability_id=capability_id)
            )
        await pace()
        record = wire.load(stored.record, Record) if stored else Record()
        later = {row.id: _evidence(row.evidence) for row in queued} | self._applied
        for _, evidence in sorted(later.items()):
            if evidence.capability_id == capability_id:
                record.observe(evidence)
        self._revisions[capability_id] = stored.revision if stored else 0
        self._accuracy.replace(capability_id, record)


async def _locked(connection: AsyncConnection, capability_id: str) -> Record:
    blank = insert(records).values(
        capability_id=capability_id, record=wire.encode(Record()), revision=0, saved_at=func.now()
    )
    await connection.execute(blank.on_conflict_do_nothing())
    query = select(records.c.record).filter_by(capability_id=capability_id).with_for_update()
    return wire.load((await connection.execute(query)).scalar_one(), Record)


async def _take_evidence(connection: AsyncConnection, capability_id: str) -> list[AccuracyEvidence]:
    oldest = select(new_evidence.c.id).filter_by(capability_id=capability_id)
    oldest = oldest.order_by(new_evidence.c.id).limit(_EVIDENCE_AT_ONCE)
    taken = delete(new_evidence).where(new_evidence.c.id.in_(oldest)).returning(new_evidence)
    return [_evidence(row.evidence) for row in sorted(await connection.execute(taken))]


def _evidence(stored: bytes) -> AccuracyEvidence:
    evidence: AccuracyEvidence = wire.load(stored, AccuracyEvidence)  # type: ignore[arg-type]
    return evidence
