"""Eligibility: whether a candidate may be sent its step now, and its share of the spending cap.

The planner chose it, but it may since have been suspended or quarantined, or no longer fit the
money and the time that are left. Each refusal is noted among the step's failures.
"""

from contextlib import suppress

from piecework.rules.attempt_results import (
    JUDGE_UNAVAILABLE,
)
from piecework.server.engine.agreed_prices import UsualUsage
from piecework.server.engine.executor import cap
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.engine.executor.failure_log import FailureLog
from piecework.server.engine.planner.workflows import names_listing
from piecework.server.tasks.live import LiveTask
from piecework.server.tasks.state import StepState
from piecework_metering.rating import NO_USAGE, Usage, least_charge
from piecework_routing.offers import Offer
from piecework_schemas import limits
from piecework_schemas.money import Money

_QUARANTINED = "{} is in quarantine for wrong results. Check this one, or use another listing."


class Eligibility:
    def __init__(
        self, task: LiveTask, step: StepState, deps: ExecutorDeps, failures: FailureLog
    ) -> None:
        self._task = task
        self._step = step
        self._deps = deps
        self._failures = failures

    def has_begun(self) -> bool:
        """Whether the current candidate has been given this step before."""
        return self._step.shown.agent is not None

    def usual_usage(self, offer: Offer) -> Usage:
        """The usage that `max_price` and the deadline must allow a candidate that has not begun."""
        task, request, deps = self._task, self._task.order.request, self._deps
        is_limited = request.max_price is not None or request.deadline_seconds or task.state.replans
        if not (is_limited or deps.judge.is_down) or self.has_begun():
            return NO_USAGE
        now = deps.clock.now().timestamp()
        profiles = deps.reputation.profiles
        return UsualUsage(profiles, task.order.account_id, task.input_size, now).of(offer)

    async def may_begin(self, offer: Offer, usual: Usage) -> bool:
        """No seller is asked for a result that would be withheld because the judge is down."""
        task, judge = self._task, self._deps.judge
        if not judge.is_down or task.order.probe_for:
            return True
        outputs = offer.capability.all_outputs
        if (
            judge.is_due(task, self._step, offer, outputs, usual)
            and not await judge.has_recovered()
        ):
            self._failures.note(
                f"The judge is down, so {offer.listing} was not asked.", JUDGE_UNAVAILABLE
            )
            return False
        return True

    async def take_share(self, offer: Offer, usual: Usage) -> bool:
        task, step = self._task, self._step
        if self._deps.availability.is_suspended(offer.listing_id):
            self._failures.note(f"{offer.listing} has been suspended.")
            return False
        if self._deps.availability.is_quarantined(offer) and not self._accepts_quarantined(offer):
            return False
        while (share := cap.share_for(task, step, offer, usual)) is None:
            if task.stop.reason or not cap.may_be_freed(task.state, step):
                break
            with suppress(TimeoutError):
                async with task.stop.within(limits.TIMEOUT_SECONDS):
                    await task.wakeup().wait()
        if share is None:
            least = Money(least_charge(price := offer.capability.price, usual))
            costs = "costs" if least == least_charge(price) else "usually costs"
            reason = f"{offer.listing} {costs} {least}, more than max_price leaves."
            self._failures.note(reason, None if step.shown.attempts else "price_above_cap")
            return False
        if usual.elapsed_ms and not self.has_begun() and not self._has_time_for(offer, usual):
            return False
        step.share = max(share, step.share)
        if step.plan.must_agree:
            cap.split_for_two(step, offer)
        step.shown.agent, step.shown.version = offer.listing, offer.version
        task.changes()
        return True

    def _accepts_quarantined(self, offer: Offer) -> bool:
        """Only a customer who named the listing gets it, with a warning. Begun work goes on."""
        order, step = self._task.order, self._step
        is_named = names_listing(order.request, step.plan.capability, offer.listing)
        if not (is_named or order.probe_for or step.exposed or step.replies):
            self._failures.note(f"{offer.listing} has been quarantined for wrong results.")
            return False
        if (warning := _QUARANTINED.format(offer.listing)) not in step.shown.flags:
            step.shown.flags.append(warning)
        return True

    def _has_time_for(self, offer: Offer, usual: Usage) -> bool:
        seconds, seconds_left = usual.elapsed_ms / 1000, self._task.seconds_left()
        if seconds_left is not None and seconds > seconds_left:
            reason = f"{offer.listing} usually takes {seconds:g} s, more than the deadline leaves."
            self._failures.note(reason, None if self._step.shown.attempts else "deadline_exceeded")
            return False
        return True
