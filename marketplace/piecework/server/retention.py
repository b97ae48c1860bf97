"""Data retention and erasure. A task is erased when it is old, or when its customer asks.

Erasure removes every copy of the task's input and output, and keeps its steps and its receipt. An
old task also keeps its labels, so that past spending can still be attributed. Ids sort by time, so
old tasks are found along the primary key, from a watermark that only advances. The views
show no payloads behind it, so most tasks expire unwritten, and leave the disk with their month.
"""

from collections.abc import Callable, Collection, Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Row,
    and_,
    delete,
    exists,
    func,
    insert,
    or_,
    select,
    text,
    update,
)
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.accounts.callers import Caller
from piecework.server.billing.contests import CONTEST_PERIOD, contestable_until
from piecework.server.clock import Clock
from piecework.server.db import recovery_log
from piecework.server.db.database import PLAN_BY_INDEX, Database, among
from piecework.server.db.tables.accuracy import probes
from piecework.server.db.tables.batches import batch_rows, batches
from piecework.server.db.tables.billing import contests
from piecework.server.db.tables.files import files
from piecework.server.db.tables.tasks import (
    KEPT,
    conversations,
    expiries,
    failed_undos,
    notes,
    payloads,
    quotes,
    replies,
    spared_tasks,
    tasks,
    tasks_erased,
)
from piecework.server.files.file_store import FileStore, delete_results
from piecework.server.jobs import BackgroundJobs
from piecework.server.memory import customer_data, turns
from piecework.server.shared_settings import SettingsStore
from piecework.server.tasks import packing, payload_months, queries
from piecework.server.tasks.probes import ITS_TASK
from piecework.server.tasks.state import TaskState
from piecework.server.webhooks import outbox
from piecework_schemas import limits
from piecework_schemas.errors import Conflict, NotFound, quoted
from piecework_schemas.names import new_id
from piecework_schemas.tasks import Task

_TaskRow = Row[*tuple[Any, ...]]
_Stored = tuple[_TaskRow, TaskState]

#: A task is evidence while it has an open contest or an unresolved failed undo.
_IS_EVIDENCE = exists().where(
    contests.c.task_id.in_([tasks.c.id, tasks.c.trace_id]), contests.c.status == "open"
) | tasks.c.id.in_(select(failed_undos.c.task_id).where(failed_undos.c.resolved_at.is_(None)))

_STORE = text("""
    UPDATE tasks SET payload_month = NULL, state = new.state
    FROM unnest(CAST(:ids AS text[]), CAST(:states AS bytea[])) AS new (id, state)
    WHERE tasks.id = new.id
""")
_DELETE_LABEL = text("""
    DELETE FROM task_labels
    WHERE account_id = :account AND key = :name AND value = :text AND task_id = :task
""")
_ESTIMATE_KEPT = timedelta(hours=limits.BATCH_ESTIMATE_HOURS)
#: A server whose clock was wrong may have opened tasks behind the watermark. They are in `KEPT`.
_SPARE_BACKDATED = text("""
    INSERT INTO spared_tasks SELECT DISTINCT task_id FROM payloads_kept
    WHERE task_id <= :through ON CONFLICT DO NOTHING
""")
_SWEEP_SECONDS = 60
_WITHDRAWN_SECONDS = 5
_TASKS_AT_ONCE = 200


class Retention:
    def __init__(
        self, database: Database, clock: Clock, shared: SettingsStore, file_store: FileStore
    ) -> None:
        self._database = database
        self._clock = clock
        self._shared = shared
        self._file_store = file_store

    def start(self, background: BackgroundJobs) -> None:
        background.every(_SWEEP_SECONDS, self.erase_old, name="Retention.erase_old")
        background.every(_WITHDRAWN_SECONDS, self.erase_withdrawn, name="Retention.erase_withdrawn")

    async def erase(self, caller: Caller, task_id: str) -> Task:
        """Erase a task, and also the tasks that its agents hired, unless those are evidence."""
        (caller := caller.for_changes()).require("buy", "manage")
        which = queries.in_trace(task_id)
        async with self._database.transaction() as connection:
            if not (await queries.state_of(connection, caller, task_id)).finished_at:
                raise Conflict("This task is still running. Wait for it, or cancel it.")
            if caller.operator:
                await self._require_uncontestable(connection, caller, task_id)
            erased = await self._erase_for(connection, caller, which)
            if not (state := await queries.state_of(connection, caller, task_id)).erased_at:
                raise _kept_as_evidence("This task")
            task = await queries.view_of(connection, task_id, state)
        await self._file_store.clear(among(files.c.task_id, erased))
        return task

    async def erase_conversation(self, caller: Caller, name: str) -> None:
        """Erase every turn and its hires, and the conversation's states and notes."""
        caller.require("buy", "manage")
        database, own = self._database, turns.named(caller.account_id, name)
        async with database.connection() as connection:
            await _require_erasable(connection, own)
            ids = (await connection.scalars(select(tasks.c.id).where(own))).all()
        for start in range(0, len(ids), _TASKS_AT_ONCE):
            await self._erase_turns(caller, ids[start : start + _TASKS_AT_ONCE])
        async with database.transaction() as connection:
            was_remembered = await customer_data.erase_conversation(connection, caller, name)
        async with database.connection() as connection:
            # After that commit, so that any turn which has read the old state is seen here.
            if await turns.latest(connection, own):
                raise Conflict("A turn was added or contested during the erasure. Erase it again.")
        if not (ids or was_remembered):
            raise NotFound(f"Nothing is remembered of a conversation {quoted(name)}.")

    async def erase_many(self, caller: Caller, task_ids: Sequence[str]) -> None:
        """Like `erase`, for tasks that are known to be the caller's. Evidence is passed over."""
        async with self._database.transaction() as connection:
            erased = await self._erase_for(connection, caller, queries.in_traces(task_ids))
        await self._file_store.clear(among(files.c.task_id, erased))

    async def _erase_turns(self, caller: Caller, ids: Sequence[str]) -> None:
        these = among(tasks.c.id, ids)
        async with self._database.transaction() as connection:
            erased = await self._erase_for(connection, caller, queries.in_traces(ids))
            gone = update(tasks).where(these, tasks.c.order.is_(None))
            await connection.execute(gone.values(conversation=None, turn=None))
        await self._file_store.clear(among(files.c.task_id, erased))

    async def _erase_for(
        self, connection: AsyncConnection, caller: Caller, which: ColumnElement[bool]
    ) -> list[str]:
        """Erasing waives the right to contest, but only for the caller's own tasks."""
        rows = await erase_tasks(connection, which, self._clock.now())
        own = among(tasks.c.id, (row.id for row in rows if row.account_id == caller.account_id))
        await connection.execute(update(tasks).where(own).values(contest_waived=True))
        await recovery_log.note(connection, "task_erased", ids := [row.id for row in rows])
        await erase_labels(connection, which)
        return ids

    async def _require_uncontestable(
        self, connection: AsyncConnection, operator: Caller, task_id: str
    ) -> None:
        """The operator decides contests, and so may not destroy the evidence for one."""
        if (
            await connection.scalar(select(tasks.c.account_id).filter_by(id=task_id))
            == operator.account_id
        ):
            return
        now = self._clock.now()
        if until := await contestable_until(connection, queries.in_trace(task_id), now):
            raise Conflict(
                f"This task, or one that it hired, can be contested until {until:%FT%TZ}. "
                "Erase it after that, refund it first, or ask its customer to erase it."
            )

    async def erase_withdrawn(self) -> None:
        """Erase the probes that were still running when their origins were erased."""
        async with self._database.transaction() as connection:
            await _erase_withdrawn(connection, probes.c.due_at <= func.now(), self._clock.now())

    async def erase_old(self) -> None:
        now, shared = self._clock.now(), self._shared
        days = shared.current.retention_days
        # A shorter period would destroy the evidence for contests that may still come.
        cutoff = now - max(timedelta(days=days), CONTEST_PERIOD)

        def is_limited() -> bool:
            """An operator who has mistyped the period can stop the sweep by correcting it."""
            return 0 < days == shared.current.retention_days

        if is_limited():
            await expire(self._database, now, cutoff, is_limited)
        async with self._database.connection() as connection:
            await _delete_old_batches(connection, now, cutoff if is_limited() else None)
        await payload_months.make_ahead(self._database, now)
        await payload_months.delete_overdue(self._database, now)


async def expire(
    database: Database, now: datetime, cutoff: datetime, should_go_on: Callable[[], bool]
) -> None:
    """Erase the tasks that finished by `cutoff`, and drop the months that then hold no others."""
    sweep, more = _Sweep(now, cutoff), True
    while more and should_go_on():
        async with database.transaction() as connection:
            more = await sweep.take_batch(connection)
    await payload_months.drop_expired(database, cutoff)


async def _delete_old_batches(
    connection: AsyncConnection, now: datetime, cutoff: datetime | None
) -> None:
    """Rows that never ran have no task to be erased with."""
    never_started = batches.c.max_price.is_(None) & (batches.c.updated_at <= now - _ESTIMATE_KEPT)
    is_old = or_(never_started, batches.c.updated_at <= cutoff) if cutoff else never_started
    old = select(batches.c.id).where(is_old, batches.c.due_at.is_(None))
    unlocked = old.with_for_update(skip_locked=True)
    await connection.execute(delete(batches).where(batches.c.id.in_(unlocked)))


async def _require_erasable(connection: AsyncConnection, its_turns: ColumnElement[bool]) -> None:
    if running := await turns.latest(connection, its_turns & tasks.c.finished_at.is_(None)):
        raise Conflict(f"The turn {running} is still running. Wait for it, or cancel it.")
    whole = its_turns & tasks.c.order.is_not(None)
    if kept := await turns.latest(connection, whole & _IS_EVIDENCE):
        raise _kept_as_evidence(f"The turn {kept}")


def _kept_as_evidence(subject: str) -> Conflict:
    return Conflict(
        f"{subject} is kept for an open contest or a failed undo. "
        "Erase it once the operator has seen to that."
    )


class _Sweep:
    """One pass over the tasks that were spared earlier, and then those past the watermark."""

    def __init__(self, now: datetime, cutoff: datetime) -> None:
        self._now = now
        self._cutoff = cutoff
        self._last_spared = ""

    async def take_batch(self, connection: AsyncConnection) -> bool:
        """Return whether to continue. If another process is sweeping, this one stops."""
        await connection.execute(PLAN_BY_INDEX)
        mark = select(tasks_erased.c.through).with_for_update(skip_locked=True)
        if (through := await connection.scalar(mark)) is None:
            return False
        if not self._last_spared:
            await connection.execute(_SPARE_BACKDATED, {"through": through})
        return await self._revisit(connection) or await self._advance(connection, through)

    async def _revisit(self, connection: AsyncConnection) -> bool:
        if ids := await self._old_ids(connection, spared_tasks.c.task_id, self._last_spared):
            await self._erase_conversations(connection, ids)
            gone = set(ids).difference(await self._erase(connection, ids))
            await connection.execute(
                delete(spared_tasks).where(among(spared_tasks.c.task_id, gone))
            )
            self._last_spared = ids[-1]
        return bool(ids)

    async def _advance(self, connection: AsyncConnection, through: str) -> bool:
        if ids := await self._old_ids(connection, tasks.c.id, through):
            rest = set(ids).difference(await self._let_expire(connection, ids))
            await self._erase_conversations(connection, ids)
            if spared := await self._erase(connection, rest):
                await payload_months.keep(connection, spared)
                await connection.execute(insert(spared_tasks), [{"task_id": id} for id in spared])
            await connection.execute(update(tasks_erased).values(through=ids[-1]))
            await connection.execute(insert(expiries).values(through=ids[-1], expired_at=self._now))
            self._last_spared = ids[-1]
        return len(ids) == _TASKS_AT_ONCE

    async def _old_ids(
        self, connection: AsyncConnection, id: Column[str], after: str
    ) -> Sequence[str]:
        old = select(id).where(id > after, id < new_id("task", self._cutoff))
        return (await connection.scalars(old.order_by(id).limit(_TASKS_AT_ONCE))).all()

    async def _let_expire(self, connection: AsyncConnection, ids: Sequence[str]) -> list[str]:
        """Return those that the watermark alone hides: their rows need not be rewritten."""
        is_old, is_in_month = tasks.c.finished_at <= self._cutoff, tasks.c.payload_month != KEPT
        which = and_(among(tasks.c.id, ids), is_old, is_in_month)
        # A lock is a write too, so it is taken only where a contest may be opening.
        await _lock(connection, which & (tasks.c.finished_at > self._now - 2 * CONTEST_PERIOD))
        found = await _erasable(connection, which)
        plain = [(row, state) for row, state in found if not packing.has_text_to_erase(state)]
        await _erase_copies(connection, plain, self._now)
        return [row.id for row, _ in plain]

    async def _erase(self, connection: AsyncConnection, ids: Collection[str]) -> Sequence[str]:
        """Return the tasks to revisit.

        An erased one is revisited until its conversation is old too.
        """
        if not ids:
            return []
        these, is_old = among(tasks.c.id, ids), tasks.c.finished_at <= self._cutoff
        await erase_tasks(connection, these & is_old, self._now)
        waiting = or_(tasks.c.payload_month.is_not(None), ~is_old)
        return (await connection.scalars(select(tasks.c.id).where(these, waiting))).all()

    async def _erase_conversations(self, connection: AsyncConnection, ids: Sequence[str]) -> None:
        """Erase these customers' idle conversations. A locked one is in use, and is skipped."""
        customers = select(tasks.c.account_id).where(among(tasks.c.id, ids))
        idle = select(conversations.c.id).where(
            conversations.c.customer_id.in_(customers), conversations.c.used_at <= self._cutoff
        )
        unlocked = idle.with_for_update(skip_locked=True)
        await connection.execute(delete(conversations).where(conversations.c.id.in_(unlocked)))


async def erase_tasks(
    connection: AsyncConnection, which: ColumnElement[bool], now: datetime
) -> Sequence[_TaskRow]:
    """Erase and return those of these tasks that have finished and are not kept as evidence."""
    stored = and_(which, tasks.c.finished_at.is_not(None), tasks.c.payload_month.is_not(None))
    # Lock first and read afterwards, so that a contest opened under a task's lock is seen.
    if not (
        found := await _erasable(connection, among(tasks.c.id, await _lock(connection, stored)))
    ):
        return []
    ids = [row.id for row, _ in found]
    states = [packing.pack(packing.erased(state, row.expired_at or now)) for row, state in found]
    await connection.execute(_STORE, {"ids": ids, "states": states})
    await connection.execute(delete(payloads).where(among(payloads.c.task_id, ids)))
    await _erase_copies(connection, found, now)
    return [row for row, _ in found]


async def erase_labels(connection: AsyncConnection, which: ColumnElement[bool]) -> None:
    """Remove the labels of those of these tasks that have been erased."""
    erased = and_(which, tasks.c.order.is_(None), tasks.c.metadata.is_not(None))
    rows = await connection.execute(select(*tasks.c["id", "account_id", "metadata"]).where(erased))
    if labels := [
        {"account": row.account_id, "name": key, "text": value, "task": row.id}
        for row in rows
        for key, value in row.metadata.items()
    ]:
        await connection.execute(_DELETE_LABEL, labels)
        await connection.execute(update(tasks).where(erased).values(metadata=None))


async def withdraw_probes(
    connection: AsyncConnection, origin_ids: Sequence[str], now: datetime
) -> None:
    """Erase the probes whose input is a copy of these tasks or cases, and drop their answers."""
    these = among(probes.c.origin_id, origin_ids)
    withdrawn = update(probes).where(these).values(status="withdrawn", probe=None)
    if (await connection.execute(withdrawn)).rowcount:
        await _erase_withdrawn(connection, these, now)


async def _erase_withdrawn(
    connection: AsyncConnection, which: ColumnElement[bool], now: datetime
) -> None:
    """A probe's row stays while its task runs, or while a process may be opening one for it."""
    is_over = tasks.c.finished_at.is_not(None) | (
        tasks.c.id.is_(None) & (probes.c.due_at <= func.now())
    )
    query = select(probes.c.id, tasks.c.id.label("task_id")).outerjoin_from(probes, tasks, ITS_TASK)
    query = query.where(which, probes.c.status == "withdrawn", is_over)
    if rows := (await connection.execute(query.with_for_update(of=probes, skip_locked=True))).all():
        ids = [row.task_id for row in rows if row.task_id]
        await erase_tasks(connection, queries.in_traces(ids), now)
        await connection.execute(delete(probes).where(among(probes.c.id, [row.id for row in rows])))


async def _lock(connection: AsyncConnection, which: ColumnElement[bool]) -> Sequence[str]:
    locking = select(tasks.c.id).where(which).order_by(tasks.c.id).with_for_update()
    return (await connection.scalars(locking)).all()


async def _erasable(connection: AsyncConnection, which: ColumnElement[bool]) -> list[_Stored]:
    query = select(*tasks.c["id", "account_id", "quote_id", "state", "created_at", "expired_at"])
    rows = await connection.execute(query.where(which, ~_IS_EVIDENCE))
    return [(row, packing.unpack(row.state)) for row in rows]


async def _erase_replies(connection: AsyncConnection, states: list[TaskState]) -> None:
    steps = (step.shown for state in states for step in state.steps)
    asked = [step.id for step in steps if any(a.outcome == "input_required" for a in step.attempts)]
    await connection.execute(delete(replies).where(among(replies.c.step_id, asked)))


async def _erase_copies(connection: AsyncConnection, found: list[_Stored], now: datetime) -> None:
    if not (rows := [row for row, _ in found]):
        return
    await _erase_replies(connection, [state for _, state in found])
    ids, customer_ids = [row.id for row in rows], {row.account_id for row in rows}
    quote_ids = [row.quote_id for row in rows if row.quote_id]
    await connection.execute(delete(quotes).where(among(quotes.c.id, quote_ids)))
    await connection.execute(
        delete(notes).where(among(notes.c.customer_id, customer_ids), among(notes.c.task_id, ids))
    )
    # A row that is to be tried again still needs its cells.
    ended = update(batch_rows).where(
        among(batch_rows.c.task_id, ids), batch_rows.c.status != "pending"
    )
    await connection.execute(ended.values(input_digest=None, cells=None, output=None, error=None))
    await delete_results(connection, ids, now)
    await outbox.withdraw(connection, ids, min(row.created_at for row in rows))
    await withdraw_probes(connection, ids, now)
