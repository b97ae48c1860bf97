"""Runs one task, from its hold to its last commit. A single call is a workflow of one step."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from piecework.server.engine.executor import replanning, rollback, settlement
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.engine.executor.scheduling import TurnOrder, start_ready_steps
from piecework.server.engine.executor.step_run import StepRun
from piecework.server.engine.planner import derivations
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import ACTIVE, OPEN, PAID, StepState
from piecework.server.tasks.views import all_output
from piecework_schemas.tasks import Problem, TaskStatus

_Work = Coroutine[Any, Any, None]

_GAVE_UP = Problem("internal_error", "The marketplace could not finish this task.")


class TaskRun:
    def __init__(self, task: LiveTask, deps: ExecutorDeps) -> None:
        self._task = task
        self._deps = deps
        name = task.order.request.conversation
        self._turn_order = TurnOrder(task, name, deps) if name else None

    async def run(self) -> None:
        task = self._task
        seconds_left = task.seconds_left()
        deadline = None if seconds_left is None else task.stop.request_after(seconds_left)
        if self._turn_order:
            await self._turn_order.wait_for_earlier_turns()
        await self._run_steps()
        while task.order.wanted and await replanning.find_another_route(task, self._deps):
            await self._run_steps()
        if deadline:
            deadline.cancel()
        is_cancelled = task.stop.reason == "cancelled"
        if task.order.request.on_failure == "rollback" and (
            is_cancelled or not self._has_succeeded()
        ):
            await self._roll_back()
        elif is_cancelled:
            await self._undo_cancelled_steps()
        await self._finish()

    async def give_up(self) -> None:
        """End the task without running anything. What was verified stays paid."""
        rolls_back = self._task.order.request.on_failure == "rollback"
        for step in self._task.state.steps:
            if step.exposed and (rolls_back or step.shown.status in OPEN):
                rollback.flag_failed_undo(self._task, step, self._deps)
            if step.shown.status in OPEN:
                step.question = None
                self._task.move_step(step, "failed", _GAVE_UP)
        await self._finish()

    async def _run_steps(self) -> None:
        """Run each step as soon as its dependencies have ended, until none is left."""
        checker = self._deps.dictionary.checker
        running: set[asyncio.Task[None]] = set()
        resumed = list(filter(_is_under_way, self._task.state.steps))
        try:
            while (ready := await start_ready_steps(self._task, checker)) or resumed or running:
                # A result and its charge are committed before any later step sees the result.
                if self._task.outputs:
                    await self._deps.journal.save(self._task)
                work = [self._run_step(step, resumed=True) for step in resumed] if resumed else []
                work += map(self._run_step, ready)
                resumed = []
                if len(work) == 1 and not running:
                    await work[0]
                else:
                    running = await _until_one_ends(work, running)
        finally:
            for step_task in running:
                step_task.cancel()

    async def _run_step(self, step: StepState, *, resumed: bool = False) -> None:
        run = StepRun(self._task, step, self._deps)
        if not self._turn_order:
            return await run.run(resumed=resumed)
        async with self._turn_order.alone_with_listings(step):
            return await run.run(resumed=resumed)

    async def _roll_back(self) -> None:
        task = self._task
        task.state.is_rolling_back = True
        task.changes()
        for step in reversed(task.steps_by_end()):
            if step.exposed and not step.undo_failed:
                await self._deps.journal.save(task)
                await rollback.roll_back(task, step, self._deps)

    async def _undo_cancelled_steps(self) -> None:
        """The customer has no result from these steps, so cannot use or reverse their effects."""
        task = self._task
        for step in task.state.steps:
            if step.exposed and step.shown.status == "cancelled" and not step.undo_failed:
                await self._deps.journal.save(task)
                await rollback.undo(task, step, self._deps, {})

    async def _finish(self) -> None:
        """The last commit also releases what is left of the hold."""
        task = self._task
        if owed := settlement.steps_to_compensate(task):
            await settlement.pay_compensation(task, owed, self._deps)
        status = self._final_status()
        task.state.error = None if status == "completed" else self._problem(status)
        rollback.report_unknown_outcomes(task)
        task.move(status)
        self._deps.webhooks.task_at_rest(task)
        if task.order.request.goal:
            self._deps.notes.keep_task(task)
        await self._deps.journal.save(task)
        task.final = task.view()
        if task.order.derivation and not task.stop.reason:
            now = self._deps.clock.now().timestamp()
            async with self._deps.database.transaction() as connection:
                await derivations.record_experience(connection, task, task.order.derivation, now)

    def _has_succeeded(self) -> bool:
        task = self._task
        if task.state.is_rolling_back:
            return False
        if task.order.wanted:
            return all_output(task.state, task.outputs).keys() >= set(task.order.wanted)
        return not any(
            step.shown.error or step.shown.status == "cancelled" for step in task.state.steps
        )

    def _final_status(self) -> TaskStatus:
        task = self._task
        if self._has_succeeded():
            return "completed"
        if task.stop.reason == "cancelled":
            return "cancelled"
        some_paid = any(step.shown.status in PAID for step in task.state.steps if not step.is_group)
        return "partial" if some_paid and task.order.request.on_failure == "skip" else "failed"

    def _problem(self, status: TaskStatus) -> Problem:
        if status == "cancelled":
            return Problem("cancelled", "The task was cancelled.")
        steps = [step.shown for step in self._task.state.steps if step.item is None]
        for step in sorted(steps, key=lambda step: step.status != "failed"):
            if step.error:
                prefix = f'Step "{step.name}": ' if len(steps) > 1 else ""
                return Problem(step.error.code, prefix + step.error.detail)
        return _GAVE_UP


def _is_under_way(step: StepState) -> bool:
    return step.shown.status in ACTIVE and not step.is_group


async def _until_one_ends(
    work: list[_Work], running: set[asyncio.Task[None]]
) -> set[asyncio.Task[None]]:
    """Start `work` alongside `running`. When any step ends, return those that still run."""
    running.update(asyncio.create_task(each) for each in work)
    ended, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
    for step_task in ended:
        step_task.result()
    return running - ended
