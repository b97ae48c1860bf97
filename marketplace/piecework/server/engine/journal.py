"""The journal: group commits of tasks.

A task is opened in one commit with its hold. Its progress is then saved in the same commits as the
charges for it. A revision number fences off writes from a former owner.
"""

import asyncio
from collections import defaultdict
from datetime import date, datetime
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct
from sqlalchemy import text

from piecework.server.bus.signals import Signals
from piecework.server.db.database import Database
from piecework.server.db.group_commit import CommitLock, GroupCommit
from piecework.server.engine.agreed_prices import reservations_for
from piecework.server.engine.instrumentation import TaskRecorder
from piecework.server.jobs import BackgroundJobs
from piecework.server.memory import turns
from piecework.server.pacing import Stage
from piecework.server.tasks import packing
from piecework.server.tasks.live import LiveTask, PendingWrites
from piecework.server.tasks.state import PlannedStep
from piecework_metering import waivers
from piecework_metering.budgets import BudgetCap
from piecework_metering.waivers import Reservation
from piecework_schemas import wire
from piecework_schemas.money import Money

if TYPE_CHECKING:
    from piecework.server.db.database import Driver

#: After a progress signal, further progress is collected for this long into the next signal.
_GATHER_SECONDS = 0.02
_OPENING, _SAVING = Stage(), Stage()


class NotOwner(Exception):
    """This copy of the task is out of date or has another owner, so its writes are refused."""


class RequestIdentity(Struct, frozen=True, kw_only=True):
    """What makes a request run only once: its idempotency key, its quote or its turn."""

    key_id: str
    idempotency_key: str | None = None
    request_digest: str | None = None
    quote_id: str | None = None
    #: The number that it must have in its conversation, if it replies to a particular turn.
    turn: int | None = None
    #: For a task ordered through the A2A gateway: the listing's name, and the `contextId`.
    a2a_listing: str | None = None
    a2a_context: str | None = None
    #: If the task has labels: today in its account's time zone, which their budgets count by.
    day: date | None = None


class OpenResult(Struct, frozen=True):
    """The task for a request: the new one, an earlier one with the same key, or none."""

    task_id: str | None
    request_digest: str | None
    #: If the hold did not fit, what was left in the wallet and in the tightest budget.
    available: int | None = None
    budget_left: int | None = None
    budget_id: str | None = None


class _OpeningRow(RequestIdentity, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    account_id: str
    trace_id: str
    hired_by: str | None
    conversation: str | None
    status: str
    owner: str | None
    created_at: datetime
    metadata: dict[str, str] | None = None


class _Opening(NamedTuple):
    row: _OpeningRow
    ceiling: int
    order: bytes
    state: bytes
    cap: BudgetCap | None
    reservations: list[Reservation]


class _ProgressRow(Struct, frozen=True):
    id: str
    status: str
    revision: int
    finished_at: datetime | None


class _Progress(Struct, frozen=True):
    row: _ProgressRow
    state: bytes
    changes: PendingWrites


class Journal:
    def __init__(
        self, database: Database, signals: Signals, process_id: str, recorder: TaskRecorder
    ) -> None:
        self._database = database
        self._signals = signals
        self._process_id = process_id
        self._recorder = recorder
        self._unsignalled: list[str] = []
        self._advanced = asyncio.Event()
        shared = CommitLock()
        self._openings = GroupCommit(database, self._open, shared, recorder.counts.openings)
        # A result that was given up would have its step sent again, at the seller's expense.
        self._progress = GroupCommit(
            database, self._advance, shared, recorder.counts.progress, outlasts_outages=True
        )

    def start(self, background: BackgroundJobs) -> None:
        background.spawn(self._openings.run())
        background.spawn(self._progress.run())
        background.spawn(self._keep_signalling())

    async def open(
        self, task: LiveTask, identity: RequestIdentity, cap: BudgetCap | None, *, owned: bool
    ) -> OpenResult:
        """Commit the task, its idempotency key and its hold together."""
        await _OPENING
        order, state = task.order, task.state
        row = _OpeningRow(
            id=order.id,
            account_id=order.account_id,
            trace_id=order.trace_id,
            hired_by=order.parent.attempt_id if order.parent else None,
            status=state.status,
            owner=self._process_id if owned else None,
            created_at=order.created_at,
            key_id=identity.key_id,
            idempotency_key=identity.idempotency_key,
            request_digest=identity.request_digest,
            quote_id=identity.quote_id,
            conversation=turns.key_of(order),
            turn=identity.turn,
            a2a_listing=identity.a2a_listing,
            a2a_context=identity.a2a_context,
            day=identity.day,
            metadata=order.request.metadata or None,
        )
        task.pending_writes = None
        task.saved_state = packing.pack(state)
        reserved = reservations_for(task.id, [step.plan for step in state.steps])
        opening = _Opening(
            row, state.ceiling, packing.pack_order(order), task.saved_state, cap, reserved
        )
        return await self._openings.submit(opening, len(opening.order))

    async def save(self, task: LiveTask) -> None:
        """Commit every change so far: results together with their charges."""
        await _SAVING
        async with task.saving:
            if task.is_stale:
                raise NotOwner(task.id)
            if not (changes := task.pending_writes):
                return
            task.pending_writes = None
            task.revision += 1
            try:
                await self._commit(task, changes)
            except BaseException:
                task.is_stale = True
                raise
        for action in changes.on_commit:
            action()

    async def raise_hold(self, task: LiveTask, wanted: int) -> None:
        """Hold up to `wanted` for the task, as far as the wallet allows."""
        async with self._database.connection() as connection:
            raised = await connection.execute(
                text("SELECT raise_hold(:id, :wanted)"), {"id": task.id, "wanted": int(wanted)}
            )
        task.state.ceiling = Money(raised.scalar_one())
        task.changes()

    async def reserve_calls(self, task: LiveTask, steps: list[PlannedStep]) -> bool:
        """Reserve the subscription calls of newly added steps.

        Return whether all were available.
        """
        async with self._database.connection() as connection:
            return await waivers.reserve(connection, task.id, reservations_for(task.id, steps))

    async def _commit(self, task: LiveTask, changes: PendingWrites) -> None:
        state = packing.pack(task.state)
        row = _ProgressRow(task.id, task.state.status, task.revision, task.state.finished_at)
        size_bytes = len(state)
        for _, input, output in changes.attempts:
            size_bytes += len(input) + len(output or b"")
        if not await self._progress.submit(_Progress(row, state, changes), size_bytes):
            raise NotOwner(task.id)
        if task.saved_state:
            task.saved_state = state
        self._recorder.note_commit(task, changes, is_last=row.finished_at is not None)
        if changes.has_probes or (task.order.probe_for and row.finished_at):
            await self._signals.send("probes")

    async def _open(self, connection: "Driver", batch: list[_Opening]) -> list[OpenResult]:
        rows, ceilings, orders, states, caps, reservations = zip(*batch, strict=True)
        days = [row.day for row in rows]
        answers = await connection.fetch(
            "SELECT * FROM open_tasks($1, $2, $3, $4, $5, $6, $7, $8)",
            _json(rows),
            orders,
            states,
            ceilings,
            [cap and cap.id for cap in caps],
            _json([cap for cap in caps if cap]),
            _json([each for some in reservations for each in some]),
            days if any(days) else None,
        )
        return [OpenResult(*answer) for answer in answers]

    async def _advance(self, connection: "Driver", batch: list[_Progress]) -> list[bool]:
        if len({progress.row.id for progress in batch}) < len(batch):
            # Two copies of one task cannot be told apart in a batch. Raising makes the group commit
            # split it.
            raise NotOwner
        if any(progress.changes.extra_statements for progress in batch):
            async with connection.transaction():
                stored = await self._advance_tasks(connection, batch)
                await _run_extra_statements(
                    connection, [each for each in batch if each.row.id in stored]
                )
        else:
            stored = await self._advance_tasks(connection, batch)
        self._unsignalled += stored
        self._advanced.set()
        return [progress.row.id in stored for progress in batch]

    async def _keep_signalling(self) -> None:
        while await self._advanced.wait():
            self._advanced.clear()
            task_ids, self._unsignalled = self._unsignalled, []
            await self._signals.send("progress", task_ids)
            await asyncio.sleep(_GATHER_SECONDS)

    async def _advance_tasks(self, connection: "Driver", batch: list[_Progress]) -> set[str]:
        attempts = [attempt for progress in batch for attempt in progress.changes.attempts]
        stored = await connection.fetchval(
            "SELECT advance_tasks($1, $2, $3, $4, $5, $6, $7)",
            self._process_id,
            _json([progress.row for progress in batch]),
            [progress.state for progress in batch],
            _json([row for row, _, _ in attempts]),
            [input for _, input, _ in attempts],
            [output for _, _, output in attempts],
            _json([posting for progress in batch for posting in progress.changes.postings]),
        )
        return set(stored)


async def _run_extra_statements(connection: "Driver", batch: list[_Progress]) -> None:
    grouped: defaultdict[str, list[tuple[object, ...]]] = defaultdict(list)
    for progress in batch:
        for statement, arguments in progress.changes.extra_statements:
            grouped[statement].append(arguments)
    for statement in sorted(grouped):
        await connection.executemany(statement, grouped[statement])


def _json(rows: object) -> str:
    return wire.encode(rows).decode()
