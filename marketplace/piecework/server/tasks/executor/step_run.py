"""One step, from its first candidate to a verified result or a failure for good.

Each candidate has a turn: wait for a reply if it asked, take a share of the hold, try, and try
again while that may help. Before the next one's turn, any effects of this one are undone.
"""

import asyncio
from contextlib import suppress

from piecework.server.load.pacing import pace
from piecework.server.tasks.agreed_prices import as_accepted, as_billed
from piecework.server.tasks.executor import cap, compensation, questions, settlement, undoing
from piecework.server.tasks.executor.attempts import AttemptRun
from piecework.server.tasks.executor.briefing import debrief
from piecework.server.tasks.executor.facilities import Facilities
from piecework.server.tasks.executor.findings import JUDGE_AWAY, STORAGE_FAILED, Finding, code_of
from piecework.server.tasks.executor.inputs import check_bound_values, input_of, require_fit
from piecework.server.tasks.executor.retries import back_off_seconds
from piecework.server.tasks.executor.setbacks import Setbacks
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import Fields, StepState
from piecework.server.tasks.stop import Stop
from piecework.server.tasks.transitions import ACTIVE
from piecework.server.tasks.usual_usage import UsualUsage
from piecework_metering.rating import NO_USAGE, Usage, least_charge
from piecework_routing.offers import Offer
from piecework_schemas import limits
from piecework_schemas.errors import InvalidInput, TooLarge
from piecework_schemas.manifests import unnamed_effect
from piecework_schemas.money import Money
from piecework_schemas.tasks import Problem

_DEADLINE_PASSED = Problem("deadline_exceeded", "The task's deadline passed.")
_NO_REPLY = Problem("no_reply", "The agent's question got no reply in time.")
_EXPOSED = "The step may have had its effects, so no other agent was tried."


class StepRun:
    def __init__(self, task: LiveTask, step: StepState, facilities: Facilities) -> None:
        self._task = task
        self._step = step
        self._facilities = facilities
        self._resumed = False
        self._setbacks = Setbacks()
        #: A result that passed the rules and was then refused. Only its undo may have it.
        self._withheld: Fields = {}
        self._refusals: list[AttemptRun] = []

    async def run(self, *, resumed: bool = False) -> None:
        """If `resumed`, carry on from where the task's last owner left the step."""
        self._resumed = resumed
        if len(self._task.state.steps) > 1:
            await pace()
        try:
            await check_bound_values(self._task, self._step, self._facilities.dictionary)
            if resumed:
                self._note_interruption()
            await self._try_candidates()
        except (InvalidInput, TooLarge) as fault:
            self._setbacks.last_word = Problem(fault.code, fault.detail)
            await self._clear_effects()
            self._give_up()
        self._task.ring()

    def _note_interruption(self) -> None:
        step = self._step
        if step.shown.agent and not step.question and not step.is_undoing:
            detail = "The marketplace restarted while the agent was working."
            attempt = self._attempt(self._offer())
            attempt.record(Finding(outcome="interrupted", detail=detail))
            self._task.move_step(step, "executing")
            # The last release sent imported operations without noting that they may have effects.
            step.exposed |= attempt.offer.capability.effects == (
                unnamed_effect(step.plan.capability),
            )
            if step.exposed and not attempt.is_repeatable:
                self._setbacks.note(detail)
                step.is_undoing = True

    async def _try_candidates(self) -> None:
        task, step = self._task, self._step
        while step.turn < len(step.plan.candidates):
            if not step.is_undoing:
                await self._give_turn(self._offer())
            if step.shown.status not in ACTIVE:
                return
            if not await self._clear_effects() or not self._may_go_on():
                break
            step.turn, step.used, step.share, step.shown.agent = step.turn + 1, Usage(), 0, None
            step.is_undoing, step.instance_id, self._withheld = False, None, {}
            questions.pass_to_rival(step)
            task.ring()
        self._give_up()

    def _may_go_on(self) -> bool:
        return not (self._setbacks.last_word or self._task.stop.reason or self._task.is_doomed())

    async def _clear_effects(self) -> bool:
        """Once sent, a step with effects goes to another seller only if they are surely gone."""
        task, step = self._task, self._step
        if not step.exposed:
            return True
        # After a crash the agent must not be asked again: it would report what is now undone.
        step.is_undoing = True
        task.changes()
        await self._facilities.journal.save(task)
        if not (is_clear := await undoing.undo(task, step, self._facilities, self._withheld)):
            self._setbacks.note(_EXPOSED)
        return is_clear

    async def _give_turn(self, offer: Offer) -> None:
        """Try one candidate until it succeeds, or another try would not help."""
        tries, billed, usual = 0, as_billed(self._step, offer), self._usual_usage(offer)
        if not self._has_begun() and not await self._can_be_judged(offer, usual):
            return
        while await self._has_reply_if_asked(offer) and await self._take_share(billed, usual):
            finding = await self._try(offer, cap.allowance_of(billed, self._step, usual))
            if finding.inquiry:
                continue
            tries += 1
            if not finding.retryable or tries == limits.ATTEMPTS_PER_CANDIDATE:
                return
            with suppress(TimeoutError):
                async with self._stop().within(back_off_seconds(tries)):
                    await asyncio.Future()

    def _has_begun(self) -> bool:
        """Whether the candidate whose turn it is has been given the step before."""
        return self._step.shown.agent is not None

    def _stop(self) -> Stop:
        """Where effects may have begun, only another try at the same agent can settle them."""
        stop = self._task.stop
        return stop.for_effects() if self._step.exposed and stop.reason != "cancelled" else stop

    def _usual_usage(self, offer: Offer) -> Usage:
        """What the task's cap and deadline must leave a candidate that has not begun."""
        task, request, facilities = self._task, self._task.order.request, self._facilities
        is_limited = request.max_price is not None or request.deadline_seconds or task.state.replans
        if self._has_begun() or not (is_limited or facilities.judge.is_down):
            return NO_USAGE
        now = facilities.clock.now().timestamp()
        profiles = facilities.reputation.profiles
        return UsualUsage(profiles, task.order.account_id, task.input_size, now).of(offer)

    async def _can_be_judged(self, offer: Offer, usual: Usage) -> bool:
        """No seller is asked to work for a result that would be withheld."""
        task, judge = self._task, self._facilities.judge
        if not judge.is_down:
            return True
        outputs = offer.capability.all_outputs
        if judge.is_due(task, self._step, offer, outputs, usual) and not await judge.is_back():
            self._setbacks.note(f"The judge is down, so {offer.listing} was not asked.", JUDGE_AWAY)
            return False
        return True

    async def _has_reply_if_asked(self, offer: Offer) -> bool:
        task, step = self._task, self._step
        if not step.question or await questions.await_reply(
            task, step, step.question, self._facilities
        ):
            return not self._stop().reason
        if task.stop.reason == "cancelled":
            self._conclude(self._attempt(offer), Finding(outcome="cancelled"))
        else:
            self._setbacks.last_word = _NO_REPLY
            task.move_step(step, "executing")
        return False

    async def _take_share(self, offer: Offer, usual: Usage) -> bool:
        task, step = self._task, self._step
        if self._facilities.availability.is_suspended(offer.listing_id):
            self._setbacks.note(f"{offer.listing} has been suspended.")
            return False
        while (share := cap.share_for(task.state, step, offer, usual)) is None:
            if task.stop.reason or not cap.may_be_freed(task.state, step):
                break
            with suppress(TimeoutError):
                async with task.stop.within(limits.TIMEOUT_SECONDS):
                    await task.bell().wait()
        if share is None:
            least = Money(least_charge(price := offer.capability.price, usual))
            costs = "costs" if least == least_charge(price) else "usually costs"
            reason = f"{offer.listing} {costs} {least}, more than max_price leaves."
            self._setbacks.note(reason, None if step.shown.attempts else "price_above_cap")
            return False
        if not self._has_begun() and not self._has_time_for(offer, usual):
            return False
        step.share = max(share, step.share)
        step.shown.agent, step.shown.version = offer.listing, offer.version
        task.changes()
        return True

    def _has_time_for(self, offer: Offer, usual: Usage) -> bool:
        seconds, seconds_left = usual.elapsed_ms / 1000, self._task.seconds_left()
        if seconds and seconds_left is not None and seconds > seconds_left:
            reason = f"{offer.listing} usually takes {seconds:g} s, more than the deadline leaves."
            self._setbacks.note(reason, None if self._step.shown.attempts else "deadline_exceeded")
            return False
        return True

    async def _try(self, offer: Offer, allowed: Usage) -> Finding:
        task, step, attempt = self._task, self._step, self._attempt(offer)
        if task.data_bytes > limits.TASK_DATA_BYTES:
            raise TooLarge(f"A task's steps may pass {limits.TASK_DATA_BYTES:,} bytes in all.")
        was_exposed, stop = step.exposed, self._stop()
        if offer.capability.effects and not was_exposed:
            # After a crash, this is how the next owner knows who may already have acted.
            step.exposed = True
            task.changes()
            await self._facilities.journal.save(task)
        is_last = step.turn == len(step.plan.candidates) - 1
        patient = is_last or self._resumed or was_exposed
        finding = await attempt.perform(allowed, stop, patient=patient)
        if finding.nothing_done:
            step.exposed = was_exposed
        if not step.exposed or attempt.was_answered:
            step.instance_id = None
        self._conclude(attempt, finding)
        return finding

    def _conclude(self, attempt: AttemptRun, finding: Finding) -> None:
        task, step = self._task, self._step
        if finding.output is not None:
            task.outputs[step.shown.id] = finding.output
            self._settle(attempt, finding)
        elif finding.outcome == "cancelled" and not finding.nothing_done:
            paid = settlement.charge(
                task, step, attempt.offer, step.used + attempt.usage, self._facilities
            )
            attempt.record(finding, paid.total)
            task.move_step(step, "cancelled")
        elif finding.inquiry:
            step.used += attempt.usage
            attempt.record(finding)
            questions.pose(task, step, finding.inquiry, self._facilities)
        else:
            self._note_failure(attempt, finding)

    def _settle(self, attempt: AttemptRun, finding: Finding) -> None:
        task, step, facilities = self._task, self._step, self._facilities
        paid = settlement.charge(task, step, attempt.offer, step.used + attempt.usage, facilities)
        attempt.record(finding, paid.total)
        if finding.success:
            debrief(finding.success, task, step, attempt.offer, facilities)
        step.shown.flags += finding.flags
        step.shown.score = finding.score
        task.move_step(step, "completed")
        billed, usage = as_billed(step, attempt.offer), step.used + attempt.uncapped_usage
        settlement.observe(task, billed, usage, facilities, paid=paid, score=finding.score)
        for refusal in self._refusals:
            settlement.observe(task, refusal.offer, refusal.usage, facilities)

    def _note_failure(self, attempt: AttemptRun, finding: Finding) -> None:
        attempt.record(finding)
        compensation.note_failure(self._task, self._step, attempt.offer, finding)
        reason = f"{attempt.offer.listing}: {finding.detail}"
        self._setbacks.note(reason, code_of(finding.outcome))
        self._withheld = finding.withheld or {}
        if finding.is_unstorable:
            self._setbacks.last_word = Problem(STORAGE_FAILED, finding.detail or "")
        if finding.outcome == "needs_human":
            self._facilities.notices.needs_human(
                self._task, self._step, attempt.offer, attempt.input, finding.detail or ""
            )
        if finding.blame == "if_a_rival_succeeds":
            self._refusals.append(attempt)
        elif finding.blame == "yes":
            settlement.observe(
                self._task, attempt.offer, attempt.usage, self._facilities, score=finding.score
            )

    def _give_up(self) -> None:
        task, step = self._task, self._step
        if task.stop.reason == "cancelled":
            task.move_step(step, "cancelled")
        elif task.stop.reason:
            task.move_step(step, "failed", _DEADLINE_PASSED)
        else:
            task.move_step(step, "failed", self._setbacks.problem(step.plan.left_out))

    def _offer(self) -> Offer:
        plan = self._step.plan
        version = self._task.versions[plan.candidates[self._step.turn]]
        return as_accepted(self._step, version.offers[plan.capability])

    def _attempt(self, offer: Offer) -> AttemptRun:
        facilities = self._facilities
        input = input_of(self._task, self._step, facilities.dictionary)
        require_fit(input, self._task, self._step, offer.capability, facilities.locker)
        return AttemptRun(self._task, self._step, offer, input, facilities)
