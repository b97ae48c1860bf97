"""Scheduling: which steps can start, and the order in which a conversation's work runs.

A step starts when its dependencies have ended and its condition holds.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from msgspec import UNSET

from piecework.rules.verifier import is_searchable
from piecework.server.accounts.authentication import OPERATOR
from piecework.server.admission.checker import Checker, Requester
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.engine.executor.inputs import value_at
from piecework.server.engine.planner.workflows import names_listing
from piecework.server.engine.watcher import is_finished
from piecework.server.pacing import pace
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import OPEN, Source, StepState
from piecework.server.tasks.views import runs_of
from piecework_schemas import limits
from piecework_schemas.checks import Check
from piecework_schemas.tasks import Problem
from piecework_schemas.workflows import Condition

_ROLLING_BACK = Problem("rolled_back", "Another step failed, and the task is rolled back.")
_TOO_LONG = Problem("too_large", "Its condition has too many words to look for in so long a value.")


async def start_ready_steps(task: LiveTask, checker: Checker) -> list[StepState]:
    """Resolve the steps that need no agent. Mark and return those that now need one."""
    started: list[StepState] = []
    may_be_more = True
    while may_be_more:
        may_be_more = False
        for step in task.state.steps:
            if step.shown.status == "pending":
                if step.plan.depends_on and not _is_due(task, step):
                    continue
                when = step.plan.when if step.item is None else None
                if _start(task, step, await _holds(when, task, checker) if when else True):
                    started.append(step)
                else:
                    may_be_more = True
            elif step.shown.status == "executing" and step.is_group:
                may_be_more |= _close_group(task, step)
    return started


def _is_due(task: LiveTask, step: StepState) -> bool:
    return all(task.step_named(name).shown.status not in OPEN for name in step.plan.depends_on)


def _start(task: LiveTask, step: StepState, condition_holds: bool | None) -> bool:
    """Start or skip a step, and return whether an agent must now run it."""
    if task.stop.reason == "cancelled":
        task.move_step(step, "cancelled")
    elif obstacle := _obstacle(task, step):
        task.move_step(step, "skipped", obstacle)
    elif condition_holds is None:
        task.move_step(step, "skipped", _TOO_LONG)
    elif step.item is None and not (condition_holds and _applies(task, step)):
        task.move_step(step, "skipped")
    elif step.plan.for_each and step.item is None:
        _fan_out(task, step, step.plan.for_each)
    else:
        task.move_step(step, "executing")
        return True
    return False


def _obstacle(task: LiveTask, step: StepState) -> Problem | None:
    if task.stop.reason:
        return Problem("deadline_exceeded", "The task's deadline passed before this step.")
    for name in step.plan.depends_on:
        if task.step_named(name).shown.error:
            return Problem("dependency_failed", f'It depends on "{name}", which has no result.')
    return _ROLLING_BACK if task.will_roll_back() else None


def _applies(task: LiveTask, step: StepState) -> bool:
    """A step is skipped if a step whose result or effect it needs was skipped."""
    plan = step.plan
    if not (plan.causes or plan.needs):
        return True
    if not all(any(_has_acted(task, name) for name in any_of) for any_of in plan.causes):
        return False
    return all(task.step_named(name).shown.status != "skipped" for name in plan.needs)


def _has_acted(task: LiveTask, name: str) -> bool:
    step = task.step_named(name)
    is_empty = step.is_group and not runs_of(step, task.state)
    return step.shown.status == "completed" and not is_empty


async def _holds(condition: Condition, task: LiveTask, checker: Checker) -> bool | None:
    """Return None if the value is too long to search for the condition's words."""
    await pace()
    if not is_searchable(value := value_at(task, Source.parse(condition.field)), condition):
        return None
    if condition.equals is UNSET:
        is_candidate = value is not None
    else:
        # In Python `True == 1`; in JSON they differ.
        is_same_kind = isinstance(value, bool) == isinstance(condition.equals, bool)
        is_candidate = is_same_kind and value == condition.equals
    if not is_candidate:
        return False
    check = Check(**{name: getattr(condition, name) for name in Check.__struct_fields__})
    who = Requester(task.order.account_id, is_accepted=True)
    return await checker.unmet_demands([value], [check], who) == [None]


def _fan_out(task: LiveTask, group: StepState, source: Source) -> None:
    items = value_at(task, source)
    if not isinstance(items, list):
        task.move_step(group, "failed", Problem("invalid_input", f"{source} is not a list."))
    elif len(items) > group.plan.runs:
        detail = f"{source} has {len(items)} items, and this step's max_items is {group.plan.runs}."
        task.move_step(group, "failed", Problem("too_large", detail))
    else:
        task.move_step(group, "executing")
        for item in range(len(items)):
            task.add_step(group.plan, item)


def _close_group(task: LiveTask, group: StepState) -> bool:
    """End the group if all its runs have ended, and return whether they have."""
    runs = [run.shown for run in runs_of(group, task.state)]
    if any(run.status in OPEN for run in runs):
        return False
    if any(run.status == "cancelled" for run in runs):
        task.move_step(group, "cancelled")
    elif errors := [run.error for run in runs if run.error]:
        detail = f"{len(errors)} of {len(runs)} items have no result. {errors[0].detail}"
        task.move_step(group, "failed", Problem(errors[0].code, detail))
    else:
        task.move_step(group, "completed")
    return True


class TurnOrder:
    """Serialises the work that reads and replaces a conversation's state.

    A task waits for the conversation's earlier turns. Within a task, steps that may reach the same
    listing wait for each other. Waiting is not billed.
    """

    def __init__(self, task: LiveTask, conversation: str, deps: ExecutorDeps) -> None:
        self._task = task
        self._conversation = conversation
        self._deps = deps
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def wait_for_earlier_turns(self) -> None:
        """The wait also ends if the task is cancelled or its deadline passes."""
        task, watcher = self._task, self._deps.hire_deps.watcher
        while not task.stop.reason:
            with suppress(TimeoutError):
                async with task.stop.within(limits.TASK_SECONDS):
                    while earlier := await self._deps.conversations.unfinished_before(task.id):
                        await watcher.state(OPERATOR, earlier, limits.TASK_SECONDS, is_finished)
                    if task.state.status == "pending":
                        await self._keep_to_partners()
                    return

    @asynccontextmanager
    async def alone_with_listings(self, step: StepState) -> AsyncIterator[None]:
        """The step's result is committed before the next may read the state that came with it."""
        listing_ids = {self._task.versions[id].listing.id for id in step.plan.candidates}
        async with AsyncExitStack() as stack:
            for listing_id in sorted(listing_ids):
                await stack.enter_async_context(self._locks[listing_id])
            yield
            await self._deps.journal.save(self._task)

    async def _keep_to_partners(self) -> None:
        """A turn that ended after this one was planned may have chosen the listing."""
        task = self._task
        if all(map(self._is_pinned, task.state.steps)):
            return
        partners = await self._deps.conversations.partners(
            task.order.account_id, self._conversation
        )
        for step in task.state.steps:
            if (partner := partners.get(step.plan.capability)) and not self._is_pinned(step):
                self._keep_to(step, partner)

    def _keep_to(self, step: StepState, partner: str) -> None:
        task, plan = self._task, step.plan
        if own := [id for id in plan.candidates if task.versions[id].listing.name == partner]:
            plan.candidates = tuple(own)
        else:
            detail = (
                f"Another turn has taken this conversation to {partner} since this one was "
                "planned. Send it again."
            )
            task.move_step(step, "failed", Problem("conflict", detail))

    def _is_pinned(self, step: StepState) -> bool:
        """Whether the customer named its listing, which moves the conversation there."""
        listing = self._task.versions[step.plan.candidates[0]].listing.name
        return names_listing(self._task.order.request, step.plan.capability, listing)
