"""The runner: starts this process's tasks, adopts orphans, and hands over at shutdown."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import Row
from sqlalchemy.ext.asyncio import AsyncConnection

from piecework.server.bus.signals import Signals
from piecework.server.catalog.catalog import Catalog
from piecework.server.clock import loop_seconds
from piecework.server.db.database import Database, IgnoringOutage, among, is_outage
from piecework.server.db.tables.tasks import tasks
from piecework.server.engine import leases
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.engine.executor.rejoining import note_handover
from piecework.server.engine.executor.task_run import TaskRun
from piecework.server.engine.journal import NotOwner, OpenResult, RequestIdentity
from piecework.server.jobs import BackgroundJobs
from piecework.server.pacing import pace
from piecework.server.tasks import packing, queries
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import ACTIVE, TaskState
from piecework.server.telemetry.context import current_order
from piecework_metering.budgets import BudgetCap
from piecework_schemas.errors import TryLater

log = logging.getLogger(__name__)

#: Progress that moves no money is saved with the next commit, or by itself after this long.
_PROGRESS_SECONDS = 0.2
#: A task that keeps crashing its owners is ended after this many, so that its hold is released.
_MOST_ADOPTIONS = 10
#: A process that runs this many offers further tasks to all the processes.
_BUSY_TASKS = 1_000
_MOST_OFFERED = 10_000
_HANDOVER_SECONDS = 2
_RETRACTION_SECONDS = 60


class _Run(NamedTuple):
    task: LiveTask
    running: asyncio.Task[None]


def _only_waits(state: TaskState) -> bool:
    """A reply or a posted result reaches any process, so a drain need not wait for either."""
    active = [step for step in state.steps if step.shown.status in ACTIVE and not step.is_group]
    awaits_posts = bool(active) and all(step.awaits_post for step in active)
    return awaits_posts or state.status == "input_required"


class Runner:
    def __init__(
        self, process_id: str, deps: ExecutorDeps, catalog: Catalog, signals: Signals
    ) -> None:
        self._process_id = process_id
        self._deps = deps
        self._database: Database = deps.database
        self._catalog = catalog
        self._signals = signals
        self._lease = leases.Lease(process_id, deps.settings.lease_seconds)
        self._runs = BackgroundJobs()
        self._running: dict[str, _Run] = {}
        self._opening: set[str] = set()
        self._offered: list[str] = []
        #: Until when each may still turn up, as its commit may be waiting for a replica.
        self._retracted: dict[str, float] = {}
        self._adopting = asyncio.Lock()
        self._drained_at: float | None = None
        self.adoptions = 0

    @property
    def tasks_in_flight(self) -> int:
        return len(self._running)

    @property
    def is_draining(self) -> bool:
        return self._drained_at is not None

    @property
    def has_room(self) -> bool:
        """Whether to keep a task that nobody waits for. Handing one over costs more than a call."""
        return len(self._running) < _BUSY_TASKS and not self.is_draining

    async def start(self, background: BackgroundJobs) -> None:
        beat_seconds = self._lease.beat.total_seconds()
        self._adopt_orphans_soon = background.every(
            2 * beat_seconds, self._adopt_orphans, name="Runner._adopt_orphans"
        )
        await self._renew_lease()
        background.every(beat_seconds, self._renew_lease, name="Runner._renew_lease")
        stalls = self._deps.clock.stalls
        background.spawn(self._lease.keep_through_stalls(self._database, stalls))
        background.every(_PROGRESS_SECONDS, self._save_progress, name="Runner._save_progress")
        self._reconcile_soon = background.every(
            beat_seconds, self._reconcile, name="Runner._review"
        )
        self._adopt_offered_soon = background.every(
            beat_seconds, self._adopt_offered, name="Runner._adopt_offered"
        )
        await self._signals.listen("work", self._on_work_offered, shared=True)
        await self._signals.listen("mail", self._on_command)

    async def open(
        self, task: LiveTask, identity: RequestIdentity, cap: BudgetCap | None, *, run_here: bool
    ) -> OpenResult:
        """Commit a new task. Until this returns, it may be stored but not yet running."""
        self._opening.add(task.id)
        try:
            opened = await self._deps.journal.open(task, identity, cap, owned=run_here)
        except (TryLater, asyncio.CancelledError):
            # The customer is told that the request failed. The commit may still have succeeded. If
            # no retry could find the task by its key, the task must not run.
            if not identity.idempotency_key:
                self._retracted[task.id] = loop_seconds() + _RETRACTION_SECONDS
            raise
        finally:
            self._opening.discard(task.id)
        if opened.task_id == task.id and run_here:
            self.run(task)
        elif opened.task_id == task.id:
            await self._signals.send("work", [task.id])
        return opened

    def run(self, task: LiveTask, *, give_up: bool = False) -> None:
        self._drop(task.id)
        self._running[task.id] = _Run(task, self._runs.spawn(self._run(task, give_up)))

    async def drain(self, seconds: float) -> None:
        """Let the tasks run for `seconds`, then leave the rest for other processes to adopt."""
        self._drained_at = give_up_at = self._drained_at or loop_seconds() + seconds
        while self._is_working() and loop_seconds() < give_up_at:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        left = [task for task, _ in self._running.values()]
        # A task whose save is cancelled cannot be saved again, so this comes before the close too.
        await self._save_for_handover(left)
        await self._runs.close()
        await self._save_for_handover(left)

    async def _save_for_handover(self, left: list[LiveTask]) -> None:
        """The next owner needs to know where each step runs, and for how long it has."""
        for task in left:
            note_handover(task, self._deps.clock.now())
        with suppress(TimeoutError), IgnoringOutage():
            async with asyncio.timeout(_HANDOVER_SECONDS):
                await asyncio.gather(*map(self._save_quietly, left))

    async def surrender(self) -> None:
        await self._runs.close()
        async with self._database.connection() as connection:
            await leases.surrender(connection, self._process_id)

    def _is_working(self) -> bool:
        states = (task.state for task, _ in self._running.values())
        return bool(self._opening) or not all(map(_only_waits, states))

    async def _run(self, task: LiveTask, give_up: bool) -> None:
        current_order.set(task.order)
        run = TaskRun(task, self._deps)
        try:
            await (run.give_up() if give_up else run.run())
        except Exception as fault:
            if not (isinstance(fault, NotOwner | TryLater) or is_outage(fault)):
                raise
            log.warning("Task %s is left for adoption: %r", task.id, fault)
        finally:
            if (current := self._running.get(task.id)) and current.task is task:
                del self._running[task.id]
            task.at_rest.set()

    def _drop(self, task_id: str) -> None:
        """Stop working on a task that is no longer this process's."""
        if (run := self._running.get(task_id)) and not run.task.state.finished_at:
            del self._running[task_id]
            run.running.cancel()
            run.task.at_rest.set()

    async def _renew_lease(self) -> None:
        async with self._database.connection() as connection:
            await self._lease.renew(connection)
            self._deps.rivals.policy.processes = max(1, await leases.living(connection))
        self._adopt_orphans_soon()

    async def _save_progress(self) -> None:
        long_ago = self._deps.clock.monotonic() - _PROGRESS_SECONDS
        for task, _ in self._running.values():
            is_due = task.pending_writes and task.pending_writes.since < long_ago
            if is_due and not task.is_stale and not task.saving.locked():
                self._runs.spawn(self._save_quietly(task))

    async def _save_quietly(self, task: LiveTask) -> None:
        """If this fails, the task's own next save fails too, and handles the failure."""
        with suppress(NotOwner, TryLater):
            await self._deps.journal.save(task)

    async def _reconcile(self) -> None:
        """Reconcile the tasks that this process runs with those that the database says it owns."""
        async with self._adopting, self._database.connection() as connection:
            await self._cancel_retracted(connection)
            ran, opened = set(self._running), set(self._opening)
            owned = await leases.owned(connection, self._process_id)
            for task_id in ran - owned.keys():
                self._drop(task_id)
            for task_id, row in owned.items():
                if row.cancel_requested and (run := self._running.get(task_id)):
                    run.task.cancel(is_abandoned=row.abandoned_at is not None)
            known = ran.union(opened, self._running, self._opening, self._retracted)
            if strays := owned.keys() - known:
                await leases.disown(connection, self._process_id, strays)
                await self._signals.send("work", strays)

    async def _cancel_retracted(self, connection: AsyncConnection) -> None:
        if retracted := dict(self._retracted):
            now = loop_seconds()
            found = await leases.request_cancel(connection, among(tasks.c.id, retracted))
            for task_id in {*found, *(id for id, until in retracted.items() if until < now)}:
                del self._retracted[task_id]

    def _on_command(self, task_ids: list[str]) -> None:
        for task_id in task_ids:
            if run := self._running.get(task_id):
                run.task.notify()
                self._reconcile_soon()

    def _on_work_offered(self, task_ids: list[str]) -> None:
        """Offers that do not fit in the list are dropped.

        Those tasks are adopted later, as orphans.
        """
        self._offered += task_ids[: _MOST_OFFERED - len(self._offered)]
        self._adopt_offered_soon()

    async def _adopt_offered(self) -> None:
        while offered := self._offered[: leases.ADOPTIONS_AT_ONCE]:
            del self._offered[: len(offered)]
            await self._adopt(offered)

    async def _adopt_orphans(self) -> None:
        while await self._adopt(None) == leases.ADOPTIONS_AT_ONCE:
            pass
        async with self._database.connection() as connection:
            await leases.clear_expired(connection, self._lease.horizon)

    async def _adopt(self, only: Collection[str] | None) -> int:
        if self.is_draining:
            return 0
        async with self._adopting, self._database.connection() as connection:
            rows = await leases.adopt(connection, self._process_id, self._lease.horizon, only)
            begun = [row.id for row in rows if row.status != "pending"]
            outputs = await queries.outputs_of(connection, begun) if begun else {}
            for row in rows:
                await pace()
                task = await self._load(connection, row)
                task.outputs = outputs.get(row.id, {})
                if row.expired_for is not None:
                    last_renewal = self._deps.clock.now() - row.expired_for - self._lease.length
                    note_handover(task, last_renewal)
                self.run(task, give_up=row.adoptions > _MOST_ADOPTIONS)
        if only is None and rows:
            self.adoptions += len(rows)
            log.info("Adopted %d tasks that had no living owner", len(rows))
        return len(rows)

    async def _load(self, connection: AsyncConnection, row: Row[*tuple[Any, ...]]) -> LiveTask:
        order, state = packing.unpack_order(row), packing.unpack(row.state)
        version_ids = {id for step in state.steps for id in step.plan.candidates}
        versions = await self._catalog.load(connection, version_ids)
        task = LiveTask(order, state, versions, self._deps.clock, row.revision)
        if row.cancel_requested or row.id in self._retracted:
            task.cancel(is_abandoned=row.abandoned_at is not None)
        return task
