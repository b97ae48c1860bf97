"""The prober: opens queued probes as tasks, and hands each one's answer over exactly once.

Probes give way to orders. One is sent only when its version has room, and a few at a time.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, Row, delete, exists, func, select, update
from sqlalchemy.dialects.postgresql import Insert, insert
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.authentication import OPERATOR
from piecework.server.catalog.versions import Version
from piecework.server.db.database import PLAN_BY_INDEX, among
from piecework.server.db.tables.accuracy import probes
from piecework.server.db.tables.tasks import full_attempts, tasks
from piecework.server.engine.intake import Intake
from piecework.server.engine.watcher import is_finished
from piecework.server.jobs import BackgroundJobs, BatchRun
from piecework.server.pacing import pace
from piecework.server.tasks import packing
from piecework.server.tasks.probes import ITS_TASK, Probe, ProbeAnswer, ProbeKind
from piecework.server.tasks.state import Fields
from piecework_routing.ranking.results import Capacity
from piecework_schemas import limits, wire
from piecework_schemas.names import new_id

#: Its writes commit together with the record that the answer was handed over.
Handler = Callable[[AsyncConnection, ProbeAnswer], Awaitable[None]]
_Row = Row[*tuple[Any, ...]]

_POLL_SECONDS = 1
_BATCH = 50
_COMMIT_SECONDS = 5
_NOT_SENT = "The agent had no room for it, or was not running."
_IS_DUE = probes.c.due_at <= func.now()
_HAS_FINISHED = exists().where(ITS_TASK, tasks.c.finished_at.is_not(None))
_ANY_DUE = select(exists().where(probes.c.status != "answered", _IS_DUE))


class Prober:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._database = intake.database
        self._handlers: dict[ProbeKind, Handler] = {}
        #: How long a process has for a probe that it took, before another may take it.
        self._claim = timedelta(seconds=intake.settings.lease_seconds)

    def on(self, kind: ProbeKind, handler: Handler) -> None:
        self._handlers[kind] = handler

    async def start(self, background: BackgroundJobs) -> None:
        soon = background.every(_POLL_SECONDS, self.catch_up, name="Prober.catch_up")
        await self._intake.signals.listen("probes", lambda _: soon(), shared=True)

    async def wake(self) -> None:
        """Call it after a commit that queued probes, to have them sent sooner."""
        await self._intake.signals.send("probes")

    async def ask(self, probe: Probe, seconds: float, key: str | None = None) -> ProbeAnswer:
        """Send a probe now, and wait for it. The agent is cut off after `seconds`.

        The answer goes to the caller, and to no handler. Asking again with the same `key`, as
        after a crash, finds the same task.
        """
        intake, key = self._intake, key or new_id("probe", self._intake.clock.now())
        async with self._database.connection() as connection:
            version = await self._version(connection, probe.version_id)
            if probe.origin_id:
                await connection.execute(self._link_to_origin(key, probe))
        task_id = await intake.submit_probe(key, probe, version, seconds)
        await intake.watcher.state(OPERATOR, task_id, seconds + _COMMIT_SECONDS, is_finished)
        async with self._database.connection() as connection:
            return await _answer(connection, probe, task_id)

    def _link_to_origin(self, key: str, probe: Probe) -> Insert:
        row = insert(probes).values(
            id=key, kind=probe.kind, version_id=probe.version_id, origin_id=probe.origin_id
        )
        times = {"due_at": func.now() + self._claim, "expires_at": func.now()}
        return row.values(status="answered", **times).on_conflict_do_nothing()

    async def catch_up(self) -> None:
        async with self._database.transaction() as connection:
            await connection.execute(PLAN_BY_INDEX)
            if not await connection.scalar(_ANY_DUE):
                return
        with BatchRun() as run:
            for row in await self._take(probes.c.status == "sent", _HAS_FINISHED):
                with run.item(row.id):
                    await self._hand_over(row.id, "sent")
            if not self._intake.runner.is_draining:
                await self._send_queued(run)

    async def _send_queued(self, run: BatchRun) -> None:
        async with self._database.connection() as connection:
            sent = select(probes.c.version_id).where(probes.c.status == "sent")
            running = Counter(await connection.scalars(sent))
        full = [id for id, count in running.items() if count >= limits.PROBES_AT_ONCE]
        rows = await self._take(probes.c.status == "queued", ~among(probes.c.version_id, full))
        sending, waiting = [], []
        for row in rows:
            with run.item(row.id):
                if running[row.version_id] >= limits.PROBES_AT_ONCE:
                    waiting.append(row.id)
                elif version := await self._with_room(row.version_id):
                    running[row.version_id] += 1
                    sending.append((row.id, version))
                elif row.is_expired:
                    await self._hand_over(row.id, "queued")
                else:
                    await self._put_back([row.id], _POLL_SECONDS)
        await self._put_back(waiting, 0)
        await asyncio.gather(*(self._send(run, *each) for each in sending))
        if len(rows) == _BATCH:
            await self.wake()

    async def _take(self, *which: ColumnElement[bool]) -> Sequence[_Row]:
        due = select(probes.c.id).where(probes.c.status != "answered", _IS_DUE, *which)
        due = due.order_by(probes.c.due_at).limit(_BATCH).with_for_update(skip_locked=True)
        claim = update(probes).where(probes.c.id.in_(due)).values(due_at=func.now() + self._claim)
        is_expired = (probes.c.expires_at < func.now()).label("is_expired")
        async with self._database.transaction() as connection:
            await connection.execute(PLAN_BY_INDEX)
            taken = claim.returning(probes.c.id, probes.c.version_id, is_expired)
            return sorted((await connection.execute(taken)).all())

    async def _put_back(self, ids: list[str], seconds: float) -> None:
        if ids:
            later = update(probes).values(due_at=func.now() + timedelta(seconds=seconds))
            async with self._database.connection() as connection:
                await connection.execute(later.where(among(probes.c.id, ids)))

    async def _with_room(self, version_id: str) -> Version | None:
        async with self._database.connection() as connection:
            version = await self._version(connection, version_id)
        is_free = self._intake.availability.of_version(version) is Capacity.FREE
        return version if is_free else None

    async def _version(self, connection: AsyncConnection, version_id: str) -> Version:
        return (await self._intake.catalog.load(connection, [version_id]))[version_id]

    async def _send(self, run: BatchRun, id: str, version: Version) -> None:
        """After a crash this is repeated, and the idempotency key finds the first task."""
        queued = probes.c.id == id, probes.c.status == "queued"
        with run.item(id):
            async with self._database.connection() as connection:
                stored = await connection.scalar(select(probes.c.probe).where(*queued))
            if not stored:
                return
            await pace()
            await self._intake.submit_probe(id, wire.load(stored, Probe), version)
            sent = update(probes).where(*queued).values(status="sent", due_at=func.now())
            async with self._database.connection() as connection:
                await connection.execute(sent)
            await self.wake()

    async def _hand_over(self, id: str, status: str) -> None:
        this = probes.c.id == id
        query = select(probes.c.probe, tasks.c.id).outerjoin_from(probes, tasks, ITS_TASK)
        query = query.where(this, probes.c.status == status).with_for_update(of=probes)
        async with self._database.transaction() as connection:
            if not (row := (await connection.execute(query)).first()):
                return
            await pace()
            probe = wire.load(row.probe, Probe)
            await self._handlers[probe.kind](connection, await _answer(connection, probe, row.id))
            # The row is how the erasure of the origin finds the task.
            answered = update(probes).values(status="answered", probe=None)
            await connection.execute((answered if probe.origin_id else delete(probes)).where(this))
        await self._intake.signals.send("findings")


async def _answer(connection: AsyncConnection, probe: Probe, task_id: str | None) -> ProbeAnswer:
    stored = await connection.scalar(select(tasks.c.state).where(tasks.c.id == task_id))
    step = packing.unpack(stored).steps[0].shown if stored else None
    if not (step and step.attempts):
        return ProbeAnswer(probe=probe, outcome="unavailable", diagnosis=_NOT_SENT, task_id=task_id)
    last = step.attempts[-1]
    query = select(full_attempts.c.output, full_attempts.c.diagnosis).filter_by(
        task_id=task_id, id=last.id
    )
    output, diagnosis = (await connection.execute(query)).one()
    if last.outcome != "rejected" and not (diagnosis or "").startswith(last.detail or ""):
        diagnosis = f"{last.detail} {diagnosis}"
    return ProbeAnswer(
        probe=probe,
        outcome=last.outcome,
        output=wire.load(output, Fields) if output and last.outcome == "verified" else None,
        diagnosis=diagnosis,
        seconds=last.seconds,
        tool_calls=step.tool_calls,
        meters=step.meters,
        task_id=task_id,
        attempt_id=last.id,
    )
