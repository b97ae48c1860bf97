"""Whatever reads and replaces a conversation's state does so one at a time.

A task waits for the conversation's earlier turns, and within a task the steps that may reach the
same listing wait for each other. Waiting is free.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from piecework.server.market.keyring import OPERATOR
from piecework.server.store.tables.tasks import tasks
from piecework.server.tasks.executor.facilities import Facilities
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.memory import turns
from piecework.server.tasks.planner.written_values import steps_of
from piecework.server.tasks.state import StepState
from piecework.server.tasks.watching import is_finished
from piecework_schemas import limits
from piecework_schemas.tasks import Problem


class TurnOrder:
    def __init__(self, task: LiveTask, conversation: str, facilities: Facilities) -> None:
        self._task = task
        self._conversation = conversation
        self._facilities = facilities
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def wait_for_earlier_turns(self) -> None:
        """Or until the task is cancelled, or its deadline passes."""
        task, watcher = self._task, self._facilities.agency.watcher
        while not task.stop.reason:
            with suppress(TimeoutError):
                async with task.stop.within(limits.TASK_SECONDS):
                    while earlier := await self._unfinished_turn():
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
            await self._facilities.journal.save(self._task)

    async def _unfinished_turn(self) -> str | None:
        unfinished = turns.before(self._task.id) & tasks.c.finished_at.is_(None)
        async with self._facilities.database.connection() as connection:
            return await turns.latest(connection, unfinished)

    async def _keep_to_partners(self) -> None:
        """A turn that ended after this one was planned may have chosen the listing."""
        task = self._task
        partners = await self._facilities.conversations.partners(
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
        request = self._task.order.request
        steps = steps_of(request)
        named = {each.agent for each in steps if each.capability == step.plan.capability}
        return self._task.versions[step.plan.candidates[0]].listing.name in {request.agent, *named}
