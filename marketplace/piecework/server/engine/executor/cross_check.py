"""The cross-check of one step: rivals answer the same input, before or after its delivery.

The policy in the routing package says whom to ask and who was wrong. A result that loses is
withheld, and the winner's listing gets the step's next turn, so it is paid like any fallback.
"""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from math import inf

from msgspec.structs import replace

from piecework.rules.attempt_results import FOUND_WRONG, AttemptResult
from piecework.server.clock import loop_seconds
from piecework.server.engine import later_checks
from piecework.server.engine.executor.attempts import AttemptRun
from piecework.server.engine.executor.deps import ExecutorDeps
from piecework.server.engine.executor.rival_calls import Call, RivalCalls
from piecework.server.tasks.live import LiveTask, input_size_of
from piecework.server.tasks.state import Fields, StepState
from piecework_routing.accuracy.cases import Case
from piecework_routing.accuracy.digests import digest_input
from piecework_routing.accuracy.evidence import Comparison
from piecework_routing.accuracy.policy import Plan
from piecework_routing.offers import Offer
from piecework_routing.ranking.results import Considered
from piecework_schemas import limits

#: How much of the step's own time a rival gets on top of the grace: one that began with the step,
#: and one that is asked because two answers differ.
_SHARE_FOR_FIRST, _SHARE_FOR_LATER = 0.25, 1.5
#: A commit that has not come by then has failed.
_COMMIT_SECONDS = 10
#: The longest that a step waits for the checks of a crowded listing, and how often it looks.
_CROWDED_SECONDS, _POLL_SECONDS = 10, 0.05


class StepCheck(ABC):
    """What a cross-check and the option `agree` share: the rivals' calls, and their answers."""

    def __init__(
        self, task: LiveTask, step: StepState, own: Offer, input: Fields, deps: ExecutorDeps
    ) -> None:
        self.calls = RivalCalls(task, step, input, deps)
        #: Whether the answers have been compared, so that the order of the candidates is final.
        self.has_compared = False
        #: Whether the result waits for the check.
        self.is_before = True
        self._task = task
        self._step = step
        self._deps = deps
        self._input = {name: input[name] for name in own.capability.all_inputs if name in input}
        size = _size_of(task, input)
        self._case = Case(task.order.account_id, digest_input(self._input), True, size)
        #: The attempt behind each of the case's answers.
        self._attempts: list[AttemptRun] = []

    @abstractmethod
    async def refusal(self, attempt: AttemptRun, result: AttemptResult) -> AttemptResult | None:
        """None if this answer may go on to be delivered. Otherwise it has been dealt with."""

    @abstractmethod
    def finish(self, delivered: AttemptRun | None) -> None:
        """Add what the check leaves behind to the commit of the step's result."""

    def close(self) -> None:
        self.calls.drop()

    def _add(self, attempt: AttemptRun, output: Fields) -> None:
        self._case.add(attempt.offer, self._deps.rivals.digest(attempt.offer, output))
        self._attempts.append(attempt)

    def _note(self, comparison: Comparison) -> None:
        ids = [(self._task.id, attempt.id) for attempt in self._attempts]
        self._deps.accuracy.note(self._task, comparison, ids)

    def _now(self) -> float:
        return self._deps.clock.now().timestamp()


class CrossCheck(StepCheck):
    def __init__(
        self,
        task: LiveTask,
        step: StepState,
        own: Offer,
        input: Fields,
        deps: ExecutorDeps,
        plan: Plan,
        rivals: list[Offer],
    ) -> None:
        super().__init__(task, step, own, input, deps)
        self._plan = plan
        self._rivals = rivals
        self._comparable = {offer.listing_id for offer in (own, *rivals)}
        self._is_reserved = True
        self._comparison: Comparison | None = None
        #: Who is to be asked after the delivery, if anyone.
        self._later: Offer | None = plan.rival
        self.is_before = plan.before and deps.rivals.is_worth_waiting_for(plan.rival)
        if self.is_before:
            self.calls.send(plan.rival)

    @classmethod
    def if_due(
        cls, task: LiveTask, step: StepState, own: Offer, input: Fields, deps: ExecutorDeps
    ) -> "CrossCheck | None":
        """This runs for every attempt, so what is cheapest to rule out comes first."""
        ranking, request = task.plan_of(step).ranking, task.order.request
        if not (ranking and len(ranking.ranked) > 1 and request.trials):
            return None
        policy, customer_id, size = deps.rivals.policy, task.order.account_id, _size_of(task, input)
        if not policy.is_due(own, customer_id, size) or not _may_be_shared(task, step, own, deps):
            return None
        rivals = [
            offer
            for offer in deps.rivals.of(task, step, own, input)
            if _may_replace(task, step, own, offer) or policy.unreserved(offer) >= 1
        ]
        prompt = [offer for offer in rivals if deps.rivals.is_worth_waiting_for(offer)]
        plan = policy.plan(own, prompt or rivals, customer_id, size)
        return cls(task, step, own, input, deps, plan, rivals) if plan else None

    async def refusal(self, attempt: AttemptRun, result: AttemptResult) -> AttemptResult | None:
        if result.output is None or self.has_compared:
            return None
        if attempt.offer.listing_id not in self._comparable:
            await self.calls.stop()
            return None
        self.has_compared = True
        self._add(attempt, result.output)
        if self.is_before:
            await self._gather(attempt.usage.elapsed_ms / 1000)
            await self.calls.stop()
        if self._later:
            return None
        self._comparison = self._deps.rivals.policy.conclude(self._case, self._now())
        return self._decide(attempt, result, self._comparison)

    def finish(self, delivered: AttemptRun | None) -> None:
        comparison, self._comparison = self._comparison, None
        self.calls.record(comparison.wrong if comparison else (), FOUND_WRONG)
        if comparison:
            self._note(_as_paid(comparison, self._attempts, delivered))
            if delivered in self._attempts and _is_confirmed(delivered, comparison):
                self._step.shown.checked_by.insert(1, "agreement")
        elif self._later and self._attempts[:1] == [delivered]:
            self._ask_later(self._later)
        self._later = None

    def close(self) -> None:
        """The unpaid answers stay reserved until the evidence that counts them is committed."""
        super().close()
        if writes := self._task.pending_writes:
            writes.on_commit.append(self._release)
        asyncio.get_running_loop().call_later(_COMMIT_SECONDS if writes else 0, self._release)

    def _release(self) -> None:
        if self._is_reserved:
            self._is_reserved = False
            self._deps.rivals.policy.release(self._plan)

    async def _gather(self, own_seconds: float) -> None:
        """Ask rivals until the policy has enough. One that is late is asked again afterwards."""
        rivals, asked = self._deps.rivals, {answer.offer.seller_id for answer in self._case.answers}
        first = self._plan.rival
        call = None if first.seller_id in asked else self.calls.find(first)
        give_up_at = loop_seconds() + limits.CROSS_CHECK_SECONDS + _SHARE_FOR_FIRST * own_seconds
        self._later = None
        while call := call or self._next_call():
            if not await call.ends_within(self._seconds_until(give_up_at), self._task.stop):
                if not (self._task.stop.reason or self._task.order.request.deadline_seconds):
                    rivals.note_miss(call.attempt.offer, was_late=True)
                self._later = call.attempt.offer
                return
            if self._take_answer(call) and len(self._attempts) == 2:
                give_up_at += _SHARE_FOR_LATER * own_seconds
            call = None

    def _next_call(self) -> Call | None:
        tried = {
            self._task.versions[id].listing.id
            for id in self._step.plan.candidates[: self._step.turn]
        }
        rivals = [offer for offer in self._rivals if offer.listing_id not in tried]
        offer = self._deps.rivals.policy.next_offer(self._case, rivals)
        if offer and not self._deps.rivals.is_worth_waiting_for(offer):
            self._later = offer
            return None
        return self.calls.send(offer) if offer else None

    def _seconds_until(self, give_up_at: float) -> float:
        """Half of what the customer's deadline leaves is kept for delivering the result."""
        seconds, seconds_left = give_up_at - loop_seconds(), self._task.seconds_left()
        return max(0.0, seconds if seconds_left is None else min(seconds, seconds_left / 2))

    def _take_answer(self, call: Call) -> bool:
        offer, result = call.attempt.offer, call.answer.result()
        if result.output is not None:
            self._deps.rivals.note_answer(offer)
            self._add(call.attempt, result.output)
            return True
        if result.blame == "yes":
            self._deps.rivals.note_miss(offer, was_late=False)
        self._case.failed(offer)
        return False

    def _decide(
        self, attempt: AttemptRun, result: AttemptResult, comparison: Comparison
    ) -> AttemptResult | None:
        own, best = attempt.offer, self._attempts[comparison.delivered].offer
        if own.listing_id in comparison.wrong:
            answered = [best, *(each.offer for each in self._attempts)]
            self._put_next(
                [o for o in answered if o.listing_id not in comparison.wrong], comparison
            )
            lost = replace(result, outcome="rejected", detail=FOUND_WRONG)
            attempt.record(lost)
            return lost
        task = self._task
        if best is own or task.stop.reason or not _may_replace(task, self._step, own, best):
            return None
        self._put_next([best, own], comparison)
        self.calls.keep(attempt, result)
        return AttemptResult(outcome="unpaid")

    def _put_next(self, offers: list[Offer], comparison: Comparison) -> None:
        """These get the next turns, and those that lost get none. A quote names all who may."""
        task, step, plan = self._task, self._step, self._step.plan
        ids = [
            o.version_id
            for o in offers
            if not task.order.is_quoted or o.version_id in plan.candidates
        ]
        done, rest = plan.candidates[: step.turn + 1], plan.candidates[step.turn + 1 :]
        rest = tuple(id for id in rest if task.versions[id].listing.id not in comparison.wrong)
        held = {o.version_id: o.capability.price for o in offers if o.will_rise} | plan.held_prices
        candidates = (*done, *dict.fromkeys([*ids, *rest]))
        step.plan = replace(plan, candidates=candidates, held_prices=held)

    def _ask_later(self, offer: Offer) -> None:
        """No answer is paid for afterwards, so the rival must have unpaid ones to spare."""
        task, self._case.before = self._task, False
        is_spent = (
            self._plan.before and self._deps.rivals.policy.unreserved(offer) < limits.PROBES_AT_ONCE
        )
        if is_spent or (
            len(self._attempts) == 1 and offer.seller_id == self._attempts[0].offer.seller_id
        ):
            if len(self._attempts) > 1:
                self._note(self._deps.rivals.policy.conclude(self._case, self._now()))
            return
        ids = [(task.id, attempt.id) for attempt in self._attempts]
        check = later_checks.LaterCheck.of(self._step.shown.id, self._case, self._rivals, ids)
        task.changes().has_probes = True
        task.changes().extra_statements.append(
            later_checks.statement(check, offer, self._input, self._deps.clock.now())
        )


async def is_passed_over(task: LiveTask, step: StepState, own: Offer, deps: ExecutorDeps) -> bool:
    """Waits for a crowded listing's checks. Says whether the step should go to the next candidate.

    It does if they find against the listing, since the step was routed before that was known.
    Work that the listing has begun goes on.
    """
    policy, customer_id = deps.rivals.policy, task.order.account_id
    has_fallback = step.turn + 1 < len(step.plan.candidates)
    if not (policy.is_crowded(own) and has_fallback and task.order.request.trials):
        return False
    if step.replies or step.sending:
        return False
    seconds = min(_CROWDED_SECONDS, (task.seconds_left() or inf) / 4)
    with suppress(TimeoutError):
        async with task.stop.within(seconds):
            while policy.is_crowded(own) and not policy.distrusts(own, customer_id):  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)
    return policy.distrusts(own, customer_id)


def _size_of(task: LiveTask, input: Fields) -> int:
    return task.input_size if len(task.state.steps) == 1 else input_size_of(input)


def _may_be_shared(task: LiveTask, step: StepState, own: Offer, deps: ExecutorDeps) -> bool:
    """A pinned step has no rivals in its ranking, so it does not get this far."""
    capability = own.capability
    return not (
        task.order.request.conversation
        or step.replies
        or capability.effects
        or capability.memory
        or own.seller_id == task.order.account_id
        or deps.file_access.makes_files(capability)
    )


def _may_replace(task: LiveTask, step: StepState, own: Offer, rival: Offer) -> bool:
    """Whether the rival may be delivered and paid even though `own` was not found wrong."""
    ranking = task.plan_of(step).ranking
    tiers = {entry.listing: _tier_of(entry) for entry in (ranking.ranked if ranking else ())}
    if rival.version_id not in step.plan.candidates or own.version_id in step.plan.claims:
        return False
    return own.listing in tiers and tiers.get(rival.listing) == tiers[own.listing]


def _tier_of(entry: Considered) -> tuple[object, ...]:
    return entry.demotion, entry.prepaid, entry.ignores_checks, entry.fails_checks


def _is_confirmed(delivered: AttemptRun, comparison: Comparison) -> bool:
    """`agreed` is about the policy's choice, which the step may have passed over."""
    return comparison.agreed and delivered.offer.listing_id not in comparison.wrong


def _as_paid(
    comparison: Comparison, attempts: list[AttemptRun], paid: AttemptRun | None
) -> Comparison:
    """Count the unpaid answers by which one was delivered in the end."""
    unpaid = [each.offer.listing_id for each in attempts if each is not paid]
    entries = [
        entry
        if entry.mark and entry.mark.verdict == "wrong"
        else replace(entry, unpaid=unpaid.count(entry.listing_id))
        for entry in comparison.entries
    ]
    return replace(comparison, entries=entries)
