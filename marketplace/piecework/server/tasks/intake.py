"""The one way in. Every door, and every agent that hires another, submits its task here.

request → check input → plan → route → hold → hand to the executor
"""

import asyncio
from dataclasses import dataclass

import asyncpg
from msgspec.structs import replace

from piecework.server.bus.signals import Signals
from piecework.server.clock import Clock, loop_seconds
from piecework.server.files.locker import Locker
from piecework.server.market.availability import Availability
from piecework.server.market.callers import Caller
from piecework.server.market.catalog import Catalog
from piecework.server.market.mirror import Mirror
from piecework.server.settings import Settings
from piecework.server.store.database import Database, is_outage
from piecework.server.tasks import quotes, records
from piecework.server.tasks.journal import Journal, Opened, Ticket
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.memory.conversations import Conversations
from piecework.server.tasks.planner import pricing
from piecework.server.tasks.planner.drafts import Draft
from piecework.server.tasks.planner.goals import GoalPlanner
from piecework.server.tasks.planner.planner import Buyer, Planner
from piecework.server.tasks.runner import Runner
from piecework.server.tasks.state import Order, TaskState
from piecework.server.tasks.submissions import Submission
from piecework.server.tasks.watching import Watcher
from piecework_schemas import limits
from piecework_schemas.errors import (
    IdempotencyConflict,
    InvalidRequest,
    PieceworkError,
    QuoteStale,
    TooLarge,
)
from piecework_schemas.names import new_id
from piecework_schemas.quotes import Quote
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import Event, Task

#: Other tasks may drain the wallet between fitting the candidates to it and placing the hold.
_HOLD_TRIES = 3


@dataclass(frozen=True, kw_only=True)
class Intake:
    settings: Settings
    clock: Clock
    database: Database
    mirror: Mirror
    catalog: Catalog
    availability: Availability
    planner: Planner
    goals: GoalPlanner
    conversations: Conversations
    locker: Locker
    journal: Journal
    runner: Runner
    watcher: Watcher
    signals: Signals

    async def submit(self, submission: Submission) -> Task:
        """The task once it is at rest, or as it stands when the wait is over."""
        submission.caller.require("buy")
        ticket, request = submission.ticket(), submission.bounded_request()
        if request.goal:
            if request.max_price is None:
                raise InvalidRequest(
                    "The steps for a goal are a guess, which is never charged unseen. "
                    "Set max_price, or get a quote and accept it."
                )
            # Planning from a goal is slow and rationed, so a replay is looked for first.
            if earlier := await self._earlier(submission):
                return await self._replay(submission, ticket, earlier)
        try:
            draft = await self._draft(submission.caller, request)
            task, opened = await self._hold(submission, ticket, draft)
        except PieceworkError:
            # A replay gets its task even if the same request could not be accepted now.
            if not (earlier := await self._earlier(submission)):
                raise
            return await self._replay(submission, ticket, earlier)
        if opened.task_id != task.id:
            return await self._replay(submission, ticket, opened)
        if not submission.wait_seconds:
            await self.signals.send("work", [task.id])
            return task.view()
        return await self._wait(submission, task)

    async def quote(self, caller: Caller, request: TaskRequest) -> Quote:
        caller.require("buy")
        if request.quote:
            raise InvalidRequest("To accept a quote, post it to /v1/tasks.")
        # The router keeps a newcomer's trial for the task that drew it, and this may never run.
        draft = await self._draft(caller, replace(request, trials=False))
        async with self.database.connection() as connection:
            now, seconds = self.clock.now(), self.settings.quote_seconds
            return await quotes.offer(connection, caller.account_id, draft, now, seconds)

    async def _draft(self, caller: Caller, request: TaskRequest) -> Draft:
        make = self._quoted if request.quote else self._planned
        draft = await make(caller.account_id, request)
        if len(input := draft.proposal.request.input) > limits.INPUT_FIELDS:
            raise TooLarge(
                f"A task and its steps may be given {limits.INPUT_FIELDS} values in all."
            )
        if files := self.locker.named_in(input):
            await self.locker.require_owned(caller.account_id, files)
        if any(map(self.locker.makes_files, draft.first_choices())):
            await self.locker.require_room(caller.account_id)
        return draft

    async def _quoted(self, customer_id: str, request: TaskRequest) -> Draft:
        await self.mirror.refresh()
        async with self.database.connection() as connection:
            proposal = await quotes.proposal_of(connection, customer_id, request, self.clock.now())
        return quotes.as_draft(proposal, self.catalog, self.availability)

    async def _planned(self, customer_id: str, request: TaskRequest) -> Draft:
        revision = self.mirror.revision
        try:
            return await self._plan(customer_id, request)
        except PieceworkError:
            # What it lacks may have been published through another process a moment ago.
            await self.mirror.refresh()
            if self.mirror.revision == revision or request.goal:
                raise
        return await self._plan(customer_id, request)

    async def _plan(self, customer_id: str, request: TaskRequest) -> Draft:
        pins = {}
        if request.conversation:
            pins = await self.conversations.partners(customer_id, request.conversation)
        buyer = Buyer(customer_id, pins)
        if request.goal:
            return await self.goals.plan(buyer, request, request.goal)
        return await self.planner.plan(buyer, request)

    async def _hold(
        self, submission: Submission, ticket: Ticket, draft: Draft
    ) -> tuple[LiveTask, Opened]:
        proposal = draft.proposal
        for _ in range(_HOLD_TRIES):
            task = self._new_task(submission, draft)
            opened = await self._open(task, ticket, run_here=bool(submission.wait_seconds))
            if opened.task_id:
                return task, opened
            if not draft.choices or proposal.request.max_price is not None:
                break
            proposal.ceiling = pricing.fit_to_wallet(draft.choices, opened.available or 0)
            draft.versions = self.catalog.all_current(proposal.version_ids())
            if draft.versions.keys() != set(proposal.version_ids()):
                break
        raise pricing.short_of(task.state.ceiling, opened.available or 0)

    async def _open(self, task: LiveTask, ticket: Ticket, *, run_here: bool) -> Opened:
        with self.runner.opening(task.id, can_replay=bool(ticket.idempotency_key)):
            try:
                opened = await self.journal.open(task, ticket, None, owned=run_here)
            except asyncpg.UniqueViolationError:
                raise QuoteStale(quotes.ACCEPTED_ALREADY) from None
            if run_here and opened.task_id == task.id:
                self.runner.run(task)
        return opened

    def _new_task(self, submission: Submission, draft: Draft) -> LiveTask:
        proposal, parent, now = draft.proposal, submission.parent, self.clock.now()
        task_id = new_id("task", now)
        order = Order(
            id=task_id,
            account_id=submission.caller.account_id,
            key_id=submission.caller.key_id,
            trace_id=parent.trace_id if parent else task_id,
            request=proposal.request,
            wanted=proposal.wanted,
            derivation=proposal.derivation,
            is_quoted=bool(submission.request.quote),
            parent=parent,
            hops=submission.hops,
            created_at=now,
        )
        events = [Event(1, "task", now, "pending")]
        state = TaskState(status="pending", ceiling=proposal.ceiling, steps=[], events=events)
        task = LiveTask(order, state, draft.versions, self.clock)
        for plan in proposal.steps:
            task.add_step(plan)
        return task

    async def _wait(self, submission: Submission, task: LiveTask) -> Task:
        give_up_at = loop_seconds() + submission.wait_seconds
        timer = asyncio.get_running_loop().call_later(submission.wait_seconds, task.news.set)
        try:
            await task.news.wait()
        finally:
            timer.cancel()
        try:
            seconds_left = give_up_at - loop_seconds()
            return task.final or await self.watcher.wait(submission.caller, task.id, seconds_left)
        except Exception as error:
            if not is_outage(error):
                raise
            # The task has been accepted and will run, so its customer must not hear otherwise.
            return task.saved_view()

    async def _earlier(self, submission: Submission) -> Opened | None:
        if not (key := submission.idempotency_key):
            return None
        async with self.database.connection() as connection:
            row = await records.under_key(connection, submission.caller.account_id, key)
        return Opened(row.id, row.request_digest, None) if row else None

    async def _replay(self, submission: Submission, ticket: Ticket, earlier: Opened) -> Task:
        if earlier.request_digest != ticket.request_digest:
            raise IdempotencyConflict(
                "This Idempotency-Key was used for a different request. Use a new key."
            )
        task_id = earlier.task_id or ""
        return await self.watcher.wait(submission.caller, task_id, submission.wait_seconds)
