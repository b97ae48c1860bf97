"""Task intake. The API, the web app, the gateways and hiring agents all submit tasks here.

A request has its input validated, is planned and routed, gets a hold on the customer's funds, and
is then handed to the runner.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

import asyncpg
from msgspec.structs import replace

from piecework.server.accounts.callers import Caller
from piecework.server.admission.controller import Admission
from piecework.server.admission.tickets import current_ticket
from piecework.server.bus.signals import Signals
from piecework.server.cache import ReplicatedCache
from piecework.server.catalog.availability import Availability
from piecework.server.catalog.catalog import Catalog
from piecework.server.catalog.versions import Version
from piecework.server.clock import Clock, loop_seconds
from piecework.server.db.database import Database, IgnoringOutage
from piecework.server.dictionary.dictionary import Dictionary
from piecework.server.engine import quotes
from piecework.server.engine.free_calls import FreeCallGrants, free_calls_in
from piecework.server.engine.hold_refusals import explain_refusal, largest_hold
from piecework.server.engine.instrumentation import TaskRecorder
from piecework.server.engine.journal import OpenResult, RequestIdentity
from piecework.server.engine.judge import COOLDOWN_SECONDS, Judge
from piecework.server.engine.orders import Submission
from piecework.server.engine.planner import pricing
from piecework.server.engine.planner.drafts import Draft
from piecework.server.engine.planner.goals.planner import GoalPlanner
from piecework.server.engine.planner.planner import Buyer, Planner
from piecework.server.engine.rivals import Rivals
from piecework.server.engine.runner import Runner
from piecework.server.engine.watcher import Watcher
from piecework.server.files.access import FileAccess
from piecework.server.memory import turns
from piecework.server.memory.conversations import Conversations
from piecework.server.pacing import Stage
from piecework.server.settings import Settings
from piecework.server.tasks import queries
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.probes import PLATFORM_ID, Probe
from piecework.server.tasks.state import Order, PlannedStep, Source, TaskState
from piecework_metering import ledger, waivers
from piecework_metering.budgets import BudgetCap
from piecework_metering.rating import NO_USAGE
from piecework_metering.statements.periods import day_at
from piecework_schemas import limits
from piecework_schemas.errors import (
    Conflict,
    IdempotencyConflict,
    InvalidRequest,
    PieceworkError,
    QuoteStale,
    TooLarge,
    TryLater,
)
from piecework_schemas.money import Money
from piecework_schemas.names import new_id
from piecework_schemas.quotes import Quote
from piecework_schemas.requests import TaskRequest
from piecework_schemas.tasks import Event, Task
from piecework_schemas.workflows import INPUT

#: Other tasks may drain the wallet, or take waived calls, between the plan and the hold.
_HOLD_TRIES = 6
_ACCEPTING = Stage()


@dataclass(frozen=True, kw_only=True)
class Intake:
    settings: Settings
    clock: Clock
    database: Database
    cache: ReplicatedCache
    catalog: Catalog
    availability: Availability
    planner: Planner
    goals: GoalPlanner
    free_calls: FreeCallGrants
    rivals: Rivals
    judge: Judge
    admission: Admission
    conversations: Conversations
    file_access: FileAccess
    runner: Runner
    watcher: Watcher
    signals: Signals
    recorder: TaskRecorder

    async def submit(self, submission: Submission) -> Task:
        """Return the task when it finishes or asks a question, or when the wait is over."""
        submission.caller.require("buy")
        identity, request = submission.identity(), submission.bounded_request()
        if request.goal:
            if request.max_price is None:
                raise InvalidRequest(
                    "The steps for a goal are a guess, which is never charged unseen. "
                    "Set max_price, or get a quote and accept it."
                )
            # Planning from a goal is slow and has a daily quota, so look for a replay first.
            if earlier := await self._earlier(submission):
                return await self._replay(submission, identity, earlier)
        try:
            await self.admission.count_task(submission.caller)
            task, opened = await self._accept(submission, identity, request)
        except PieceworkError:
            # A replay gets its task even if the same request could not be accepted now.
            if not (earlier := await self._earlier(submission)):
                raise
            return await self._replay(submission, identity, earlier)
        if opened.task_id != task.id:
            return await self._replay(submission, identity, opened)
        if not submission.wait_seconds:
            return task.saved_view()
        current_ticket().release_slot_and_body()
        task.is_relayed = submission.is_relayed
        if submission.on_accepted:
            submission.on_accepted(task.id)
        return await self._wait(submission, task)

    async def submit_probe(
        self, key: str, probe: Probe, version: Version, deadline_seconds: float | None = None
    ) -> str:
        """Open a probe as a task with a hold of zero, and run it here. Return the task's id."""
        now = self.clock.now()
        task_id = new_id("task", now)
        order = Order(
            id=task_id,
            account_id=PLATFORM_ID,
            trace_id=task_id,
            request=TaskRequest(capability=probe.capability, input=probe.input),
            probe_for=probe.customer_id or PLATFORM_ID,
            trace_context=self.recorder.trace_context_for(None),
            created_at=now,
        )
        step = PlannedStep(
            name=probe.capability,
            capability=probe.capability,
            sources={name: Source(INPUT, name) for name in probe.input},
            candidates=(version.id,),
        )
        task = self._live_task(order, Money(0), [step], {version.id: version})
        if deadline_seconds:
            # Not the request's deadline, which the agent would see as a shorter time-out.
            task.stop.request_after(deadline_seconds)
        identity = RequestIdentity(key_id="", idempotency_key=key)
        return (await self._open(task, identity, None, run_here=True)).task_id or task_id

    async def quote(self, caller: Caller, request: TaskRequest) -> Quote:
        caller.require("buy")
        if request.quote:
            raise InvalidRequest("To accept a quote, post it to /v1/tasks.")
        await self.file_access.unfunded.require(caller.account_id, current_ticket().body_bytes)
        # The router reserves a new listing's trial for the task that drew it, and a quote may never
        # run.
        without_trials = replace(caller.with_defaults(request), trials=False)
        draft = await self._draft(caller, without_trials, agrees_to_ceiling=True)
        draft.proposal.request = replace(draft.proposal.request, trials=request.trials)
        if draft.proposal.ceiling and self.free_calls.may_apply(draft, caller.account_id):
            await self._fit_to_wallet(caller, draft)
        async with self.database.connection() as connection:
            now, seconds = self.clock.now(), self.settings.quote_seconds
            return await quotes.offer(connection, caller.account_id, draft, now, seconds)

    async def _fit_to_wallet(self, caller: Caller, draft: Draft) -> None:
        """A quote uses the free calls that its customer would get by ordering directly."""
        async with self.database.connection() as connection:
            balance = await ledger.balance(connection, caller.account_id, self.settings.currency)
        if draft.proposal.ceiling > (room := max(0, balance.available)):
            await self._use_free_calls(caller, draft, room)

    async def _use_free_calls(self, caller: Caller, draft: Draft, room: int) -> bool:
        """Returns whether free calls have brought the ceiling within `room`."""
        await self.free_calls.apply(draft, caller.account_id, cannot_pay=True)
        claims = (claim for choice in draft.choices for claim in choice.claims.values())
        if not any(waivers.is_free(claim.waiver_id) for claim in claims):
            return False
        if draft.proposal.ceiling <= room or self._make_cheaper(draft, room):
            return True
        if (cap := draft.proposal.request.max_price) is not None:
            draft.proposal.ceiling = min(draft.proposal.ceiling, cap)
        return False

    async def _draft(
        self, caller: Caller, request: TaskRequest, *, agrees_to_ceiling: bool
    ) -> Draft:
        if request.quote:
            draft = await self._quoted(caller, request)
        else:
            draft = await self._planned(caller, request, agrees_to_ceiling)
        await _ACCEPTING
        if len(input := draft.proposal.request.input) > limits.INPUT_FIELDS:
            raise TooLarge(
                f"A task and its steps may be given {limits.INPUT_FIELDS} values in all."
            )
        draft.refuse_options_in_input()
        for step in draft.proposal.steps:
            if step.must_agree:
                self.rivals.require_may_agree(caller.account_id, step.capability)
        if files := self.file_access.named_in(input, self._fields_of(draft)):
            await self.file_access.require_owned(caller.account_id, files)
        if any(map(self.file_access.makes_files, draft.first_choices())):
            await self.file_access.require_room(caller.account_id)
        if self.judge.is_down and self._needs_judge(draft) and not await self.judge.has_recovered():
            raise TryLater(
                "The judge is down, and this task's result could not be delivered without its "
                "score. Nothing was charged. Try again shortly.",
                COOLDOWN_SECONDS,
            )
        return draft

    def _fields_of(self, draft: Draft) -> Dictionary | None:
        if not any(version.own_fields for version in draft.versions.values()):
            return None
        return self.catalog.dictionary.for_all(draft.first_choices())

    def _needs_judge(self, draft: Draft) -> bool:
        """Whether some unconditional step would be judged, whichever candidate runs it."""
        steps, wanted = draft.proposal.steps, draft.proposal.wanted

        def is_judged(step: PlannedStep, version_id: str) -> bool:
            offer = draft.versions[version_id].offers[step.capability]
            outputs = offer.capability.all_outputs
            return self.judge.applies_to(step, steps, wanted, offer, outputs, NO_USAGE)

        return any(
            all(is_judged(step, id) for id in step.candidates) for step in steps if not step.when
        )

    async def _quoted(self, caller: Caller, request: TaskRequest) -> Draft:
        await self.cache.refresh()
        async with self.database.connection() as connection:
            proposal = await quotes.proposal_of(
                connection, caller.account_id, request, self.clock.now()
            )
        if caller.task_defaults:
            deny = caller.task_defaults.applied_to(proposal.request).deny
            proposal.request = replace(proposal.request, deny=deny)
        await self.planner.load_pinned_versions(proposal.request)
        return quotes.as_draft(proposal, caller.account_id, self.catalog, self.availability)

    async def _planned(
        self, caller: Caller, request: TaskRequest, agrees_to_ceiling: bool
    ) -> Draft:
        revision = self.cache.revision
        try:
            return await self._plan(caller, request, agrees_to_ceiling)
        except PieceworkError:
            # The missing listing or field may have just been published through another process.
            await self.cache.refresh()
            if self.cache.revision == revision or request.goal:
                raise
        return await self._plan(caller, request, agrees_to_ceiling)

    async def _plan(self, caller: Caller, request: TaskRequest, agrees_to_ceiling: bool) -> Draft:
        if request.version or request.workflow:
            await self.planner.load_pinned_versions(request)
        pins, subscribed = {}, {}
        if request.conversation and not (request.agent and request.capability):
            pins = await self.conversations.partners(caller.account_id, request.conversation)
        if caller.subscriber:
            async with self.database.connection() as connection:
                subscribed = await waivers.available_to(
                    connection, caller.account_id, self.clock.now()
                )
        app_id = caller.key_id if caller.app else ""
        buyer = Buyer(caller.account_id, pins, subscribed, agrees_to_ceiling, app_id=app_id)
        if must_be_free := request.max_price == 0:
            buyer = replace(buyer, free=await self.free_calls.listings_for(buyer.id, request))
        if request.goal:
            draft = await self.goals.plan(buyer, request, request.goal)
        else:
            draft = await self.planner.plan(buyer, request)
        await self.free_calls.apply(draft, buyer.id, cannot_pay=must_be_free)
        return draft

    async def _accept(
        self, submission: Submission, identity: RequestIdentity, request: TaskRequest
    ) -> tuple[LiveTask, OpenResult]:
        """Plan the task and place its hold."""
        caller, cap = submission.caller, submission.caller.cap_at(self.clock)
        # A hirer's budget and an account's default cap were not chosen for this task.
        has_own_cap = submission.request.max_price is not None
        draft = await self._draft(caller, request, agrees_to_ceiling=has_own_cap)
        if draft.proposal.request.metadata:
            identity = replace(identity, day=day_at(self.clock.now(), caller.time_zone))
        for _ in range(_HOLD_TRIES):
            # An account that has never been funded can only place a hold of zero.
            if not draft.proposal.ceiling:
                size = current_ticket().body_bytes
                await self.file_access.unfunded.require(caller.account_id, size, is_task=True)
            task, opened = await self._try_hold(submission, draft, identity, cap)
            if opened.task_id:
                return task, opened
            room, proposal = largest_hold(opened), draft.proposal
            if proposal.ceiling <= room:
                # The funds were enough, so other tasks must have taken the waived calls first.
                if request.quote:
                    raise QuoteStale(quotes.CALLS_GONE)
                draft = await self._draft(caller, request, agrees_to_ceiling=has_own_cap)
            elif await self._use_free_calls(caller, draft, room):
                continue
            elif has_own_cap or not self._make_cheaper(draft, room):
                raise await explain_refusal(
                    self.database, self.clock, proposal, opened, caller, cap
                )
        raise TryLater("Other tasks of this account took what this one needed. Try again.")

    async def _try_hold(
        self, submission: Submission, draft: Draft, identity: RequestIdentity, cap: BudgetCap | None
    ) -> tuple[LiveTask, OpenResult]:
        """Free calls count towards their quotas first, so a crash costs the seller nothing."""
        free, spent = free_calls_in(draft), None
        task = self._new_task(submission, draft, tuple(free))
        if free and not (spent := await self.free_calls.spend(task.order.account_id, free)):
            return task, OpenResult(None, None, available=draft.proposal.ceiling)
        run_here = bool(submission.wait_seconds) or self.runner.has_room
        try:
            opened = await self._open(task, identity, cap, run_here=run_here)
        except (Conflict, InvalidRequest):
            # After any other error the task may have been stored.
            if spent:
                await self.free_calls.give_back(spent)
            raise
        if spent and opened.task_id != task.id:
            await self.free_calls.give_back(spent)
        return task, opened

    def _make_cheaper(self, draft: Draft, room: int) -> bool:
        proposal = draft.proposal
        if not draft.choices:
            return False
        proposal.ceiling = pricing.fit_to(draft.choices, room)
        draft.versions = self.catalog.all_callable(proposal.version_ids())
        return proposal.ceiling <= room and draft.versions.keys() == set(proposal.version_ids())

    async def _open(
        self, task: LiveTask, identity: RequestIdentity, cap: BudgetCap | None, *, run_here: bool
    ) -> OpenResult:
        if after := task.order.request.after:
            async with self.database.connection() as connection:
                number = await turns.number_after(connection, task.order, after)
            identity = replace(identity, turn=number)
        try:
            return await self.runner.open(task, identity, cap, run_here=run_here)
        except asyncpg.UniqueViolationError as clash:
            if clash.constraint_name == "tasks_by_turn":
                raise turns.overtaken() from None
            raise QuoteStale(quotes.ACCEPTED_ALREADY) from None

    def _new_task(self, submission: Submission, draft: Draft, free: tuple[str, ...]) -> LiveTask:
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
            is_from_app=submission.caller.app is not None,
            has_implied_cap=proposal.request.max_price != submission.request.max_price,
            is_case_run=submission.is_case_run,
            is_repeat=submission.is_repeat,
            free_listing_ids=free,
            parent=parent,
            hops=submission.hops,
            response=submission.response,
            trace_context=self.recorder.trace_context_for(submission.traceparent),
            created_at=now,
        )
        return self._live_task(order, proposal.ceiling, proposal.steps, draft.versions)

    def _live_task(
        self, order: Order, ceiling: Money, steps: list[PlannedStep], versions: dict[str, Version]
    ) -> LiveTask:
        events = [Event(1, "task", order.created_at, "pending")]
        state = TaskState(status="pending", ceiling=ceiling, steps=[], events=events)
        task = LiveTask(order, state, versions, self.clock)
        for plan in steps:
            task.add_step(plan)
        return task

    async def _wait(self, submission: Submission, task: LiveTask) -> Task:
        give_up_at = loop_seconds() + submission.wait_seconds
        timer = asyncio.get_running_loop().call_later(submission.wait_seconds, task.at_rest.set)
        try:
            await task.at_rest.wait()
        finally:
            timer.cancel()
        if task.final:
            return task.final
        if task.is_relayed:
            return task.saved_view()
        with IgnoringOutage(), suppress(TryLater):
            seconds_left = give_up_at - loop_seconds()
            return await self.watcher.wait(submission.caller, task.id, seconds_left)
        # The task has been accepted and will run, so the customer must not get an error.
        return task.saved_view()

    async def _earlier(self, submission: Submission) -> OpenResult | None:
        if not (key := submission.idempotency_key):
            return None
        async with self.database.connection() as connection:
            row = await queries.under_key(connection, submission.caller.account_id, key)
        return OpenResult(row.id, row.request_digest) if row else None

    async def _replay(
        self, submission: Submission, identity: RequestIdentity, earlier: OpenResult
    ) -> Task:
        if earlier.request_digest != identity.request_digest:
            raise IdempotencyConflict(
                "This Idempotency-Key was used for a different request. Use a new key."
            )
        task_id = earlier.task_id or ""
        if submission.on_replayed:
            submission.on_replayed()
        if submission.on_accepted:
            submission.on_accepted(task_id)
        return await self.watcher.wait(submission.caller, task_id, submission.wait_seconds)
