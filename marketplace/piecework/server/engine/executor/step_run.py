"""Retries and fallbacks: runs one step until it has a verified result or has failed for good.

Each candidate gets a turn. The step waits for a reply if the agent asked a question, takes a share
of the hold, makes an attempt, and retries if the failure is retryable. Any effects of one candidate
are undone before the next is tried.
"""

import asyncio
from contextlib import suppress

from piecework.rules.attempt_results import (
    STORAGE_FAILED,
    AttemptResult,
    code_of,
)
from piecework.server.engine.agreed_prices import as_accepted, as_billed
from piecework.server.engine.executor import cap, questions, rollback, settlement
from piecework.server.engine.executor.agreement import Agreement
from piecework.server.engine.executor.attempts import AttemptRun, back_off_seconds
from piecework.server.engine.executor.cross_check import CrossCheck, StepCheck, is_passed_over
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.engine.executor.eligibility import Eligibility
from piecework.server.engine.executor.failure_log import FailureLog
from piecework.server.engine.executor.inputs import (
    checked_input,
    input_of,
    store_context,
)
from piecework.server.engine.executor.rejoining import SendingRecord
from piecework.server.pacing import Stage, pace
from piecework.server.tasks.cancel_scope import CancelScope
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import ACTIVE, Fields, StepState
from piecework_metering.rating import Usage
from piecework_routing.offers import Offer
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput, TooLarge
from piecework_schemas.manifests import unnamed_effect
from piecework_schemas.tasks import Problem

_DEADLINE_PASSED = Problem("deadline_exceeded", "The task's deadline passed.")
_NO_REPLY = Problem("no_reply", "The agent's question got no reply in time.")
_DISPUTED = (
    "The answers of {} are disputed, and this one was checked for form only. Check it, or store "
    "cases whose answers you know, so that your tasks go to a seller who gets them right."
)
_NO_FALLBACK_AFTER_EFFECTS = "The step may have had its effects, so no other agent was tried."
_ATTEMPTING, _REVIEWING = Stage(), Stage()


class StepRun:
    def __init__(self, task: LiveTask, step: StepState, deps: ExecutorDeps) -> None:
        self._task = task
        self._step = step
        self._deps = deps
        self._resumed = False
        self._failures = FailureLog()
        self._eligibility = Eligibility(task, step, deps, self._failures)
        #: A result that passed the rules and was then refused. It may be passed only to the undo.
        self._withheld: Fields = {}
        self._refusals: list[AttemptRun] = []
        #: Failures that count against their listing unless its other version then succeeds.
        self._redeemable: list[tuple[AttemptRun, int | None]] = []
        self._unreachable: set[str] = set()
        self._check: StepCheck | None = None

    async def run(self, *, resumed: bool = False) -> None:
        """If `resumed`, carry on from where the task's last owner left the step."""
        self._resumed = resumed
        if len(self._task.state.steps) > 1:
            await pace()
        try:
            if resumed:
                self._note_interruption()
            await self._try_candidates()
        except (InvalidInput, TooLarge) as fault:
            self._failures.final_error = Problem(fault.code, fault.detail)
            await self._clear_effects()
            self._give_up()
        except BaseException:
            if self._check:
                self._check.close()
            raise
        if self._check:
            await self._end_check(self._check)
        self._observe_unredeemed()
        self._deps.stand_ins.report_failures(self._task, self._step)
        self._task.notify()

    def _observe_unredeemed(self) -> None:
        task, shown = self._task, self._step.shown
        for attempt, score in self._redeemable:
            offer = attempt.offer
            is_other_version = shown.agent == offer.listing and shown.version != offer.version
            if not (shown.status == "completed" and is_other_version):
                settlement.observe(task, offer, attempt.usage, self._deps, score=score)

    async def _end_check(self, check: StepCheck) -> None:
        self._check = None
        try:
            await check.calls.stop()
            check.finish(None)
        finally:
            check.close()

    def _note_interruption(self) -> None:
        step = self._step
        if step.shown.agent and not (step.question or step.is_undoing or step.awaits_post):
            detail = "The marketplace restarted while the agent was working."
            attempt = self._attempt(self._offer())
            attempt.record(AttemptResult(outcome="interrupted", detail=detail))
            self._task.move_step(step, "executing")
            # The previous release sent imported operations without recording that they may have
            # effects.
            step.exposed |= attempt.offer.capability.effects == (
                unnamed_effect(step.plan.capability),
            )
            if step.exposed and not attempt.is_repeatable:
                self._failures.note(detail)
                step.is_undoing = True

    async def _try_candidates(self) -> None:
        task, step = self._task, self._step
        while step.turn < len(step.plan.candidates):
            if not step.is_undoing:
                await self._try_with_retries(self._offer())
            if step.shown.status not in ACTIVE:
                return
            if not await self._clear_effects() or not self._may_fall_back():
                break
            if not (self._check and self._check.has_compared):
                self._deps.stand_ins.add_fallback(task, step, self._unreachable)
            step.turn, step.used, step.share, step.shown.agent = step.turn + 1, Usage(), 0, None
            step.is_undoing, step.instance_id, step.sending, self._withheld = False, None, None, {}
            step.shown.tokens = None
            questions.drop_continuations(step)
            task.notify()
        self._give_up()

    def _may_fall_back(self) -> bool:
        return not (
            self._failures.final_error or self._task.stop.reason or self._task.will_roll_back()
        )

    async def _clear_effects(self) -> bool:
        """Undo any effects. A step falls back to another seller only if they are certainly gone."""
        task, step = self._task, self._step
        if not step.exposed:
            return True
        # Commit this first. After a crash the agent must not be retried, as it would report undone
        # work.
        step.is_undoing = True
        task.changes()
        await self._deps.journal.save(task)
        if not (is_clear := await rollback.undo(task, step, self._deps, self._withheld)):
            self._failures.note(_NO_FALLBACK_AFTER_EFFECTS)
        return is_clear

    async def _try_with_retries(self, offer: Offer) -> None:
        """Try one candidate until it succeeds, or until a retry would not help."""
        step, stand_ins, eligibility = self._step, self._deps.stand_ins, self._eligibility
        tries, billed, usual = 0, as_billed(step, offer), eligibility.usual_usage(offer)
        if not eligibility.has_begun() and not await eligibility.may_begin(offer, usual):
            return
        while step.awaits_post or await self._has_reply_if_asked(offer):
            if stand_ins.switch(self._task, step, self._unreachable):
                tries, billed = 0, as_billed(step, offer := self._offer())
            if not (step.awaits_post or await eligibility.take_share(billed, usual)):
                return
            result = await self._try(offer, cap.allowance_of(billed, step, usual))
            if result.outcome == "unavailable" and not result.is_unstorable:
                self._unreachable.add(offer.version_id)
                if stand_ins.replacement(self._task, step, self._unreachable):
                    continue
            if result.inquiry:
                if self._check:
                    await self._end_check(self._check)
                continue
            tries += 1
            if not result.retryable or tries == limits.ATTEMPTS_PER_CANDIDATE:
                return
            with suppress(TimeoutError):
                async with self._stop().within(back_off_seconds(tries)):
                    await asyncio.Future()

    def _stop(self) -> CancelScope:
        """Once effects may have begun, a deadline must not prevent the retry that settles them."""
        stop = self._task.stop
        return stop.for_effects() if self._step.exposed and stop.reason != "cancelled" else stop

    async def _has_reply_if_asked(self, offer: Offer) -> bool:
        task, step = self._task, self._step
        if not step.question or await questions.await_reply(task, step, step.question, self._deps):
            return not self._stop().reason
        if task.stop.reason == "cancelled":
            self._record_result(self._attempt(offer), AttemptResult(outcome="cancelled"))
        else:
            self._failures.final_error = _NO_REPLY
            task.move_step(step, "executing")
        return False

    async def _try(self, offer: Offer, allowed: Usage) -> AttemptResult:
        task, step = self._task, self._step
        await _ATTEMPTING
        input = await checked_input(task, step, offer, self._deps)
        # Nothing may suspend between this and `_begin_check`, or a whole burst would get past it.
        if not self._check and await is_passed_over(task, step, offer, self._deps):
            self._failures.note(f"The answers of {offer.listing} have just been found wrong.")
            return AttemptResult(outcome="unpaid")
        call = self._check.calls.take(offer) if self._check else None
        attempt = call.attempt if call else self._attempt(offer, input)
        if task.data_bytes > limits.TASK_DATA_BYTES:
            raise TooLarge(f"A task's steps may pass {limits.TASK_DATA_BYTES:,} bytes in all.")
        stop = self._stop()
        was_exposed = step.sending.is_repeat if step.sending and step.awaits_post else step.exposed
        if offer.capability.effects and not (step.exposed or step.awaits_post):
            # After a crash, this is how the next owner knows who may already have acted.
            step.exposed = True
            task.changes()
            await self._deps.journal.save(task)
        is_last = step.turn == len(step.plan.candidates) - 1
        is_last = is_last and not self._deps.stand_ins.fallback(task, step)
        attempt.sending = SendingRecord(task, step, self._deps, is_repeat=was_exposed)
        waits_for_instance = is_last or self._resumed or was_exposed
        attempt.stream.open()
        if (check := self._check or self._begin_check(attempt, input)) and check.is_before:
            attempt.stream.hold()
        if call:
            result = await call.result(stop)
        else:
            result = await attempt.perform(allowed, stop, waits_for_instance=waits_for_instance)
        if check and (refusal := await check.refusal(attempt, result)):
            if refusal.detail:
                self._failures.note(f"{offer.listing}: {refusal.detail}", code_of(refusal.outcome))
            step.sending = None
            return refusal
        await _REVIEWING
        result = await attempt.review(result, stop)
        step.sending = None
        if result.nothing_done:
            step.exposed = was_exposed
        if not step.exposed or attempt.was_answered:
            step.instance_id = None
        self._record_result(attempt, result)
        return result

    def _begin_check(self, attempt: AttemptRun, input: Fields) -> StepCheck | None:
        if attempt.has_answer_key and not self._step.plan.must_agree:
            # A key outranks agreement, so no majority may outvote the answer that it expects.
            return None
        begin = Agreement if self._step.plan.must_agree else CrossCheck.if_due
        self._check = begin(self._task, self._step, attempt.offer, input, self._deps)
        return self._check

    def _record_result(self, attempt: AttemptRun, result: AttemptResult) -> None:
        task, step = self._task, self._step
        if result.output is not None or result.inquiry or result.outcome == "cancelled":
            settlement.count_tokens(step, attempt.uncapped_usage)
        if result.output is not None:
            task.outputs[step.shown.id] = result.output
            self._settle(attempt, result)
        elif result.outcome == "cancelled" and not result.nothing_done:
            # A customer who has read some of the text has not left empty-handed.
            task.is_abandoned &= not attempt.stream.is_shown
            paid = settlement.charge(
                task, step, attempt.offer, step.used + attempt.usage, self._deps
            )
            attempt.record(result, paid.total)
            task.move_step(step, "cancelled")
        elif result.inquiry:
            step.used += attempt.usage
            attempt.record(result)
            questions.ask(task, step, result.inquiry, self._deps)
        else:
            self._note_failure(attempt, result)

    def _settle(self, attempt: AttemptRun, result: AttemptResult) -> None:
        task, step, deps = self._task, self._step, self._deps
        paid = settlement.charge(task, step, attempt.offer, step.used + attempt.usage, deps)
        attempt.record(result, paid.total)
        if result.success and not task.order.probe_for:
            store_context(result.success, task, step, attempt.offer, deps)
        step.streamed = attempt.stream.ending(task.outputs[step.shown.id])
        step.shown.flags += result.flags
        step.shown.score, step.shown.checked_by = result.score, ["rules", *result.checked_by]
        task.move_step(step, "completed")
        if self._check:
            self._check.finish(attempt)
        is_disputed = deps.reputation.profiles.accuracy.is_disputed(attempt.offer)
        if is_disputed and step.shown.checked_by == ["rules"]:
            step.shown.flags.append(_DISPUTED.format(attempt.offer.listing))
        billed, usage = as_billed(step, attempt.offer), step.used + attempt.uncapped_usage
        settlement.observe(task, billed, usage, deps, paid=paid, score=result.score)
        for refusal in self._refusals:
            settlement.observe(task, refusal.offer, refusal.usage, deps)

    def _note_failure(self, attempt: AttemptRun, result: AttemptResult) -> None:
        attempt.record(result)
        settlement.note_fault(self._task, self._step, attempt.offer, result)
        reason = f"{attempt.offer.listing}: {result.detail}"
        self._failures.note(reason, code_of(result.outcome))
        self._withheld = result.withheld or {}
        if self._task.is_relayed and attempt.stream.is_shown:
            result.retryable, self._failures.final_error = False, self._failures.problem(())
        if result.is_unstorable:
            self._failures.final_error = Problem(STORAGE_FAILED, result.detail or "")
        if result.outcome == "needs_human":
            self._deps.webhooks.needs_human(
                self._task, self._step, attempt.offer, attempt.input, result.detail or ""
            )
        if result.blame == "if_a_rival_succeeds":
            self._refusals.append(attempt)
        elif result.blame == "yes" and self._deps.stand_ins.fallback(self._task, self._step):
            self._redeemable.append((attempt, result.score))
        elif result.blame == "yes":
            settlement.observe(
                self._task, attempt.offer, attempt.usage, self._deps, score=result.score
            )

    def _give_up(self) -> None:
        task, step = self._task, self._step
        if task.stop.reason == "cancelled":
            task.move_step(step, "cancelled")
        elif task.stop.reason:
            task.move_step(step, "failed", _DEADLINE_PASSED)
        else:
            task.move_step(step, "failed", self._failures.problem(step.plan.left_out))

    def _offer(self) -> Offer:
        plan = self._step.plan
        version = self._task.versions[plan.candidates[self._step.turn]]
        return as_accepted(self._step, version.offers[plan.capability])

    def _attempt(self, offer: Offer, input: Fields | None = None) -> AttemptRun:
        deps = self._deps
        if input is None:
            fields = deps.dictionary.for_capability(offer.capability)
            input = input_of(self._task, self._step, fields)
        continues = self._step.sending if self._step.awaits_post else None
        return AttemptRun(self._task, self._step, offer, input, deps, continues)
